// RNN, GRU and LSTM. The products with the inputs are nodes of their own, which run packed over all steps and samples.

#include <array>

#include "base/fail.h"
#include "base/types.h"
#include "onnx/composing.h"
#include "onnx/microsoft/microsoft.h"

namespace serrate::onnx {
namespace {

enum class Cell { plain, gru, lstm };

enum Input : size_t {
  sequences,
  input_weights,
  state_weights,
  biases,
  lengths,
  state,
  memory,
  peepholes,
  // Those of ONNX Runtime's DynamicQuantizeLSTM, whose weights are bytes and transposed.
  input_scales,
  input_zeros,
  state_scales,
  state_zeros,
};

class RecurrentNode {
 public:
  RecurrentNode(NodeContext& node, Cell cell)
      : node_(node),
        graph_(node.graph),
        cell_(cell),
        has_bytes_(node.target == "integer_lstm"),
        direction_(node.attributes.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == 2 ? 2 : 1),
        batch_first_(node.attributes.flag("layout")),
        computed_(node.type(sequences).dtype == DType::float64 ? DType::float64 : DType::float32) {}

  ValueIds build() {
    check_inputs();
    std::array<ValueIds, 3> parts;
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const ValueIds results = run(direction);
      for (size_t k = 0; k < parts.size(); ++k) parts[k].push_back(results[k]);
    }
    ValueIds results;
    for (ValueIds& part : parts) {
      const int64_t axis = (results.empty() ? 1 : 0) + (batch_first_ ? 1 : 0);
      for (ValueId& id : part) {
        id = graph_.add("unsqueeze", {results.empty() ? in_layout(id) : id, graph_.integers({axis})});
      }
      results.push_back(cast_to(node_, graph_.add("concat", part, {{"axis", axis}}), node_.type(sequences).dtype));
    }
    results.resize(cell_ == Cell::lstm ? 3 : 2);
    return results;
  }

 private:
  void check_inputs() const {
    const size_t most = cell_ == Cell::lstm ? peepholes + 1 : state + 1;
    expect_inputs(node_, has_bytes_ ? state_zeros + 1 : most);
    const DType dtype = node_.type(sequences).dtype;
    for (size_t index = 0; index < most; ++index) {
      if (index > state_weights && !node_.has(index)) continue;
      if (has_bytes_ && (index == input_weights || index == state_weights)) continue;
      const graph::Type type = node_.type(index);
      const size_t rank = index == lengths ? 1 : index == biases || index == peepholes ? 2 : 3;
      const bool fits = index == lengths ? is_integer(type.dtype) : is_float(dtype) && type.dtype == dtype;
      if (!fits || type.rank() != rank) {
        fail(ErrorKind::type, "expected {} with {} axes as input {}, got {}",
             index == lengths ? "integers" : "floats of one type", rank, index, type.text());
      }
    }
    if (has_bytes_) {
      check_bytes(input_weights, input_scales, input_zeros);
      check_bytes(state_weights, state_scales, state_zeros);
    }
    const graph::Expr width = node_.type(state_weights).shape[has_bytes_ ? 1 : 2];
    if (node_.attributes.has("hidden_size") &&
        provably_different(width, node_.attributes.get<int64_t>("hidden_size"))) {
      fail(ErrorKind::value, "hidden_size is {}, and the recurrent weights are {}",
           node_.attributes.get<int64_t>("hidden_size"), node_.type(state_weights).text());
    }
  }

  void check_bytes(size_t weights, size_t scales, size_t zeros) const {
    const graph::Type type = node_.type(weights);
    const auto has_directions = [&](size_t index) {
      return node_.type(index).rank() == 1 || node_.type(index).rank() == 2;
    };
    if ((type.dtype != DType::int8 && type.dtype != DType::uint8) || type.rank() != 3 || computed_ != DType::float32 ||
        node_.type(zeros).dtype != type.dtype || !has_directions(scales) || !has_directions(zeros)) {
      fail(ErrorKind::type,
           "expected bytes with 3 axes as input {}, with scales and zero points for each direction, got {}, {} and {}",
           weights, type.text(), node_.type(scales).text(), node_.type(zeros).text());
    }
  }

  /// Swaps steps and batch if the file has the batch first.
  ValueId in_layout(ValueId x) { return batch_first_ ? graph_.add("transpose", {x}, {{"perm", Dims{1, 0, 2}}}) : x; }

  /// One direction's share of an input, if it is given.
  ValueId share(Input input, int64_t direction) {
    return node_.has(input) ? cast_to(node_, share_as_given(input, direction), computed_) : graph::omitted;
  }

  ValueId share_as_given(Input input, int64_t direction) {
    const int64_t axis = batch_first_ && (input == state || input == memory) ? 1 : 0;
    if (provably_different(node_.type(input).shape[axis], directions_)) {
      fail(ErrorKind::value, "expected {} directions on axis {} of input {}, got {}", directions_, axis,
           static_cast<size_t>(input), node_.type(input).text());
    }
    const ValueId part = split(node_[input], directions_, axis)[direction];
    return graph_.add("squeeze", {part, graph_.integers({axis})});
  }

  ValueIds split(ValueId x, int64_t count, int64_t axis = 0) {
    return count == 1 ? ValueIds{x} : graph_.add(ops::make("split", {{"num_outputs", count}, {"axis", axis}}), {x});
  }

  /// The bias of the gates, and that of a GRU's last product, which a reset may multiply.
  std::pair<ValueId, ValueId> gate_biases(int64_t direction) {
    const ValueIds halves = split(share(biases, direction), 2);
    if (cell_ != Cell::gru) return {graph_.add("add", halves), graph::omitted};
    const ValueIds first = split(halves[0], 3);
    const ValueIds second = split(halves[1], 3);
    const ValueIds sums = {graph_.add("add", {first[0], second[0]}), graph_.add("add", {first[1], second[1]}),
                           first[2]};
    return {graph_.add("concat", sums, {{"axis", 0}}), second[2]};
  }

  ValueId input_products(int64_t direction) {
    ValueId x = cast_to(node_, in_layout(node_[sequences]), computed_);
    if (!has_bytes_) return graph_.add("matmul", {x, permuted(node_, share(input_weights, direction), {1, 0})});
    if (node_.has(lengths)) {
      // Steps that no sequence reaches have no part in the range by which the others are quantised.
      const ValueId longest =
          graph_.add("reduce_max", {cast_to(node_, node_[lengths], DType::int64), graph_.integers({0})});
      const ValueId is_reached = graph_.add("less", {count_up(node_, length_of(node_, x, 0), "steps"), longest});
      x = graph_.add("where", {unsqueezed(node_, is_reached, {1, 2}), x, number_like(node_, x, 0)});
    }
    return product_of_quantized(node_, quantized_now(node_, x),
                                {share_as_given(input_weights, direction), share(input_scales, direction),
                                 share_as_given(input_zeros, direction)});
  }

  /// The weights of the state, and for bytes a scale and a zero point for each of their columns.
  ValueIds state_operands(int64_t direction) {
    if (!has_bytes_) return {share(state_weights, direction)};
    const ValueId weights = share_as_given(state_weights, direction);
    const auto for_columns = [&](ValueId x) { return graph_.add("expand", {x, length_of(node_, weights, 1)}); };
    return {weights, for_columns(share(state_scales, direction)), for_columns(share_as_given(state_zeros, direction))};
  }

  ValueIds run(int64_t direction) {
    ValueId gates = input_products(direction);
    ValueId extra = share(peepholes, direction);
    if (node_.has(biases)) {
      const auto [first, last] = gate_biases(direction);
      gates = graph_.add("add", {gates, first});
      if (cell_ == Cell::gru) extra = last;
    }
    ops::Attributes attributes = node_.attributes;
    for (const char* name : {"direction", "hidden_size", "layout"}) attributes.erase(name);
    if (direction == 1) attributes.set("second", 1);
    if (direction == 1 || direction_ == 1) attributes.set("reverse", 1);
    ValueIds inputs = state_operands(direction);
    inputs.insert(inputs.begin(), gates);
    const ValueId counts = node_.has(lengths) ? cast_to(node_, node_[lengths], DType::int64) : graph::omitted;
    inputs.insert(inputs.end(), {counts, share(state, direction), share(memory, direction), extra});
    return graph_.add(ops::make(node_.target, attributes), inputs);
  }

  NodeContext& node_;
  graph::Builder& graph_;
  Cell cell_;
  bool has_bytes_;
  size_t direction_;
  int64_t directions_;
  bool batch_first_;
  DType computed_;
};

template <Cell Kind>
ValueIds recurrent(NodeContext& node) {
  return RecurrentNode(node, Kind).build();
}

}  // namespace

Translations recurrent_nodes() {
  return {
      {"GRU", "gru",
       "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset",
       recurrent<Cell::gru>},
      {"LSTM", "lstm", "activation_alpha activation_beta activations clip direction hidden_size layout input_forget",
       recurrent<Cell::lstm>},
      {"RNN", "rnn", "activation_alpha activation_beta activations clip direction hidden_size layout",
       recurrent<Cell::plain>},
      {"com.microsoft::DynamicQuantizeLSTM", "integer_lstm",
       "activation_alpha activation_beta activations clip direction hidden_size input_forget", recurrent<Cell::lstm>},
  };
}

}  // namespace serrate::onnx
