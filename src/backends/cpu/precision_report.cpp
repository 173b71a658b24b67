#include "backends/cpu/precision_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "backends/cpu/bfloat16/bfloat16.h"
#include "backends/cpu/int8/int8.h"
#include "base/plain_text.h"
#include "base/types.h"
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

/// A body has plans of its own, which are not made yet. Only its linear layers are marked.
bool may_take_bfloat16_later(const graph::Node& node) {
  const std::string_view name = node.op->name();
  return (name == "conv" || name == "conv_transpose" || name == "attention") && !node.op->attributes().has("precision");
}

/// An estimate of the multiplications by weights, which are input 1.
double weighted_work(const graph::Graph& graph, const graph::Node& node) {
  const std::string_view name = node.op->name();
  if (name == "block_linear") {
    return usual_count(graph[node.inputs[0]].shape) * usual_length(graph[node.outputs[0]].shape.back());
  }
  const bool takes_rows = name.ends_with("linear") || name.ends_with("lstm") || name == "gru" || name == "rnn";
  if (!takes_rows && !name.ends_with("conv") && name != "conv_transpose") return 0;
  const std::span<const graph::Expr> weights = graph[node.inputs[1]].shape;
  const std::span<const graph::Expr> result = graph[node.outputs[0]].shape;
  if (weights.empty() || result.empty()) return 0;
  const double directions = node.op->attributes().flag("both_directions") ? 2 : 1;
  if (takes_rows) return directions * usual_count(result.first(result.size() - 1)) * usual_count(weights);
  return usual_count(result) * usual_count(weights.subspan(1));
}

/// A line for a product with float32 weights that has no int8, and nothing for any other node.
std::string why_kept_in_float(const graph::Graph& graph, const graph::Node& node) {
  const auto line = [](std::string_view label, std::string_view reason) {
    return fmt::format("Stays in float32: {}, since {}.\n", plain_text(label), reason);
  };
  const auto* mark = node.op->attributes().find<std::shared_ptr<const ops::Opaque>>("precision");
  if (const auto* layer = mark != nullptr ? dynamic_cast<const KeptInFloat*>(mark->get()) : nullptr) {
    return line(layer->label, layer->reason);
  }
  const auto are_weights = [&](graph::ValueId id) {
    return graph[id].is_constant() && graph[id].dtype == DType::float32;
  };
  if (node.op->name() != "matmul" || std::ranges::none_of(node.inputs, are_weights)) return "";
  return line(node.label, "its weights are not one matrix on the right");
}

}  // namespace

std::string int8_remarks(const graph::Graph& graph) {
  int count = 0;
  bool rounds_others = false;
  std::string kept;
  visit_nested_nodes(graph, [&](const graph::Graph& part, const graph::Node& node) {
    count += multiplies_bytes(part, node) ? 1 : 0;
    rounds_others = rounds_others || multiplies_in_bfloat16(node);
    kept += why_kept_in_float(part, node);
  });
  return fmt::format("{} linear {} in int8, marked below. {}.\n{}", count,
                     count == 1 ? "layer multiplies" : "layers multiply",
                     rounds_others ? "Attention and convolutions multiply in bfloat16 where they are marked so"
                                   : "Convolutions and recurrent layers stay in float32",
                     kept);
}

std::string bfloat16_remarks(const graph::Graph& graph) {
  int count = 0;
  bool may_be_more = false;
  visit_nested_nodes(graph, [&](const graph::Graph& part, const graph::Node& node) {
    count += multiplies_in_bfloat16(node) ? 1 : 0;
    may_be_more = may_be_more || (&part != &graph && may_take_bfloat16_later(node));
  });
  return fmt::format(
      "{}{} {} in bfloat16, marked below, and all sums are float32. Each value's type shows whether it has 16 bits.\n",
      may_be_more ? "At least " : "", count, count == 1 ? "node multiplies" : "nodes multiply");
}

std::optional<std::string> precision_shortfall(const graph::Graph& graph, DType precision) {
  bool has_any = false;
  double served = 0;
  double quantized = 0;
  double all = 0;
  visit_nested_nodes(graph, [&](const graph::Graph& part, const graph::Node& node) {
    const bool has_it = precision == DType::int8
                            ? multiplies_bytes(part, node)
                            : multiplies_in_bfloat16(node) || (&part != &graph && may_take_bfloat16_later(node));
    const double work = weighted_work(part, node);
    has_any = has_any || has_it;
    served += has_it ? work : 0;
    quantized += work > 0 && (node.op->name() == "block_linear" || !is_float(part[node.inputs[1]].dtype)) ? work : 0;
    all += work;
  });
  if (has_any && served >= all / 4) return std::nullopt;
  const std::string_view name = precision == DType::int8 ? "int8" : "bfloat16";
  const std::string verdict = fmt::format("{} {} this model", name, has_any ? "hardly helps" : "does not help");
  if (quantized > all / 2) return verdict + ": its layers are quantised already";
  if (!has_any) {
    return fmt::format("{}: it has no {}layer that suits {}, and runs in float32", verdict,
                       precision == DType::int8 ? "linear " : "", name);
  }
  return fmt::format("{}: about {}% of its multiplications are in convolutions or other layers that do not suit {}",
                     verdict, std::floor(100 * (1 - served / all)), name);
}

}  // namespace serrate::backends::cpu
