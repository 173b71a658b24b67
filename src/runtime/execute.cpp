#include "runtime/execute.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "ops/check.h"
#include "passes/sizing.h"
#include "runtime/plans/runner.h"
#include "runtime/timings.h"

namespace serrate::runtime {
namespace {

/// What is known after a guard has failed. The guesses before it have held, and those after it are made again.
onnx::Decisions corrected(onnx::Decisions known, const ops::GuardFailure& failure, std::set<onnx::Decisions>& tried) {
  const auto is_wrong = [&](const auto& decision) { return decision.first == failure.key; };
  known.erase(std::find_if(known.begin(), known.end(), is_wrong), known.end());
  known.emplace_back(failure.key, failure.value);
  if (tried.insert(known).second) return known;
  // This value has failed before, so the guard is in a loop whose iterations need different values.
  const std::optional<onnx::Decisions> unrolled = onnx::with_loop_unrolled(known, failure.key);
  if (unrolled && tried.insert(*unrolled).second) return *unrolled;
  fail(ErrorKind::model, "{}: its rank changes from one iteration to another, which this loop does not support",
       failure.key.substr(failure.key.find(' ') + 1));
}

/// Without the elements of those that lie on a device.
std::vector<ops::Constant> as_the_host_sees(std::span<const ops::Constant> inputs) {
  std::vector<ops::Constant> seen;
  for (const ops::Constant& input : inputs) {
    seen.push_back({input.dtype, input.shape, input.device == ops::Device::backend ? nullptr : input.data});
  }
  return seen;
}

}  // namespace

Execution execute(const Program& program, VariantPointer variant, std::span<const ops::Constant> inputs,
                  const Draws& draws, const std::vector<size_t>& outputs, const std::stop_token& stop, Timings* timings,
                  backends::Workspace* workspace) {
  std::vector<Strided> blocks;
  blocks.reserve(inputs.size());
  Feeds feeds(inputs.size());
  for (const ops::Constant& input : inputs) {
    feeds[blocks.size()].is_resident = input.device == ops::Device::backend;
    blocks.push_back(input.block());
  }
  for (std::set<onnx::Decisions> tried;;) {
    try {
      Runner runner(variant->plans(feeds), program.workspaces(), outputs, stop, workspace);
      runner.draw_from(draws);
      if (timings != nullptr) runner.start_timing();
      std::vector<ops::Constant> results = runner.run(blocks);
      if (timings != nullptr) record_time(*timings, runner.frame());
      if (variant->has_guesses()) program.cache().confirm(variant);
      return {std::move(variant), std::move(results)};
    } catch (const graph::NodeError& error) {
      throw_as_written(error, variant->graph(), as_the_host_sees(inputs));
    } catch (const ops::GuardFailure& failure) {
      const VariantKey key{variant->key().given, corrected(variant->assumed(), failure, tried), variant->key().ranks};
      variant = program.cache().variant_for(key, inputs);
    }
  }
}

void throw_as_written(const graph::NodeError& error, const graph::Graph& imported,
                      std::span<const ops::Constant> inputs) {
  const std::optional<graph::NodeError> written = passes::size_graph(imported, inputs).failure;
  (written && written->label() == error.label() ? *written : error).throw_for(error.sample());
}

}  // namespace serrate::runtime
