// A byte has 256 values. So any chain of elementwise operators that starts from one tensor of bytes and ends in another
// is a table, which the chain's own operators fill at load.

#include <map>
#include <numeric>
#include <utility>

#include "backends/cpu/quantized/conversions.h"
#include "backends/cpu/quantized/quantized.h"
#include "base/types.h"
#include "kernels/quantized/byte_table.h"

namespace serrate::backends::cpu {
namespace {

using graph::ValueId;

constexpr int64_t table_size = 256;
/// Of the operators in a chain, one after the other.
constexpr int longest_chain = 32;

std::span<const uint8_t, table_size> entries(const ops::Constant& table) {
  return std::span<const uint8_t, table_size>(reinterpret_cast<const uint8_t*>(table.data.get()), table_size);
}

/// Its `table` has an entry for each pattern of bits.
class LookUp final : public ops::Operator {
 public:
  explicit LookUp(const ops::Constant& table) : Operator("look_up", {{"table", table}}), table_(table) {}

  ops::Types infer(const ops::Inference& in) const override { return {{table_.dtype, in[0].shape}}; }
  void evaluate(const ops::Call& call) const override {
    kernels::look_up_bytes(call.out().as<uint8_t>(), call[0].as<uint8_t>(), element_count(call[0].shape),
                           entries(table_));
  }
  std::vector<ops::Rows> rows(const ops::Inference& /*in*/, const ops::Type& /*out*/) const override {
    return {{{0}, 0, true}};
  }

 private:
  ops::Constant table_;
};

/// Adds a chain to a graph again, on a constant of all bytes. The builder folds it.
class Tabulation {
 public:
  explicit Tabulation(graph::Builder& graph) : graph_(graph) {}

  /// Nothing unless the node's inputs are single numbers, or functions of one tensor of bytes.
  std::optional<ValueId> of_node(const graph::Node& given, int depth) {
    graph::Node node = given;
    if (depth > longest_chain || !can_tabulate(node)) return std::nullopt;
    for (ValueId& id : node.inputs) {
      const std::optional<ValueId> table = of_value(id, depth + 1);
      if (!table) return std::nullopt;
      id = *table;
    }
    const ValueId result = graph_.add(node.op, node.inputs)[0];
    return graph_[result].data != nullptr ? std::optional(result) : std::nullopt;
  }

  /// The tensor that the chain starts from.
  ValueId bytes() const { return bytes_; }

 private:
  bool can_tabulate(const graph::Node& node) const {
    const std::string_view name = node.op->name();
    if (name == "quantize" || name == "dequantize") return node.op->attributes().key().empty();
    // Integers could be divided by a zero that the data never has.
    if (name != "look_up" && is_integer(graph_[node.outputs[0]].dtype)) return false;
    std::vector<const ops::Operand*> operands;
    for (const ValueId id : node.inputs) {
      if (id == graph::omitted) return false;
      operands.push_back(&graph_[id]);
    }
    ops::Findings ignored;
    return passes::is_elementwise(*node.op, ops::Inference(operands, ignored), graph_[node.outputs[0]]);
  }

  std::optional<ValueId> of_value(ValueId id, int depth) {
    if (const auto known = tables_.find(id); known != tables_.end()) return known->second;
    std::optional<ValueId> table;
    const graph::Node* node = graph_.producer(id);
    if (graph_[id].is_constant()) {
      if (graph_[id].count() == 1) table = graph_.add("reshape", {id, graph_.integers({})});
    } else if (kernels::is_byte(graph_[id].dtype) && passes::made_by(graph_, id, "look_up") == nullptr) {
      if (std::exchange(bytes_, id) == graph::omitted) table = all_bytes(graph_[id].dtype);
    } else if (node != nullptr) {
      table = of_node(*node, depth);
    }
    if (table) tables_[id] = *table;
    return table;
  }

  ValueId all_bytes(DType dtype) {
    const ops::Constant all = ops::Constant::empty(dtype, {table_size});
    std::iota(all.block().as<uint8_t>(), all.block().as<uint8_t>() + table_size, uint8_t{0});
    return graph_.constant(all);
  }

  graph::Builder& graph_;
  ValueId bytes_ = graph::omitted;
  std::map<ValueId, ValueId> tables_;
};

std::optional<ValueId> make_table(const passes::Match& match) {
  graph::Rewriter& target = match.target();
  const graph::Node* node = passes::made_by(target, copied_result(match), "quantize");
  if (node == nullptr || !kernels::is_byte(match.source()[match.root()].dtype)) return std::nullopt;
  Tabulation tabulation(target);
  const std::optional<ValueId> found = tabulation.of_node(*node, 0);
  if (!found || target[*found].count() != table_size) return std::nullopt;
  const ops::Constant table = target[*found].constant();
  // Only the identity has 256 entries that rise.
  const bool changes_nothing = table.dtype == target[tabulation.bytes()].dtype &&
                               std::ranges::adjacent_find(entries(table), std::greater_equal()) == entries(table).end();
  if (changes_nothing) return tabulation.bytes();
  return target.add(std::make_shared<const LookUp>(table), {tabulation.bytes()})[0];
}

}  // namespace

passes::Rule table_rule() {
  using passes::any;
  return {"byte_table", passes::op("quantize", {any(), any(), any()}), make_table, quantizes};
}

}  // namespace serrate::backends::cpu
