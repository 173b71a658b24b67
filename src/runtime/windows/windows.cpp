#include "runtime/windows/windows.h"

#include <algorithm>

#include "base/fail.h"
#include "base/parallel.h"
#include "graph/builder.h"
#include "kernels/copy.h"
#include "runtime/arguments.h"
#include "runtime/batches/collector.h"
#include "runtime/execute.h"
#include "runtime/locating.h"
#include "runtime/windows/stitching.h"
#include "tensor/elements.h"

namespace serrate::runtime {
namespace {

using Results = std::vector<ops::Constant>;

/// Threads share the work within a tile of more voxels than this, and take a tile each of smaller ones.
constexpr int64_t narrow_voxels = 1 << 16;

/// One sample on its way through the model.
class TiledSample {
 public:
  TiledSample(const Program& program, VariantPointer variant, const MapOptions& options, Timings* timings,
              const std::vector<size_t>& outputs, std::vector<Tensor> inputs, std::vector<Direction> directions)
      : program_(program),
        variant_(std::move(variant)),
        options_(options),
        timings_(timings),
        outputs_(outputs),
        inputs_(std::move(inputs)),
        outlines_(outlines_of(inputs_)),
        directions_(std::move(directions)) {
    const auto run_first = [&](const Dims& lengths) { return run_tile(Dims(lengths.size()), lengths).results; };
    // The tiling is planned on a graph, so a run must first confirm its ranks.
    if (variant_->has_guesses()) {
      const Dims lengths = first_tile(*options.window, directions_);
      variant_ = run_tile(Dims(lengths.size()), lengths).variant;
    }
    tiling_ = plan_tiling(*options.window, {variant_->graph(), outlines_, directions_, outputs_, run_first});
  }

  const ValueInfo& output(size_t index) const { return variant_->signature().outputs()[outputs_[index]]; }
  const Dims& shape(size_t index) const { return tiling_.outputs[index].shape; }

  Locations locate(Locator& locator) const {
    const auto no_run = [](const Dims&) { return Results(); };
    const Subject subject{variant_->graph(), outlines_, directions_, outputs_, no_run};
    Locations found = locator.locate(subject.imported, subject.inputs_for(tiling_.traced), locations_of(inputs_));
    for (size_t index = 0; index < found.size(); ++index) {
      if (!tiling_.outputs[index].is_traced) found[index].reset();
    }
    return found;
  }

  void run(std::span<const Strided> results) const {
    std::vector<Stitcher> stitchers;
    for (size_t index = 0; index < results.size(); ++index) {
      stitchers.emplace_back(*options_.window, output(index).name, tiling_.outputs[index], results[index]);
    }
    Dims counts;
    for (const auto& stretches : tiling_.stretches) counts.push_back(std::ssize(stretches));
    Dims tile(counts.size());
    const bool is_narrow = element_count(extent(tile).second) <= narrow_voxels;
    const size_t at_once = is_narrow ? 4 * available_threads() : 1;
    std::vector<Dims> wave;
    for (bool goes_on = true; goes_on;) {
      const auto needs = [&](const Stitcher& stitcher) { return stitcher.needs(tile); };
      if (std::any_of(stitchers.begin(), stitchers.end(), needs)) wave.push_back(tile);
      goes_on = advance(tile, counts);
      if (wave.size() == at_once || !goes_on) run_wave(std::exchange(wave, {}), stitchers);
    }
    for (const Stitcher& stitcher : stitchers) stitcher.finish();
  }

 private:
  /// The starts and the lengths of a tile.
  std::pair<Dims, Dims> extent(const Dims& tile) const {
    std::pair<Dims, Dims> found;
    for (size_t k = 0; k < tile.size(); ++k) {
      found.first.push_back(tiling_.stretches[k][tile[k]].start);
      found.second.push_back(tiling_.stretches[k][tile[k]].length);
    }
    return found;
  }

  /// Results are added in the order of their tiles, however many threads compute them.
  void run_wave(const std::vector<Dims>& tiles, std::span<const Stitcher> stitchers) const {
    std::vector<Results> results(tiles.size());
    const auto compute = [&](int64_t index, int /*worker*/) {
      const auto [starts, lengths] = extent(tiles[index]);
      results[index] = run_tile(starts, lengths).results;
    };
    tiles.size() == 1 ? compute(0, 0) : parallel_each(std::ssize(tiles), compute);
    for (size_t place = 0; place < tiles.size(); ++place) {
      for (size_t index = 0; index < stitchers.size(); ++index) {
        stitchers[index].add(tiles[place], results[place][index].block());
      }
    }
  }

  ops::Constant read(size_t input, const Dims& starts, const Dims& lengths) const {
    std::vector<Index> part(outlines_[input].shape.size(), all);
    Dims shape = outlines_[input].shape;
    Dims padding(shape.size());
    for (size_t k = 0; k < directions_.size(); ++k) {
      for (const passes::Start& start : directions_[k].starts) {
        if (start.input != input) continue;
        part[start.axis] = Slice{std::max<int64_t>(starts[k], 0), starts[k] + lengths[k]};
        shape[start.axis] = lengths[k];
        padding[start.axis] = std::max<int64_t>(-starts[k], 0);
      }
    }
    check_shape(variant_->signature().inputs()[input], shape);
    const tensor::DenseValues values = tensor::dense_values(inputs_[input].index(part));
    ops::Constant inside{inputs_[input].dtype(), values.shape, values.data};
    if (values.shape == shape) return inside;
    ops::Constant padded = ops::Constant::empty(inside.dtype, shape);
    Strided target = padded.block();
    fill(target, 0);
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis)
      target = narrowed(target, axis, padding[axis], inside.shape[axis]);
    kernels::copy(target, inside.block());
    return padded;
  }

  Execution run_tile(const Dims& starts, const Dims& lengths) const try {
    std::vector<ops::Constant> inputs;
    for (size_t input = 0; input < inputs_.size(); ++input) inputs.push_back(read(input, starts, lengths));
    return execute(program_, variant_, inputs, outputs_, options_.stop, timings_);
  } catch (...) {
    graph::rethrow_at(fmt::format("the tile of size {} at {}", shape_text(lengths), shape_text(starts)));
  }

  const Program& program_;
  VariantPointer variant_;
  const MapOptions& options_;
  Timings* timings_;
  const std::vector<size_t>& outputs_;
  std::vector<Tensor> inputs_;
  std::vector<ops::Constant> outlines_;
  std::vector<Direction> directions_;
  Tiling tiling_;
};

template <class Work>
void for_each_sample(int64_t count, const Work& work) {
  for (int64_t sample = 0; sample < count; ++sample) {
    try {
      work(sample);
    } catch (...) {
      graph::rethrow_for_sample(sample);
    }
  }
}

}  // namespace

NamedTensors map_windows(const Program& program, const VariantPointer& variant, const Batch& batch,
                         const MapOptions& options, Timings* timings) {
  const std::vector<size_t> outputs = match_outputs(variant->signature().outputs(), options.outputs);
  std::vector<bool> cuttable;
  for (const Feed& feed : batch.feeds()) cuttable.push_back(feed.varies);
  std::vector<TiledSample> samples;
  for_each_sample(batch.count(), [&](int64_t sample) {
    check_stop(options.stop);
    std::vector<Tensor> inputs = batch.views(sample);
    std::vector<Direction> directions = find_directions(*options.window, variant->signature().inputs(), inputs,
                                                        cuttable, batch.has_unit_axis() ? 0 : 1);
    samples.emplace_back(program, variant, options, timings, outputs, std::move(inputs), std::move(directions));
  });

  std::vector<Collector> collectors;
  for (size_t index = 0; index < outputs.size(); ++index) {
    const ValueInfo& output = samples[0].output(index);
    Collector& collector = collectors.emplace_back(output, batch.output_axis(output.name, options), batch.count());
    for (int64_t sample = 0; sample < batch.count(); ++sample) {
      const Dims& shape = samples[sample].shape(index);
      if (shape.size() != output.shape.size()) {
        fail_sample(sample, ErrorKind::model,
                    "output \"{}\" has {} axes for sample 0 and {} for sample {}, which make no one batch", output.name,
                    output.shape.size(), shape.size(), sample);
      }
      collector.expect(sample, shape);
    }
    collector.lay_out();
  }

  Locator locator(outputs);
  std::vector<Locations> locations(outputs.size());
  for_each_sample(batch.count(), [&](int64_t sample) {
    Locations found = samples[sample].locate(locator);
    std::vector<Strided> results;
    for (size_t index = 0; index < outputs.size(); ++index) {
      results.push_back(collectors[index].place(sample, samples[sample].shape(index)));
      locations[index].push_back(std::move(found[index]));
    }
    samples[sample].run(results);
  });

  NamedTensors results;
  for (size_t index = 0; index < outputs.size(); ++index) {
    const ValueInfo& output = samples[0].output(index);
    Tensor result = std::move(collectors[index]).finish();
    tensor::carry_sample_metadata(result, batch.tensors());
    set_locations(result, locations[index], batch.output_axis(output.name, options));
    results.emplace(output.name, std::move(result));
  }
  return results;
}

}  // namespace serrate::runtime
