#pragma once

// The core of ONNX Runtime's attention operators, which differ only in how they are given their operands and masks.

#include <string>
#include <vector>

#include "onnx/microsoft/microsoft.h"

namespace serrate::onnx {

/// A positive count from an attribute that must be there.
int64_t head_count(const NodeContext& node, std::string_view attribute);
/// (batch, length, heads · width) as (batch, length, heads, width). An error calls it `what`.
ValueId split_heads(NodeContext& node, ValueId x, int64_t heads, std::string_view what);
ValueId merge_heads(NodeContext& node, ValueId x);
/// Between (batch, length, heads, width) and (batch, heads, length, width).
ValueId swap_heads(NodeContext& node, ValueId x);
/// The positions on axis 1 of `x`, as int64 of (1, length).
ValueId token_positions(NodeContext& node, ValueId x);
/// A cache of (batch, heads, room, width) with `fresh`, of (batch, length, heads, width), written after the first
/// `kept` tokens of each entry. It has room for `total` tokens, or for as many as `past` has, which may be omitted.
ValueId appended_to_cache(NodeContext& node, ValueId past, ValueId fresh, ValueId kept, ValueId total);

/// Gathers the changes to the scores in order, and adds one `attention` node.
class Attending {
 public:
  /// Each is float32 of (batch, length, heads, width). The scale is the node's attribute, for which 0 means the usual.
  Attending(NodeContext& node, ValueId queries, ValueId keys, ValueId values);

  void cap(double limit);
  /// `bias` has four axes, and broadcasts to the scores of (batch, heads, queries, keys).
  void add(ValueId bias);
  /// Adds `amount` to the scores of the keys that a query does not see: those for which `shown` is false, and those
  /// from its entry in `ends` on. These broadcast as a bias does, and either may be omitted.
  void penalise(double amount, ValueId shown, ValueId ends);
  /// The same, but the scores become `amount`.
  void fill(double amount, ValueId shown, ValueId ends);

  /// Int64 of (1, 1, 1, keys).
  ValueId key_positions() const;
  /// The scores before the softmax, for a node that gives them as a result.
  ValueId scores() const;
  /// (batch, length, heads · width).
  ValueId result() const;

 private:
  struct Edit {
    std::string kind;
    double amount = 0;
    ValueId mask = graph::omitted;
    ValueId ends = graph::omitted;
  };

  ValueId edited(ValueId scores, const Edit& edit) const;
  ValueId for_each_query_head(ValueId x) const;

  NodeContext& node_;
  ValueId queries_;
  ValueId keys_;
  ValueId values_;
  double scale_;
  std::vector<Edit> edits_;
};

}  // namespace serrate::onnx
