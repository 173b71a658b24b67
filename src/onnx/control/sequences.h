#pragma once

// What can be done to a sequence, as nodes on plain tensors.

#include "onnx/composing.h"
#include "onnx/context.h"

namespace serrate::onnx {

/// A sequence that is cut or edited keeps each tensor as a value of the graph only up to this length.
constexpr int64_t most_listed_items = 1024;

/// What values must share to take each other's place, after a branch or from one iteration of a loop to the next.
struct Form {
  enum class Kind { tensor, sequence, empty_sequence, nothing, other };

  Kind kind = Kind::other;
  DType dtype = DType::float32;
  /// One for each axis: the length that all tensors of a sequence have there, or else -1.
  Dims lengths;

  friend bool operator==(const Form&, const Form&) = default;
};

Form form_of(const graph::Builder& graph, const Context& context, ValueId id);
/// The form that both can take, if there is one.
std::optional<Form> common_form(const Form& a, const Form& b);
/// Appends the tensors that stand for a value of that form: one, two or none.
void append_tensors(graph::Builder& graph, const Context& context, ValueId id, const Form& form, ValueIds& tensors);
/// The value that they stand for. It takes them off the front of `tensors`.
ValueId take_value(Context& context, const Form& form, std::span<const ValueId>& tensors);

/// Throws unless that input is a sequence.
const Sequence& sequence_input(const NodeContext& node, size_t index);
/// An int64 scalar.
ValueId length_of(graph::Builder& graph, const Sequence& sequence);
ValueId item_at(graph::Builder& graph, const Sequence& sequence, ValueId position);
/// Without a position, at the end.
Sequence with_item(graph::Builder& graph, const Sequence& sequence, ValueId item, ValueId position = graph::omitted);
Sequence without_item(graph::Builder& graph, const Sequence& sequence, ValueId position);

/// The same tensor, typed with these lengths where they are not -1.
ValueId with_lengths(graph::Builder& graph, ValueId x, const Dims& lengths);
/// The numbers among them, and -1 for the rest.
Dims known_lengths(const graph::Lengths& shape);
}  // namespace serrate::onnx
