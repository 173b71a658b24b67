#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "serrate/dtype.h"
#include "serrate/tensor.h"

namespace serrate {

namespace runtime {
class Program;
}

/// Tensors by the names that a model gives them.
using NamedTensors = std::map<std::string, Tensor>;

/// One input or output of a model.
struct ValueInfo {
  std::string name;
  DType dtype = DType::float32;
  /// A number, or an expression over the inputs' lengths such as "batch" or "2*n + 1".
  std::vector<std::variant<int64_t, std::string>> shape;
  /// False for an input of undeclared rank, and for an output whose rank only a run can tell. Its `shape` is then
  /// empty.
  bool has_rank = true;
};

struct ModelOptions {
  /// By default, what `get_threads()` says at each call.
  std::optional<int> threads = {};
  /// "bfloat16" and "int8" multiply in those types, as docs/precision.md says, and a GPU also has "float16". If the
  /// device lacks one of the first two, the model stays float32, and loading it warns.
  std::string precision = "float32";
  /// Refuse a file that needs any of `Model::repairs()`.
  bool strict = false;
  /// "cpu", "cuda" or "cuda:N". Loading fails, and says why, if that device cannot be used.
  std::string device = "cpu";
  /// Makes random operators repeat: two models with one seed give the same results, run for run and sample for sample.
  std::optional<uint64_t> seed = {};
};

/// What `ModelOptions::device` can be here: "cpu", and "cuda:N" for each NVIDIA GPU that is new enough.
std::vector<std::string> devices();

struct RunOptions {
  /// The outputs to compute; by default all.
  std::optional<std::vector<std::string>> outputs = {};
  /// A stop request ends the call soon, with `ErrorKind::stopped`.
  std::stop_token stop = {};
  /// Under a seed, the random numbers follow from this number. By default the model counts its runs and samples from 0.
  std::optional<uint64_t> draw = {};
};

/// How `Model::map` cuts each sample into tiles, and joins their results.
///
///     model.map({{"image", scans}}, {.window = sr::Window{.size = {96}, .blend = "gaussian"}});
struct Window {
  /// One length for all spatial axes, or one for each, of which -1 is the whole axis. A model of 2-D images runs
  /// through a volume slice by slice, along the axis that has a 1.
  std::vector<int64_t> size = {};
  /// The part of its size that a window shares with the next.
  double overlap = 0.25;
  /// The weights with which results are averaged: "constant" or "gaussian", with MONAI's windows, or "nnunet", with
  /// nnU-Net's bell and its evenly spread windows.
  std::string blend = "constant";
  /// In place of blending: the voxels of context that a tile is read with, of which only the core is kept. "auto" takes
  /// them from the graph, so that tiles equal the whole.
  std::variant<std::monostate, int64_t, std::string> margin = {};
  /// In place of `overlap`: one for each axis.
  std::vector<double> overlaps = {};
  /// The standard deviation of the bell, as a part of the size. One for all axes, or one for each.
  std::vector<double> sigma_scale = {0.125};
  /// What a tile reads beyond an axis that is too short: "constant", "reflect", "replicate" or "circular".
  std::string padding_mode = "constant";
  double padding_value = 0;
  /// Axes of the window, from 0. Each tile also runs flipped along every combination of them, and counts as the mean.
  std::vector<int64_t> mirror = {};

  /// Throws an `ErrorKind::value` for settings that make no window.
  void check() const;
  friend bool operator==(const Window&, const Window&) = default;
};

struct MapOptions {
  /// The outputs to compute; by default all.
  std::optional<std::vector<std::string>> outputs = {};
  /// Inputs that go whole to every sample.
  NamedTensors shared = {};
  /// Where the model has its batch axis in an input or output, or `std::nullopt` if it has none there. The batches
  /// that go in and come out always count their samples on axis 0.
  std::map<std::string, std::optional<int>> in_axes = {};
  std::map<std::string, std::optional<int>> out_axes = {};
  /// A stop request ends the call soon, with `ErrorKind::stopped`.
  std::stop_token stop = {};
  /// Runs each sample tile by tile.
  std::optional<Window> window = {};
  /// With a window: hears on the calling thread how many runs of a tile are done, and how many there are in all.
  std::function<void(int64_t, int64_t)> progress = {};
  /// `RunOptions::draw` for each sample, or none.
  std::vector<uint64_t> draws = {};
};

/// A compiled ONNX model. It is a handle: copies share the weights. Any number of threads may call it at once.
class Model {
 public:
  /// Copies the weights, so the files may change afterwards. External ones lie in the model's folder.
  static Model load(const std::filesystem::path& path, const ModelOptions& options = {});
  /// Copies what it needs. A model with external weights must be loaded from its path.
  static Model from_bytes(std::span<const std::byte> bytes, const ModelOptions& options = {});

  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& outputs() const;
  /// What the importer forgave.
  const std::vector<std::string>& repairs() const;
  /// The typed graph.
  std::string str() const;
  /// What was fused, what `map` runs packed, what it runs per sample and why, and any fallback to a slower plan.
  std::string explain() const;

  /// Runs the model once, as the ONNX standard defines it.
  NamedTensors run(const NamedTensors& inputs, const RunOptions& options = {}) const;
  /// Gives for every sample what `run` gives on that sample alone, with the sample's metadata and without padding.
  NamedTensors map(const NamedTensors& batches, const MapOptions& options = {}) const;
  /// A future of what `run` gives or throws. Requests that wait are computed together, and a bad one fails alone.
  ///
  /// It copies the inputs, and waits while the model's queue is full. A stop request ends that wait, and cancels a
  /// request that has not started. Destroying the last copy of a model waits for its requests.
  std::future<NamedTensors> submit(const NamedTensors& inputs, const RunOptions& options = {}) const;

 private:
  friend class runtime::Program;
  explicit Model(std::shared_ptr<const runtime::Program> program);

  std::shared_ptr<const runtime::Program> program_;
};

}  // namespace serrate
