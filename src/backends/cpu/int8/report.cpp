// What users are told of int8: which layers have it, and whether it is worth having.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "backends/cpu/int8/int8.h"
#include "base/plain_text.h"
#include "graph/control.h"

namespace serrate::backends::cpu {
namespace {

using NodeVisitor = FunctionRef<void(const graph::Graph&, const graph::Node&)>;

void visit_nested_nodes(const graph::Graph& graph, NodeVisitor visit) {
  for (const graph::Node& node : graph.nodes) {
    visit(graph, node);
    const auto* control = dynamic_cast<const graph::Control*>(node.op.get());
    if (control == nullptr) continue;
    for (const graph::Body& body : control->bodies()) visit_nested_nodes(body.graph, visit);
  }
}

/// For a sample whose open lengths are all of a usual size.
double usual_length(const graph::Expr& length) {
  constexpr int64_t usual = 256;
  if (!length.is_closed()) return usual;
  std::vector<int64_t> slots;
  length.has_symbol([&](const symbolic::Atom& symbol) {
    slots.resize(std::max<size_t>(slots.size(), symbol.slot + 1));
    slots[symbol.slot] = std::clamp(usual, symbol.range.low, symbol.range.high);
    return false;
  });
  return static_cast<double>(length.evaluate(slots));
}

double usual_count(std::span<const graph::Expr> shape) {
  double count = 1;
  for (const graph::Expr& length : shape) count *= usual_length(length);
  return count;
}

bool multiplies_bytes(const graph::Graph& graph, const graph::Node& node) {
  return is_int8_layer(node) || suits_int8_blocks(graph, node);
}

/// An estimate of the multiplications by weights, which are input 1.
double weighted_work(const graph::Graph& graph, const graph::Node& node) {
  const std::string_view name = node.op->name();
  if (name == "block_linear") {
    return usual_count(graph[node.inputs[0]].shape) * usual_length(graph[node.outputs[0]].shape.back());
  }
  const bool is_recurrent = name == "lstm" || name == "gru" || name == "rnn";
  if (name != "linear" && !name.ends_with("conv") && name != "conv_transpose" && !is_recurrent) return 0;
  const std::span<const graph::Expr> weights = graph[node.inputs[1]].shape;
  const std::span<const graph::Expr> result = graph[node.outputs[0]].shape;
  if (weights.empty() || result.empty()) return 0;
  if (name == "linear" || is_recurrent) return usual_count(result.first(result.size() - 1)) * usual_count(weights);
  return usual_count(result) * usual_count(weights.subspan(1));
}

}  // namespace

std::string int8_remarks(const graph::Graph& graph) {
  int count = 0;
  std::string kept;
  visit_nested_nodes(graph, [&](const graph::Graph& part, const graph::Node& node) {
    count += multiplies_bytes(part, node) ? 1 : 0;
    const auto* mark = node.op->attributes().find<std::shared_ptr<const ops::Opaque>>("precision");
    if (const auto* layer = mark != nullptr ? dynamic_cast<const KeptInFloat*>(mark->get()) : nullptr) {
      kept += fmt::format("Stays in float32: {}, since {}.\n", plain_text(layer->label), layer->reason);
    }
  });
  return fmt::format("{} linear {} in int8, marked below. Convolutions and recurrent layers stay in float32.\n{}",
                     count, count == 1 ? "layer multiplies" : "layers multiply", kept);
}

std::optional<std::string> int8_shortfall(const graph::Graph& graph) {
  bool has_any = false;
  double in_int8 = 0;
  double in_all = 0;
  visit_nested_nodes(graph, [&](const graph::Graph& part, const graph::Node& node) {
    const double work = weighted_work(part, node);
    has_any = has_any || multiplies_bytes(part, node);
    in_int8 += multiplies_bytes(part, node) ? work : 0;
    in_all += work;
  });
  if (!has_any) return "int8 does not help this model: it has no linear layer that suits int8, and runs in float32";
  if (in_int8 >= in_all / 4) return std::nullopt;
  return fmt::format(
      "int8 hardly helps this model: about {}% of its multiplications are in convolutions or other layers that stay in "
      "float32",
      std::floor(100 * (1 - in_int8 / in_all)));
}

}  // namespace serrate::backends::cpu
