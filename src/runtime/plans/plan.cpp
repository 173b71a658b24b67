#include "runtime/plans/plan.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "ops/draw.h"
#include "passes/bodies.h"
#include "runtime/plans/plan_set.h"

namespace serrate::runtime {
namespace {

using graph::Expr;
using graph::ValueId;
using Mode = passes::Placement::Mode;

/// What a sample costs whatever its size, counted in elements.
constexpr double sample_overhead = 64;
/// Adding a value to the estimate takes time for each term that it has, so their number is bounded.
constexpr size_t most_size_terms = 64;
/// How many usual chunks make one for samples that go through time together.
constexpr double stepping_chunks = 4;

bool steps_through_time(const graph::Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const graph::Node& node) {
    const std::string_view name = node.op->name();
    return name == "loop" || name == "lstm" || name == "gru" || name == "rnn";
  });
}

}  // namespace

Plan::Plan(const graph::Graph& imported, const Feeds& feeds, const passes::Assumptions& assumptions,
           const PlanContext& context)
    : context_(context) {
  std::vector<std::optional<int>> unit_axes;
  std::vector<bool> varying;
  backends::GraphUse use;
  for (const Feed& feed : feeds) {
    unit_axes.push_back(feed.unit_axis);
    varying.push_back(feed.varies);
    use.resident.push_back(feed.is_resident);
    use.is_repeated = use.is_repeated || feed.is_repeated;
  }
  graph_ = passes::specialize(imported, assumptions, unit_axes);
  passes::fuse(graph_, context.switches.off, applied_);
  backend().lower(graph_, context.weights, context.switches.off, applied_, use);
  chunk_size_ = backend().chunk_size(graph_);
  packing_ = passes::place(graph_, varying, !passes::is_off(context.switches.off, "packing"));
  for (const graph::Type& type : imported.input_types()) {
    symbol_count_ +=
        std::count_if(type.shape.begin(), type.shape.end(), [](const Expr& x) { return !x.is_constant(); });
  }

  constants_.resize(graph_.values.size());
  for (size_t id = 0; id < constants_.size(); ++id) {
    const graph::Value& value = graph_.values[id];
    if (!value.is_constant()) continue;
    constants_[id].reset(value.dtype, value.rank());
    constants_[id].append(*ops::to_numbers(value.shape));
    constants_[id].data = value.memory;
  }
  reaches_result_.resize(graph_.values.size());
  for (const graph::Port& output : graph_.outputs) reaches_result_[output.value] = true;
  for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
    if (node->op->is_folded_view() && reaches_result_[node->outputs[0]]) reaches_result_[node->inputs[0]] = true;
  }
  note_facts(feeds);
  plan_bodies(use.is_repeated);
  std::vector<size_t> outputs(graph_.outputs.size());
  std::iota(outputs.begin(), outputs.end(), 0);
  whole_schedule_ = schedule(outputs);
  is_loop_body_ = !feeds.empty() && feeds[0].counts;
  if (is_loop_body_) schedule_iterations(feeds);
  // An iteration reads little of a sequence that the loop goes along.
  estimate_sample_size(!is_loop_body_);
  const bool steps = !backend().has_own_memory() && steps_through_time(graph_);
  largest_chunk_size_ = chunk_size_ * (steps ? stepping_chunks : 1);
}

Plan::~Plan() = default;

void Plan::note_facts(const Feeds& feeds) {
  const auto is_closed = [&](ValueId id) { return id == graph::omitted || ops::all_closed(graph_[id].shape); };
  for (const graph::Node& node : graph_.nodes) {
    NodeFacts& facts = facts_.emplace_back();
    facts.produces = dynamic_cast<const ops::Producer*>(node.op.get()) != nullptr;
    facts.draws = node.inputs.empty() && ops::is_draw(*node.op);
    facts.is_steady = std::ranges::all_of(node.inputs, is_closed) && std::ranges::all_of(node.outputs, is_closed);
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (node.inputs[index] == graph::omitted || !node.op->shape_reads(index)) continue;
      const graph::Value& read = graph_[node.inputs[index]];
      facts.is_steady = facts.is_steady && (read.is_constant() || (read.contents && ops::all_closed(*read.contents)));
    }
  }
  for (size_t index = 0; index < feeds.size(); ++index) {
    if (!feeds[index].is_carried) continue;
    const graph::Value& after = graph_[graph_.outputs[index - 1].value];
    if (after.producer < 0 || after.device != ops::Device::host) continue;
    const graph::Node& node = graph_.nodes[after.producer];
    if (node.op->appends_inputs() && node.inputs[0] == graph_.inputs[index].value)
      facts_[after.producer].appends = true;
  }
}

void Plan::plan_bodies(bool is_repeated) {
  for (const graph::Node& node : graph_.nodes) {
    std::vector<std::unique_ptr<PlanSet>>& plan_sets = bodies_.emplace_back();
    const graph::Control* control = as_control(node);
    for (size_t body = 0; control != nullptr && body < control->bodies().size(); ++body) {
      const graph::Graph* graph = &control->bodies()[body].graph;
      if (std::optional<graph::Graph> narrowed = passes::narrowed_body(graph_, node, body)) {
        graph = &narrowed_bodies_.emplace_back(std::move(*narrowed));
      }
      const std::optional<graph::LoopForm> form = control->loop_form();
      Feeds feeds;
      for (size_t index = 0; index < graph->inputs.size(); ++index) {
        // Samples step together, so they share the number of the iteration, and that it is taken.
        const bool is_carried = form && index >= 2 && index < 2 + form->carried;
        const ValueId like = is_carried ? node.outputs[0] : node.inputs[control->first_input(body) + index];
        feeds.push_back({.varies = varies(like) && (!form || index >= 2),
                         .is_repeated = is_repeated || form,
                         .counts = form && index == 0,
                         .is_carried = is_carried});
      }
      plan_sets.push_back(std::make_unique<PlanSet>(*graph, context_, std::move(feeds)));
    }
  }
}

void Plan::schedule_iterations(const Feeds& feeds) {
  std::vector<bool> changing_inputs;
  for (const Feed& feed : feeds) changing_inputs.push_back(feed.counts || feed.is_carried);
  // What can differ between iterations follows from their inputs just as what can differ between samples does.
  std::vector<bool> changes = passes::place(graph_, changing_inputs, false).varies;
  // A device's frame starts over from its inputs when a kernel has met bad input, so it can keep nothing else.
  for (const graph::Node& node : graph_.nodes) {
    for (const ValueId id : node.outputs) changes[id] = changes[id] || backend().has_own_memory();
  }
  std::vector<bool> is_kept(graph_.values.size());
  const auto keep = [&](ValueId id) {
    if (id == graph::omitted || changes[id] || graph_[id].is_constant() || is_kept[id]) return;
    is_kept[id] = true;
    kept_values_.push_back(id);
  };
  for (const graph::Node& node : graph_.nodes) {
    if (changes[node.outputs[0]]) std::ranges::for_each(node.inputs, keep);
  }
  for (const graph::Port& output : graph_.outputs) keep(output.value);
  for (const auto steps : {&Schedule::once, &Schedule::varying}) {
    for (Step& step : whole_schedule_.*steps) {
      std::erase_if(step.last_uses, [&](ValueId id) { return bool(is_kept[id]); });
      if (changes[graph_.nodes[step.node].outputs[0]]) (repeated_schedule_.*steps).push_back(step);
    }
  }
}

void Plan::estimate_sample_size(bool counts_inputs) {
  const auto count = [&](const graph::Type& type) {
    try {
      if (!ops::all_closed(type.shape) || total_size_.terms().size() > most_size_terms) return;
      total_size_ = total_size_ + type.count();
      ++sized_values_;
    } catch (const symbolic::TooComplex&) {
      // The other values will do for an estimate.
    }
  };
  for (const graph::Port& input : graph_.inputs) {
    if (counts_inputs && varies(input.value)) count(graph_[input.value]);
  }
  for (size_t index = 0; index < graph_.nodes.size(); ++index) {
    const graph::Node& node = graph_.nodes[index];
    if (placement(index).mode == Mode::view || !varies(node.outputs[0])) continue;
    count(graph_[node.outputs[0]]);
    if (bodies_[index].size() > 1) std::ranges::for_each(passes::types_within(graph_, node), count);
  }
}

double Plan::sample_size(std::span<const int64_t> symbols) const {
  return sample_overhead +
         std::max(static_cast<double>(total_size_.evaluate(symbols)), 0.0) / static_cast<double>(sized_values_);
}

bool Plan::bind(std::span<const Dims> shapes, std::span<int64_t> symbols) const {
  std::fill(symbols.begin(), symbols.end(), -1);
  for (size_t index = 0; index < shapes.size(); ++index) {
    const graph::Lengths& expected = graph_[graph_.inputs[index].value].shape;
    for (size_t axis = 0; axis < expected.size(); ++axis) {
      const int64_t length = shapes[index][axis];
      const symbolic::Atom* symbol = expected[axis].atom();
      if (symbol == nullptr) {
        if (expected[axis] != length) return false;
        continue;
      }
      const int64_t earlier = std::exchange(symbols[symbol->slot], length);
      if (!symbol->range.contains(length) || (earlier >= 0 && earlier != length)) return false;
    }
  }
  return true;
}

Schedule Plan::schedule(std::span<const size_t> outputs) const {
  std::vector<bool> needed(graph_.values.size());
  for (const size_t output : outputs) needed[graph_.outputs[output].value] = true;
  for (const ValueId id : graph_.checked) needed[id] = true;
  const auto is_needed = [&](ValueId id) { return bool(needed[id]); };
  Schedule schedule;
  // The nodes are visited backwards, so the first reader of a value that we meet is its last use. The varying steps are
  // visited first, so that no step that runs once frees a shared value that they read.
  for (const bool varying : {true, false}) {
    std::vector<Step>& steps = varying ? schedule.varying : schedule.once;
    for (size_t index = graph_.nodes.size(); index-- > 0;) {
      const graph::Node& node = graph_.nodes[index];
      if (varies(node.outputs[0]) != varying || std::none_of(node.outputs.begin(), node.outputs.end(), is_needed))
        continue;
      Step& step = steps.emplace_back(Step{index, {}});
      for (const graph::ValueIds* ids : {&node.inputs, &node.outputs}) {
        for (const ValueId id : *ids) {
          if (id == graph::omitted || needed[id]) continue;
          needed[id] = true;
          if (varies(id) == varying && !graph_[id].is_constant()) step.last_uses.push_back(id);
        }
      }
    }
    std::reverse(steps.begin(), steps.end());
  }
  return schedule;
}

bool Plan::reads_download(const graph::Node& node) const {
  return std::ranges::any_of(
      node.inputs, [&](ValueId id) { return id != graph::omitted && graph_[id].device == ops::Device::download; });
}

}  // namespace serrate::runtime
