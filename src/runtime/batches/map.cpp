// A model over a batch: what `run` gives on each sample alone, computed chunk by chunk.

#include <algorithm>

#include "base/fail.h"
#include "base/parallel.h"
#include "ops/check.h"
#include "runtime/arguments.h"
#include "runtime/batches/batch.h"
#include "runtime/batches/chunks.h"
#include "runtime/batches/collector.h"
#include "runtime/execute.h"
#include "runtime/locating.h"
#include "runtime/timings.h"
#include "runtime/windows/windows.h"

namespace serrate::runtime {
namespace {

/// Samples that take one plan.
struct Group {
  const Plan* plan;
  /// Whether the types tell the shapes of their results.
  bool is_foreseen;
  std::vector<int64_t> samples;
};

class Mapping {
 public:
  /// `variants` has one for each sample, or one for all.
  Mapping(const Program& program, std::span<const VariantPointer> variants, const Batch& batch, const Draws& draws,
          const MapOptions& options, Timings* timings)
      : program_(program),
        variants_(variants),
        options_(options),
        timings_(timings),
        batch_(batch),
        draws_(draws),
        plans_(variants[0]->plans(batch.feeds())),
        outputs_(match_outputs(variants[0]->signature().outputs(), options.outputs)) {
    for (const size_t index : outputs_) {
      const ValueInfo& output = variants[0]->signature().outputs()[index];
      collectors_.emplace_back(output, batch_.output_axis(output.name, options), batch_.count());
    }
  }

  NamedTensors run() && {
    survey();
    run_groups(false);
    for (Collector& collector : collectors_) collector.lay_out();
    run_groups(true);
    NamedTensors results;
    for (size_t index = 0; index < collectors_.size(); ++index) {
      Collector& collector = collectors_[index];
      const std::string& name = collector.name();
      Tensor result =
          batch_.count() > 0 ? std::move(collector).finish() : std::move(collector).none(shape_of_none(index));
      tensor::carry_sample_metadata(result, batch_.tensors());
      results.emplace(name, std::move(result));
    }
    locate_results(
        batch_, options_, [&](int64_t sample) -> const Variant& { return variant_of(sample); }, results);
    return results;
  }

 private:
  graph::ValueId output_value(const Plan& plan, size_t index) const {
    return plan.graph().outputs[outputs_[index]].value;
  }

  const Variant& variant_of(int64_t sample) const { return *variants_[variants_.size() == 1 ? 0 : sample]; }

  const PlanSet& plans_of(int64_t sample) const {
    if (&variant_of(sample) == &variant_of(0)) return plans_;
    for (const size_t index : outputs_) {
      const ValueInfo& first = variant_of(0).signature().outputs()[index];
      const ValueInfo& own = variant_of(sample).signature().outputs()[index];
      if (own.shape.size() == first.shape.size() && own.dtype == first.dtype) continue;
      fail_sample(sample, ErrorKind::model,
                  "output \"{}\" is {}{} for sample 0 and {}{} for sample {}, which make no one batch", own.name,
                  name(first.dtype), declared_text(first), name(own.dtype), declared_text(own), sample);
    }
    return variant_of(sample).plans(batch_.feeds());
  }

  /// Checks every sample before any runs, and finds its plan, its size and the shapes of its results.
  void survey() {
    sizes_.resize(batch_.count());
    std::vector<Dims> shapes;
    std::vector<Dims> results(outputs_.size());
    std::vector<int64_t> symbols;
    for (int64_t sample = 0; sample < batch_.count(); ++sample) {
      check_stop(options_.stop);
      batch_.shapes(sample, shapes);
      const Plan& plan = plans_of(sample).choose(shapes, symbols);
      const bool is_foreseen = foresee(plan, sample, symbols, results);
      for (size_t index = 0; index < collectors_.size(); ++index) {
        if (is_foreseen) {
          collectors_[index].expect(sample, results[index]);
        } else {
          collectors_[index].expect_unknown();
        }
      }
      auto group = std::find_if(groups_.begin(), groups_.end(), [&](const Group& found) {
        return found.plan == &plan && found.is_foreseen == is_foreseen;
      });
      if (group == groups_.end()) group = groups_.insert(group, {&plan, is_foreseen, {}});
      group->samples.push_back(sample);
    }
  }

  /// Works out the shapes of a sample's results from their types. False where only the data tells them, and where they
  /// are negative or overflow: the model will then refuse the sample, and say why.
  bool foresee(const Plan& plan, int64_t sample, std::span<const int64_t> symbols, std::vector<Dims>& results) try {
    sizes_[sample] = static_cast<float>(plan.chunk_size());
    sizes_[sample] = static_cast<float>(plan.sample_size(symbols));
    for (size_t index = 0; index < results.size(); ++index) {
      results[index].resize(0);
      for (const graph::Expr& length : plan.graph()[output_value(plan, index)].shape) {
        if (!length.is_closed()) return false;
        results[index].push_back(length.evaluate(symbols));
        if (results[index].back() < 0) return false;
      }
    }
    return true;
  } catch (const Error&) {
    return false;
  }

  /// The shape of a result if the batch has no samples. A length that depends on a ragged axis is -1.
  Dims shape_of_none(size_t index) const {
    const Plan& plan = plans_.first();
    const std::vector<graph::Type> types = plan.graph().input_types();
    const std::vector<Dims> shapes = batch_.shapes_of_none();
    std::vector<int64_t> symbols(plan.symbol_count(), -1);
    for (size_t input = 0; input < types.size(); ++input) {
      for (size_t axis = 0; axis < types[input].rank(); ++axis) {
        const symbolic::Atom* symbol = types[input].shape[axis].atom();
        if (symbol != nullptr && symbol->range.contains(shapes[input][axis]))
          symbols[symbol->slot] = shapes[input][axis];
      }
    }
    Dims shape;
    const auto is_unbound = [&](const symbolic::Atom& symbol) { return symbol.slot < 0 || symbols[symbol.slot] < 0; };
    for (const graph::Expr& length : plan.graph()[output_value(plan, index)].shape) {
      shape.push_back(length.has_symbol(is_unbound) ? -1 : length.evaluate(symbols));
    }
    return shape;
  }

  void run_groups(bool foreseen) {
    for (Group& group : groups_) {
      if (group.is_foreseen == foreseen) run_group(group);
    }
  }

  void run_group(Group& group) {
    const Plan& plan = *group.plan;
    const Schedule schedule = plan.schedule(outputs_);
    Frame shared(plan, program_.workspaces());
    if (timings_ != nullptr) shared.start_timing();
    batch_.load_shared(shared, plan, group.samples[0]);
    shared.run(schedule.once, options_.stop);

    // Each thread that takes chunks needs a frame, so no more may start than the back end has workers.
    const int workers = plan.backend().workers();
    const ThreadScope threads(workers);
    std::vector<std::optional<Frame>> frames(workers);
    const auto frame_of = [&](int worker) -> Frame& {
      std::optional<Frame>& frame = frames[worker];
      if (!frame) {
        frame.emplace(plan, program_.workspaces(), &shared);
        frame->draw_from(draws_);
        if (timings_ != nullptr) frame->start_timing();
      }
      return *frame;
    };
    // A device waits for the host's work on each sample, which is least where a sample is like the one before.
    if (plan.backend().has_own_memory()) {
      std::ranges::stable_sort(group.samples, std::greater(), [&](int64_t sample) { return sizes_[sample]; });
    }
    const Chunks chunks = cut_into_chunks(group.samples, sizes_, plan.chunk_size(), workers, plan.largest_chunk_size());
    for (const std::span<const int64_t> samples : chunks.wide) run_alone(group, schedule, frame_of(0), samples);
    std::vector<char> has_run(chunks.narrow.size());
    parallel_each(std::ssize(chunks.narrow), [&](int64_t index, int worker) {
      has_run[index] = run_chunk(group, schedule, frame_of(worker), chunks.narrow[index], false) ? 1 : 0;
    });
    for (size_t index = 0; index < has_run.size(); ++index) {
      if (has_run[index] == 0) run_alone(group, schedule, frame_of(0), chunks.narrow[index]);
    }

    if (timings_ == nullptr) return;
    record_time(*timings_, shared);
    for (const std::optional<Frame>& frame : frames) {
      if (frame) record_time(*timings_, *frame);
    }
  }

  /// Runs a chunk while no other does. If the device is too small for it, its halves run, down to single samples.
  void run_alone(const Group& group, const Schedule& schedule, Frame& frame, std::span<const int64_t> samples) {
    if (run_chunk(group, schedule, frame, samples, samples.size() == 1)) return;
    run_alone(group, schedule, frame, samples.first(samples.size() / 2));
    run_alone(group, schedule, frame, samples.subspan(samples.size() / 2));
  }

  /// Returns false if the device was full, unless that is to be an error.
  bool run_chunk(const Group& group, const Schedule& schedule, Frame& frame, std::span<const int64_t> samples,
                 bool must_fit) {
    batch_.load(frame, *group.plan, samples);
    try {
      frame.run(schedule.varying, options_.stop);
    } catch (const graph::NodeError& error) {
      if (!must_fit && error.is_caused_by<backends::DeviceFull>()) {
        frame.begin();
        return false;
      }
      const std::optional<int64_t> sample = error.sample();
      if (!sample) throw;
      throw_as_written(error, variant_of(*sample).graph(), outlines_of(batch_.views(*sample)));
    }
    collect(group, frame, samples);
    return true;
  }

  void collect(const Group& group, const Frame& frame, std::span<const int64_t> samples) {
    for (size_t index = 0; index < collectors_.size(); ++index) {
      for (size_t place = 0; place < samples.size(); ++place) {
        const Strided result = frame.block(output_value(*group.plan, index), place);
        if (group.is_foreseen) {
          collectors_[index].write(samples[place], result);
        } else {
          collectors_[index].hold(samples[place], result);
        }
      }
    }
  }

  const Program& program_;
  std::span<const VariantPointer> variants_;
  const MapOptions& options_;
  Timings* timings_;
  const Batch& batch_;
  const Draws& draws_;
  const PlanSet& plans_;
  std::vector<size_t> outputs_;
  std::vector<Collector> collectors_;
  std::vector<Group> groups_;
  std::vector<float> sizes_;
};

/// The variant that each sample takes. It runs the guards outside any body, and whatever these outputs need.
std::vector<VariantPointer> find_variants(const Program& program, VariantPointer variant, const Batch& batch,
                                          const Draws& draws, const std::vector<size_t>& outputs,
                                          const std::stop_token& stop) {
  std::vector<VariantPointer> found;
  for (int64_t sample = 0; sample < batch.count(); ++sample) {
    const std::vector<ops::Constant> inputs = batch.alone(sample);
    try {
      variant = found.emplace_back(execute(program, variant, inputs, draws.only(sample), outputs, stop).variant);
    } catch (const graph::NodeError& error) {
      error.throw_for(sample);
    } catch (...) {
      graph::rethrow_for_sample(sample);
    }
  }
  return found;
}

/// Runs the batch on variants whose guesses no run has confirmed. Gives nothing if that fails in any way: under a wrong
/// guess even the checks on the results' shapes mean nothing, and under right ones the error will come again.
std::optional<NamedTensors> map_unconfirmed(FunctionRef<NamedTensors()> attempt) {
  try {
    return attempt();
  } catch (const ops::GuardFailure&) {
    return std::nullopt;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::stopped) throw;
    return std::nullopt;
  }
}

}  // namespace

NamedTensors map(const Program& program, const NamedTensors& batches, const MapOptions& options, Timings* timings) {
  const ThreadScope threads(program.threads());
  if (options.window) {
    if (std::optional<NamedTensors> tiled = map_windows(program, batches, options, timings)) return std::move(*tiled);
  }
  const VariantPointer variant = program.cache().variant_for_batches(batches, options);
  const std::vector<ValueInfo>& outputs = variant->signature().outputs();
  const Batch batch(variant->signature(), batches, options);
  for (const auto& [name, axis] : options.out_axes) index_of(outputs, name, "output");
  const Draws draws = program.draws().take(batch.count(), options.draws);
  const auto all_alike = [&] { return Mapping(program, {&variant, 1}, batch, draws, options, timings).run(); };
  if (!variant->has_guesses() || batch.count() == 0) return all_alike();

  const auto each_its_own = [&](const std::vector<size_t>& reached) {
    const std::vector<VariantPointer> variants = find_variants(program, variant, batch, draws, reached, options.stop);
    return Mapping(program, variants, batch, draws, options, timings).run();
  };
  // Usually all samples have the ranks that the last call had. Otherwise the guards alone tell each sample's ranks,
  // unless one of them is in a loop or a branch, where only a whole run reaches it.
  std::optional<NamedTensors> results = map_unconfirmed(all_alike);
  if (results) return std::move(*results);
  results = map_unconfirmed([&] { return each_its_own({}); });
  if (!results) results = each_its_own(match_outputs(outputs, options.outputs));
  program.context().fallbacks.note("a guessed rank did not hold for a batch, so map also ran its samples one by one");
  return std::move(*results);
}

}  // namespace serrate::runtime
