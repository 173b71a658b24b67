#include "runtime/windows/tiled_sample.h"

#include <algorithm>
#include <bit>
#include <deque>

#include "backends/cpu/cpu_tiler.h"
#include "base/fail.h"
#include "base/parallel.h"
#include "graph/builder.h"
#include "runtime/arguments.h"

namespace serrate::runtime {
namespace {

/// Threads share the work within a tile of more voxels than this, and take a tile each of smaller ones.
constexpr int64_t narrow_voxels = 1 << 16;
/// The most that the results of tiles that run side by side may take.
constexpr int64_t wave_bytes = 64 << 20;
/// The system clears each fresh page, so from this many large tiles on, the network's values share one block of any
/// size. It stays beside the results, so those must be small.
constexpr int64_t tiles_worth_a_workspace = 4;
constexpr int64_t largest_results_beside_workspace = 256 << 20;
constexpr int64_t largest_tile_workspace = int64_t{16} << 30;

/// Whether that is the cause of the exception that is being handled.
bool is_device_full() {
  try {
    throw;
  } catch (const backends::DeviceFull&) {
    return true;
  } catch (const graph::NodeError& error) {
    return error.is_caused_by<backends::DeviceFull>();
  } catch (...) {
    return false;
  }
}

}  // namespace

/// The tiles of one sample, run in order, with their results handed to the stitchers.
class Sweep {
 public:
  /// A device's tiler comes with the workspace whose queue it uses.
  Sweep(const TiledSample& sample, backends::Tiler& tiler, backends::Workspace* workspace, std::span<const Goal> goals)
      : sample_(sample),
        workspace_(workspace),
        tiling_(sample.tiling_),
        goals_(goals),
        cutter_(tiler, sample.call_.window(), sample.inputs_, sample.directions_) {
    int64_t tile_bytes = 1;
    for (const Goal& goal : goals) {
      outputs_.push_back(sample.call_.outputs[goal.index]);
      Dims shape = sample.plan(goal.index).shape;
      for (const Tiling::Axis& axis : sample.plan(goal.index).axes) shape[axis.axis] = axis.pieces[0].whole;
      tile_bytes += checked_multiply(element_count(shape), itemsize(sample.output(goal.index).dtype));
    }
    const int64_t room = sample.call_.program.context().switches.window_bytes.value_or(tiler.room(tile_bytes));
    std::vector<const Blocks*> blocks;
    for (const Goal& goal : goals) {
      blocks.push_back(&stitchers_.emplace_back(tiler, tiling_, sample.output(goal.index), goal, room).blocks());
    }
    passes_ = plan_passes(blocks, tiling_.counts(), room);

    const int64_t threads = available_threads();
    const int64_t each = std::min<int64_t>(wave_bytes / tile_bytes / threads, 4);
    const bool is_narrow = element_count(extent(Dims(tiling_.stretches.size())).second) <= narrow_voxels;
    if (is_narrow && each > 0 && tiler.device() == ops::Device::host) wave_size_ = each * threads;
    const backends::Backend& backend = *sample.call_.program.context().backend;
    if (!is_narrow && !backend.has_own_memory() && sample.planned_runs() >= tiles_worth_a_workspace &&
        tile_bytes <= largest_results_beside_workspace) {
      workspace_ = &own_workspace_.emplace(backend, largest_tile_workspace);
    }
  }

  bool run(FunctionRef<void(int64_t, int64_t)> progress) {
    int64_t total = 0;
    for_each_run([&](const Run&) { ++total; });
    int64_t done = 0;
    progress(done, total);
    std::vector<Run> wave;
    for_each_run([&](const Run& next) {
      wave.push_back(next);
      if (std::ssize(wave) < std::min(wave_size_, total - done)) return;
      run_wave(wave);
      progress(done += std::ssize(wave), total);
      wave.clear();
    });
    bool has_nan = false;
    for (Stitcher& stitcher : stitchers_) has_nan = stitcher.finish() || has_nan;
    return has_nan;
  }

 private:
  struct Run {
    std::vector<Range> pass;
    Dims tile;
    uint64_t flips = 0;
  };

  /// The starts and the lengths of a tile.
  std::pair<Dims, Dims> extent(const Dims& tile) const {
    std::pair<Dims, Dims> found;
    for (size_t k = 0; k < tile.size(); ++k) {
      found.first.push_back(tiling_.stretches[k][tile[k]].start);
      found.second.push_back(tiling_.stretches[k][tile[k]].length);
    }
    return found;
  }

  void for_each_run(FunctionRef<void(const Run&)> visit) const {
    Dims pass_counts;
    for (const std::vector<Range>& ranges : passes_) pass_counts.push_back(std::ssize(ranges));
    Dims pass(passes_.size());
    do {
      Run next;
      std::vector<Range> tiles;
      for (size_t k = 0; k < pass.size(); ++k) {
        next.pass.push_back(tiles.emplace_back(passes_[k][pass[k]]));
        for (const Stitcher& stitcher : stitchers_) {
          tiles[k].begin = std::min(tiles[k].begin, first_tile_of(stitcher.blocks().spans[k], next.pass[k]));
        }
      }
      for_each_place(tiles, [&](const Dims& tile) {
        const auto needs = [&](const Stitcher& stitcher) { return stitcher.needs(tile, next.pass); };
        if (std::ranges::none_of(stitchers_, needs)) return;
        next.tile = tile;
        // All subsets of the mirrored directions, in ascending order.
        do {
          visit(next);
          next.flips = (next.flips - tiling_.mirrored) & tiling_.mirrored;
        } while (next.flips != 0);
      });
    } while (advance(pass, pass_counts));
  }

  /// Results are added in the order of their runs, however many threads compute them.
  void run_wave(std::span<const Run> wave) {
    std::vector<std::vector<ops::Constant>> results(wave.size());
    const auto compute = [&](int64_t index, int /*worker*/) {
      const auto [starts, lengths] = extent(wave[index].tile);
      results[index] = sample_.run_tile(cutter_, outputs_, starts, lengths, wave[index].flips, workspace_).results;
    };
    wave.size() == 1 ? compute(0, 0) : parallel_each(std::ssize(wave), compute);
    for (size_t place = 0; place < wave.size(); ++place) {
      for (size_t index = 0; index < stitchers_.size(); ++index) {
        ops::Constant& result = results[place][index];
        const Tiling::Output& plan = sample_.plan(goals_[index].index);
        if (sample_.call_.slicing && result.shape.size() + 1 == plan.shape.size()) {
          result.shape = with_unit_axis(result.shape, plan.axes[0].axis);
        }
        stitchers_[index].add(wave[place].tile, wave[place].flips, wave[place].pass, result.block());
      }
    }
  }

  const TiledSample& sample_;
  backends::Workspace* workspace_;
  std::optional<backends::Workspace> own_workspace_;
  const Tiling& tiling_;
  std::span<const Goal> goals_;
  Cutter cutter_;
  std::vector<size_t> outputs_;
  std::deque<Stitcher> stitchers_;
  Passes passes_;
  int64_t wave_size_ = 1;
};

TiledSample::TiledSample(const TiledCall& call, VariantPointer variant, std::vector<Tensor> inputs, const Draws& draws,
                         const std::vector<bool>& cuttable, int added_axes)
    : call_(call),
      variant_(std::move(variant)),
      inputs_(std::move(inputs)),
      draws_(draws),
      planned_inputs_(call.slicing ? call.slicing->first_slices(inputs_) : inputs_),
      outlines_(outlines_of(planned_inputs_)) {
  const Window& window = call.window();
  planned_directions_ = find_directions(window, variant_->signature().inputs(), planned_inputs_, cuttable, added_axes);
  const auto run_first = [&](const Dims& lengths) {
    const std::unique_ptr<backends::Tiler> tiler = backends::cpu::make_tiler();
    const Cutter cutter(*tiler, window, planned_inputs_, planned_directions_);
    return run_tile(cutter, call.outputs, Dims(lengths.size()), lengths, 0);
  };
  // The tiling is planned on a graph, so a run must first confirm its ranks.
  if (variant_->has_guesses()) variant_ = run_first(first_tile(window, planned_directions_)).variant;
  const auto first_results = [&](const Dims& lengths) { return run_first(lengths).results; };
  tiling_ = plan_tiling(window, {variant_->graph(), outlines_, planned_directions_, call.outputs, first_results,
                                 call.slicing.has_value()});
  directions_ = planned_directions_;
  if (call.slicing) call.slicing->add_direction(inputs_, directions_, tiling_);
}

Locations TiledSample::locate(Locator& locator) const {
  const auto no_run = [](const Dims&) { return std::vector<ops::Constant>(); };
  const Subject subject{variant_->graph(), outlines_, planned_directions_, call_.outputs, no_run};
  Locations found = locator.locate(subject.imported, subject.inputs_for(tiling_.traced), locations_of(planned_inputs_));
  for (size_t index = 0; index < found.size(); ++index) {
    if (!plan(index).is_traced) found[index].reset();
    if (call_.slicing) call_.slicing->add_axis(found[index], plan(index).axes[0].axis);
  }
  return found;
}

int64_t TiledSample::planned_runs() const {
  return checked_multiply(element_count(tiling_.counts()), int64_t{1} << std::popcount(tiling_.mirrored));
}

bool TiledSample::run(std::span<const Goal> goals, FunctionRef<void(int64_t, int64_t)> progress) const {
  const PlanContext& context = call_.program.context();
  // Correcting a guessed rank reads the tile on the host.
  if (context.backend->has_own_memory() && !variant_->has_guesses()) {
    try {
      const backends::WorkspacePool::Lease workspace = call_.program.workspaces().lease();
      const std::unique_ptr<backends::Tiler> tiler = context.backend->make_tiler(*workspace->queue());
      const auto is_taken = [&](const Goal& goal) {
        return goal.labelling == nullptr || tiler->takes(*goal.labelling);
      };
      if (std::ranges::all_of(goals, is_taken)) return Sweep(*this, *tiler, workspace.get(), goals).run(progress);
    } catch (const backends::DeviceFull&) {
      context.fallbacks.note("the device could not hold a scan and its sums, so the host cut and blended the tiles");
    }
  }
  const std::unique_ptr<backends::Tiler> tiler = backends::cpu::make_tiler();
  return Sweep(*this, *tiler, nullptr, goals).run(progress);
}

Execution TiledSample::run_tile(const Cutter& cutter, const std::vector<size_t>& outputs, const Dims& starts,
                                const Dims& lengths, uint64_t flips, backends::Workspace* workspace) const {
  const bool is_slice = starts.size() > planned_directions_.size();
  try {
    std::vector<ops::Constant> inputs = cutter.cut(starts, lengths, flips);
    for (size_t input = 0; input < inputs.size(); ++input) {
      Dims& shape = inputs[input].shape;
      if (is_slice && call_.slicing->cuts(input)) shape = without_axis(shape, call_.slicing->input_axis());
      check_shape(variant_->signature().inputs()[input], shape);
    }
    // A tile that runs again in another pass draws the same.
    Draws draws = draws_.part(flips);
    for (const int64_t start : starts) draws = draws.part(start);
    return execute(call_.program, variant_, inputs, draws, outputs, call_.options.stop, call_.timings, workspace);
  } catch (...) {
    // Less of the work on the device may still fit.
    if (workspace != nullptr && is_device_full()) throw backends::DeviceFull("the device is full");
    const auto within = [&](const Dims& numbers) { return shape_text(is_slice ? without_axis(numbers, 0) : numbers); };
    graph::rethrow_at(fmt::format("the tile of size {} at {}{}", within(lengths), within(starts),
                                  is_slice ? fmt::format(" of slice {}", starts[0]) : ""));
  }
}

}  // namespace serrate::runtime
