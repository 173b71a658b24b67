#pragma once

// A model applied to sample files. Every sample takes one route: `read`, `prepare`, `compute` and `postprocess`. It
// gets the model's ranks in `prepare`, and keeps them until `postprocess` gives its results the form of its file.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "job/inputs.h"
#include "job/options.h"
#include "job/postprocessing.h"
#include "job/preprocessing.h"
#include "job/sample.h"
#include "job/sample_files.h"
#include "serrate/model.h"

namespace serrate::job {

/// Samples that go through one call of `Model::map`.
struct Batch {
  /// Positions in the list of samples.
  std::vector<size_t> members;
  NamedTensors inputs;
  MapOptions options;
};

class Job {
 public:
  /// Loads the model, checks the options against it, and passes on its warnings and repairs.
  Job(const Options& options, Reporter& reporter);

  const Options& options() const { return options_; }
  const Model& model() const { return model_; }
  /// The chosen ones.
  const std::vector<ValueInfo>& outputs() const { return outputs_; }
  const OutputTraits& traits(size_t output) const { return traits_[output]; }
  bool is_volume(size_t output) const { return traits_[output].is_volume; }
  /// The model's inputs that are among these, in its order and with the optional ones last.
  std::vector<const ValueInfo*> inputs_among(const NamedTensors& given) const;
  /// Whether an input declares no rank, so that each sample decides it.
  bool has_open_ranks() const { return has_open_ranks_; }
  /// Whether a result can be anything but what the model gives.
  bool has_steps() const;
  void stop_with(std::stop_token stop) { run_options_.stop = std::move(stop); }
  /// As `MapOptions::progress`, for each sample that goes alone.
  void count_tiles_with(std::function<void(int64_t, int64_t)> progress) { progress_ = std::move(progress); }
  /// For a call of `Model::map` whose results keep all the axes that the model gives them.
  MapOptions map_options() const;
  /// Throws if overlapping windows would average labels, and so make up labels between them.
  void check_blending(const Sample& sample) const;

  /// Throws if the file cannot be the model's inputs. One thread may read while another does the rest.
  Sample read(const SampleFile& file);
  /// Applies the steps, and gives the inputs the model's ranks and types.
  void prepare(Sample& sample) const;

  /// One batch, or several if the samples differ in their optional inputs, in their ranks, or in whether they are one
  /// row each.
  std::vector<Batch> collate(const std::vector<Sample>& samples) const;
  /// What `Model::run` gives for each sample. A batch that fails leaves the results of all its samples empty, and
  /// computing each alone then finds the bad ones.
  std::vector<std::optional<NamedTensors>> compute_together(const std::vector<Sample>& samples) const;
  NamedTensors compute(const Sample& sample) const;

  /// The outputs in order, after the last steps.
  Result postprocess(const Sample& sample, const NamedTensors& outputs) const;
  /// `compute` and `postprocess` in one, so that windows need not hold their scores whole.
  Result finish_alone(const Sample& sample) const;

 private:
  /// Gives the inputs the model's ranks and types.
  void fit_inputs(Sample& sample) const;
  std::vector<NamedTensors> compute_batch(const Batch& batch) const;
  Result postprocess_each(const Sample& sample, FunctionRef<ModelOutput(const std::string&)> output_named) const;

  Options options_;
  Model model_;
  /// The model's own, or with one more axis if it runs slice by slice.
  runtime::Signature signature_;
  std::vector<ValueInfo> outputs_;
  std::vector<OutputTraits> traits_;
  bool has_open_ranks_;
  /// In place of those, with open ranks: by the ranks of a sample's inputs. Only the thread that computes uses them.
  mutable std::map<std::map<std::string, int>, std::vector<OutputTraits>> traits_by_ranks_;
  Preprocessor preprocessor_;
  RunOptions run_options_;
  std::function<void(int64_t, int64_t)> progress_;
  InputReader reader_;
};

}  // namespace serrate::job
