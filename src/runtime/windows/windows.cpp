#include "runtime/windows/windows.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "base/parallel.h"
#include "graph/builder.h"
#include "runtime/arguments.h"
#include "runtime/batches/collector.h"
#include "runtime/windows/tiled_sample.h"
#include "tensor/elements.h"

namespace serrate::runtime {
namespace {

void as_tiled_sample(int64_t sample, FunctionRef<void()> work) {
  try {
    work();
  } catch (...) {
    graph::rethrow_for_sample(sample);
  }
}

/// A batch of images for a model of images has no slices, whatever the window.
std::optional<Slicing> find_slicing(const Variant& variant, const NamedTensors& batches, const MapOptions& options) {
  const auto holds_volumes = [](const auto& named) { return named.second.ndim() > 4; };
  if (std::ranges::none_of(batches, holds_volumes)) return std::nullopt;
  return Slicing::find(*options.window, variant.signature(), variant.graph());
}

/// The samples of one call, with their tiles planned.
class TiledBatch {
 public:
  TiledBatch(const Program& program, const NamedTensors& batches, const MapOptions& options, Timings* timings)
      : variant_(program.cache().variant_for_batches(batches, options)),
        call_{program, options, timings, find_slicing(*variant_, batches, options)},
        batch_(signature(), batches, options) {
    for (const auto& [name, axis] : options.out_axes) index_of(signature().outputs(), name, "output");
    call_.outputs = match_outputs(signature().outputs(), options.outputs);
    std::vector<bool> cuttable;
    for (const Feed& feed : batch_.feeds()) cuttable.push_back(feed.varies);
    const Draws draws = program.draws().take(batch_.count(), options.draws);
    Locator locator(call_.outputs);
    locations_.resize(call_.outputs.size());
    for (int64_t sample = 0; sample < batch_.count(); ++sample) {
      as_tiled_sample(sample, [&] {
        check_stop(options.stop);
        samples_.emplace_back(call_, variant_, batch_.views(sample), draws.only(sample), cuttable,
                              batch_.has_unit_axis() ? 0 : 1);
        Locations found = samples_.back().locate(locator);
        for (size_t index = 0; index < found.size(); ++index) locations_[index].push_back(std::move(found[index]));
      });
    }
  }

  const TiledCall& call() const { return call_; }
  const std::vector<TiledSample>& samples() const { return samples_; }
  const std::string& name(size_t index) const { return signature().outputs()[call_.outputs[index]].name; }

  /// Gives a result its records and its geometry.
  Tensor described(Tensor result, size_t index) const {
    tensor::carry_sample_metadata(result, batch_.tensors());
    set_locations(result, locations_[index], batch_.output_axis(name(index), call_.options));
    return result;
  }

  NamedTensors run(std::span<const size_t> indices) const {
    std::vector<ValueInfo> infos;
    for (const size_t index : indices) infos.push_back(info_of(index));
    std::vector<Collector> collectors;
    for (size_t place = 0; place < indices.size(); ++place) collectors.push_back(collect(infos[place], indices[place]));
    int64_t before = 0;
    int64_t after = 0;
    for (const TiledSample& sample : samples_) after += sample.planned_runs();
    for (int64_t sample = 0; sample < batch_.count(); ++sample) {
      std::vector<Goal> goals;
      for (size_t place = 0; place < indices.size(); ++place) {
        goals.push_back({indices[place], collectors[place].place(sample, samples_[sample].plan(indices[place]).shape)});
      }
      after -= samples_[sample].planned_runs();
      run_sample(sample, goals, before, after);
    }
    NamedTensors results;
    for (size_t place = 0; place < indices.size(); ++place) {
      Collector& collector = collectors[place];
      const Dims unknown(infos[place].shape.size(), -1);
      Tensor result = samples_.empty() ? std::move(collector).none(unknown) : std::move(collector).finish();
      results.emplace(infos[place].name, described(std::move(result), indices[place]));
    }
    return results;
  }

  /// For the progress, `before` counts the runs that are done, and `after` those of later samples.
  bool run_sample(int64_t sample, std::span<const Goal> goals, int64_t& before, int64_t after) const {
    const int64_t start = before;
    bool has_nan = false;
    as_tiled_sample(sample, [&] {
      has_nan = samples_[sample].run(goals, [&](int64_t done, int64_t total) {
        before = start + done;
        if (call_.options.progress) call_.options.progress(before, start + total + after);
      });
    });
    return has_nan;
  }

 private:
  const Signature& signature() const { return call_.slicing ? call_.slicing->signature() : variant_->signature(); }

  /// With the rank that the first sample has shown it to have.
  ValueInfo info_of(size_t index) const {
    if (samples_.empty()) return signature().outputs()[call_.outputs[index]];
    ValueInfo info = samples_[0].output(index);
    if (call_.slicing) info.shape.emplace(info.shape.begin() + samples_[0].plan(index).axes[0].axis, "slices");
    return info;
  }

  Collector collect(const ValueInfo& output, size_t index) const {
    Collector collector(output, batch_.output_axis(output.name, call_.options), batch_.count());
    for (int64_t sample = 0; sample < batch_.count(); ++sample) {
      const Dims& shape = samples_[sample].plan(index).shape;
      if (shape.size() != output.shape.size()) {
        fail_sample(sample, ErrorKind::model,
                    "output \"{}\" has {} axes for sample 0 and {} for sample {}, which make no one batch", output.name,
                    output.shape.size(), shape.size(), sample);
      }
      collector.expect(sample, shape);
    }
    collector.lay_out();
    return collector;
  }

  VariantPointer variant_;
  TiledCall call_;
  Batch batch_;
  std::vector<TiledSample> samples_;
  /// By output, and then by sample.
  std::vector<Locations> locations_;
};

}  // namespace

std::optional<NamedTensors> map_windows(const Program& program, const NamedTensors& batches, const MapOptions& options,
                                        Timings* timings) {
  options.window->check();
  const TiledBatch batch(program, batches, options, timings);
  if (batch.samples().empty() && !batch.call().slicing) return std::nullopt;
  std::vector<size_t> indices(batch.call().outputs.size());
  std::iota(indices.begin(), indices.end(), 0);
  return batch.run(indices);
}

std::optional<Signature> sliced_signature(const Model& model, const Window& window) {
  const std::optional<Slicing> slicing =
      Slicing::find(window, Signature::of(model), Program::of(model).loaded().graph());
  return slicing ? std::optional(slicing->signature()) : std::nullopt;
}

struct TiledOutput::State {
  State(Model own_model, const NamedTensors& batches, MapOptions own_options)
      : model(std::move(own_model)),
        options(std::move(own_options)),
        batch(Program::of(model), batches, options, nullptr) {}

  Model model;
  MapOptions options;
  TiledBatch batch;
};

std::map<std::string, TiledOutput> TiledOutput::plan(const Model& model, const NamedTensors& batches,
                                                     MapOptions options) {
  const ThreadScope threads(Program::of(model).threads());
  const auto state = std::make_shared<const State>(model, batches, std::move(options));
  std::map<std::string, TiledOutput> outputs;
  for (size_t index = 0; index < state->batch.call().outputs.size(); ++index) {
    outputs.emplace(state->batch.name(index), TiledOutput(state, index));
  }
  return outputs;
}

Tensor TiledOutput::outline() const {
  const TiledSample& sample = state_->batch.samples()[0];
  const Dims shape = with_unit_axis(sample.plan(index_).shape, 0);
  const Tensor one =
      tensor::from_dense(ops::Constant::scalar(sample.output(index_).dtype, 0).data, sample.output(index_).dtype, {});
  return state_->batch.described(broadcast_to(one, Shape(shape.begin(), shape.end())), index_).index({0});
}

bool TiledOutput::is_cut(int axis) const {
  const std::vector<Tiling::Axis>& axes = state_->batch.samples()[0].plan(index_).axes;
  return std::ranges::find(axes, axis, &Tiling::Axis::axis) != axes.end();
}

Tensor TiledOutput::values() const {
  const ThreadScope threads(Program::of(state_->model).threads());
  return state_->batch.run({&index_, 1}).begin()->second.index({0});
}

bool TiledOutput::label(const Strided& out, const Labelling& how, const std::array<int, 4>& axes) const {
  const ThreadScope threads(Program::of(state_->model).threads());
  const Goal goal{index_, out, &how, axes};
  int64_t done = 0;
  return state_->batch.run_sample(0, {&goal, 1}, done, 0);
}

}  // namespace serrate::runtime
