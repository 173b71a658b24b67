#include "passes/packing.h"

#include <algorithm>
#include <set>

#include "ops/draw.h"

namespace serrate::passes {
namespace {

using graph::Expr;
using Mode = Placement::Mode;

/// The axes that count a value's rows, without the leading ones of length 1.
graph::Lengths row_axes(const graph::Type& type, int64_t inner) {
  const auto end = type.shape.end() - inner;
  return {std::find_if(type.shape.begin(), end, [](const Expr& length) { return length != 1; }), end};
}

class Placer {
 public:
  Placer(const graph::Graph& graph, const std::vector<bool>& varying_inputs)
      : graph_(graph), has_samples_(std::ranges::count(varying_inputs, true) > 0) {
    packing_.varies.resize(graph.values.size());
    for (size_t index = 0; index < graph.inputs.size(); ++index) {
      const graph::ValueId id = graph.inputs[index].value;
      packing_.varies[id] = varying_inputs[index];
      for (const Expr& length : graph[id].shape) {
        if (!varying_inputs[index] && length.atom() != nullptr) shared_slots_.insert(length.atom()->slot);
      }
    }
  }

  Packing run(bool packs) && {
    for (const graph::Node& node : graph_.nodes) {
      const Placement& placement = packing_.placements.emplace_back(place_node(node, packs));
      for (const graph::ValueId id : node.outputs) packing_.varies[id] = placement.mode != Mode::once;
    }
    return std::move(packing_);
  }

 private:
  bool varies(graph::ValueId id) const { return id != graph::omitted && packing_.varies[id]; }

  bool reads_sample_lengths(const graph::Node& node) const {
    const auto varies_by_sample = [&](const Expr& length) {
      return length.has_symbol(
          [&](const symbolic::Atom& symbol) { return symbol.slot >= 0 && !shared_slots_.contains(symbol.slot); });
    };
    const graph::Value& result = graph_[node.outputs[0]];
    return std::any_of(result.shape.begin(), result.shape.end(), varies_by_sample) ||
           (result.contents && std::any_of(result.contents->begin(), result.contents->end(), varies_by_sample));
  }

  Placement place_node(const graph::Node& node, bool packs) const {
    if (has_samples_ && ops::is_draw(*node.op)) return {.mode = Mode::per_sample, .reason = "each sample draws anew"};
    if (std::none_of(node.inputs.begin(), node.inputs.end(), [&](graph::ValueId id) { return varies(id); })) {
      return reads_sample_lengths(node) ? Placement{.mode = Mode::per_sample, .reason = "it reads the sample's lengths"}
                                        : Placement{};
    }
    const std::vector<const ops::Operand*> operands = graph_.operands(node.inputs);
    ops::Findings ignored;
    const ops::Inference in(operands, ignored);
    const graph::Type& out = graph_[node.outputs[0]];
    Placement placement{.mode = Mode::per_sample, .reason = packs ? "it mixes a sample's rows" : "packing is off"};
    try {
      if (varies(node.inputs[0]) && node.op->is_view(in, out)) return {.mode = Mode::view};
    } catch (const symbolic::TooComplex&) {
      placement.reason = "its shapes are too complex to compare";
      return placement;
    }
    for (const ops::Rows& rows : packs ? node.op->rows(in, out) : std::vector<ops::Rows>()) {
      placement.reason = obstacle(node, rows, placement.carrier);
      if (placement.reason.empty()) return {.mode = Mode::packed, .rows = rows, .carrier = placement.carrier};
    }
    if (packs && node.op->takes_offsets()) return {.mode = Mode::by_offsets};
    return placement;
  }

  /// Why the rows of all samples cannot go through the node as one block, or nothing.
  std::string obstacle(const graph::Node& node, const ops::Rows& rows, size_t& carrier) const {
    const graph::Type& out = graph_[node.outputs[0]];
    if (rows.outputs >= std::ssize(out.shape)) return "it mixes a sample's rows";
    const graph::Lengths out_rows = row_axes(out, rows.outputs);
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const graph::ValueId id = node.inputs[index];
      if (id == graph::omitted) continue;
      const int64_t inner = index < rows.inputs.size() ? rows.inputs[index] : ops::Rows::whole;
      const graph::Lengths& shape = graph_[id].shape;
      if (inner == ops::Rows::whole) {
        if (varies(id)) return "it reads all of an operand that is the sample's own";
      } else if (!varies(id)) {
        if (!rows.broadcasts || !row_axes(graph_[id], inner).empty()) return "a shared operand differs from row to row";
      } else if (!ops::to_numbers(std::span(shape).last(inner))) {
        return "it works along an axis whose length varies";
      } else if (inner == std::ssize(shape) || row_axes(graph_[id], inner) != out_rows) {
        return "its operands do not have the same rows";
      } else {
        carrier = index;
      }
    }
    return "";
  }

  const graph::Graph& graph_;
  bool has_samples_;
  std::set<int> shared_slots_;
  Packing packing_;
};

}  // namespace

Packing place(const graph::Graph& graph, const std::vector<bool>& varying_inputs, bool packs) {
  return Placer(graph, varying_inputs).run(packs);
}

}  // namespace serrate::passes
