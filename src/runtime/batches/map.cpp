// A model over a batch: what `run` gives on each sample alone, computed chunk by chunk.

#include <algorithm>

#include "base/fail.h"
#include "base/parallel.h"
#include "graph/builder.h"
#include "ops/check.h"
#include "runtime/arguments.h"
#include "runtime/batches/batch.h"
#include "runtime/batches/chunks.h"
#include "runtime/batches/collector.h"
#include "runtime/failures.h"
#include "runtime/locating.h"
#include "runtime/plans/runner.h"
#include "runtime/timings.h"
#include "runtime/variants.h"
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
  /// `variants` is empty, or has the program of each sample. That of the first is `program`.
  Mapping(const Program& program, const Batch& batch, const MapOptions& options, Timings* timings,
          std::span<const Variants::Pointer> variants = {})
      : program_(program),
        variants_(variants),
        options_(options),
        timings_(timings),
        batch_(batch),
        ladder_(program.ladder(batch_.feeds())),
        outputs_(match_outputs(program.outputs(), options.outputs)) {
    for (const size_t index : outputs_) {
      const ValueInfo& output = program.outputs()[index];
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
      Tensor result =
          batch_.count() > 0 ? std::move(collector).finish() : std::move(collector).none(shape_of_none(index));
      tensor::carry_sample_metadata(result, batch_.tensors());
      results.emplace(program_.outputs()[outputs_[index]].name, std::move(result));
    }
    const auto program_of = [&](int64_t sample) -> const Program& {
      return variants_.empty() ? program_ : *variants_[sample];
    };
    locate_results(batch_, options_, program_of, results);
    return results;
  }

 private:
  graph::ValueId output_value(const Plan& plan, size_t index) const {
    return plan.graph().outputs[outputs_[index]].value;
  }

  const Ladder& ladder_of(int64_t sample) const {
    if (variants_.empty()) return ladder_;
    for (const size_t index : outputs_) {
      const ValueInfo& first = program_.outputs()[index];
      const ValueInfo& own = variants_[sample]->outputs()[index];
      if (own.shape.size() == first.shape.size() && own.dtype == first.dtype) continue;
      fail(ErrorKind::model, "output \"{}\" is {}{} for sample 0 and {}{} for sample {}, which make no one batch",
           own.name, name(first.dtype), declared_text(first), name(own.dtype), declared_text(own), sample);
    }
    return variants_[sample]->ladder(batch_.feeds());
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
      const Plan& plan = ladder_of(sample).choose(shapes, symbols);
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

  /// Types hold only for samples that the model accepts. For others they can be absurd, and the run then says why.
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

  /// What the regular axes of an empty batch tell of a result's shape, with -1 for the rest.
  Dims shape_of_none(size_t index) const {
    const Plan& plan = ladder_.first();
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

    std::vector<std::optional<Frame>> frames(available_threads());
    const auto run_chunk = [&](std::span<const int64_t> samples, int worker) {
      std::optional<Frame>& frame = frames[worker];
      if (!frame) {
        frame.emplace(plan, program_.workspaces(), &shared);
        if (timings_ != nullptr) frame->start_timing();
      }
      batch_.load(*frame, plan, samples);
      try {
        frame->run(schedule.varying, options_.stop);
      } catch (const graph::NodeError& error) {
        const std::optional<int64_t> sample = error.sample();
        if (!sample) throw;
        throw_as_written(error, ladder_of(*sample).graph(), outlines_of(batch_.views(*sample)));
      }
      collect(group, *frame, samples);
    };
    const Chunks chunks = cut_into_chunks(group.samples, sizes_, plan.chunk_size(), available_threads());
    for (const std::span<const int64_t> samples : chunks.wide) run_chunk(samples, 0);
    parallel_each(std::ssize(chunks.narrow),
                  [&](int64_t index, int worker) { run_chunk(chunks.narrow[index], worker); });

    if (timings_ == nullptr) return;
    record_time(*timings_, shared);
    for (const std::optional<Frame>& frame : frames) {
      if (frame) record_time(*timings_, *frame);
    }
  }

  void collect(const Group& group, const Frame& frame, std::span<const int64_t> samples) {
    for (size_t index = 0; index < collectors_.size(); ++index) {
      for (size_t place = 0; place < samples.size(); ++place) {
        const kernels::Strided result = frame.block(output_value(*group.plan, index), place);
        if (group.is_foreseen) {
          collectors_[index].write(samples[place], result);
        } else {
          collectors_[index].hold(samples[place], result);
        }
      }
    }
  }

  const Program& program_;
  std::span<const Variants::Pointer> variants_;
  const MapOptions& options_;
  Timings* timings_;
  const Batch& batch_;
  const Ladder& ladder_;
  std::vector<size_t> outputs_;
  std::vector<Collector> collectors_;
  std::vector<Group> groups_;
  std::vector<float> sizes_;
};

/// Runs each sample only as far as these outputs, and the nodes that decide its ranks outside any body.
std::vector<Variants::Pointer> find_variants(const Program& program, const Batch& batch,
                                             const std::vector<size_t>& outputs, const std::stop_token& stop) {
  std::vector<Variants::Pointer> found;
  for (int64_t sample = 0; sample < batch.count(); ++sample) {
    const std::vector<ops::Constant> inputs = batch.alone(sample);
    std::vector<kernels::Strided> blocks;
    for (const ops::Constant& input : inputs) blocks.push_back(input.block());
    try {
      found.push_back(program.variants()->find([&](const Program& variant) {
        Runner(variant.ladder(Feeds(blocks.size())), program.workspaces(), outputs, stop).run(blocks);
      }));
    } catch (...) {
      graph::rethrow_at(fmt::format("sample {}", sample));
    }
  }
  return found;
}

}  // namespace

NamedTensors map(const Program& program, const NamedTensors& batches, const MapOptions& options, Timings* timings) {
  const ThreadScope threads(program.threads());
  const Batch batch(program, batches, options);
  for (const auto& [name, axis] : options.out_axes) index_of(program.outputs(), name, "output");
  if (options.window) options.window->check();
  if (options.window && batch.count() > 0) return map_windows(program, batch, options, timings);
  if (program.variants() == nullptr || batch.count() == 0) return Mapping(program, batch, options, timings).run();
  const auto by_sample = [&](const std::vector<size_t>& outputs) {
    const std::vector<Variants::Pointer> variants = find_variants(program, batch, outputs, options.stop);
    return Mapping(*variants[0], batch, options, timings, variants).run();
  };
  // Mostly all samples have the ranks of the last one, and else their shapes tell. Only a whole run meets the ranks in
  // a body. Until then, a failure may mean no more than that a guess is wrong.
  for (const bool are_alike : {true, false}) {
    try {
      return are_alike ? Mapping(*program.variants()->latest(), batch, options, timings).run() : by_sample({});
    } catch (const ops::Divergence&) {
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::stopped) throw;
    }
  }
  return by_sample(match_outputs(program.outputs(), options.outputs));
}

}  // namespace serrate::runtime
