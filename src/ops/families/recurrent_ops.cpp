// One direction of a recurrent layer.

#include <algorithm>
#include <array>
#include <cctype>

#include "base/fail.h"
#include "kernels/sequences/recurrent.h"
#include "ops/chunk.h"
#include "ops/layer.h"

namespace serrate::ops {
namespace {

using kernels::Cell;
using kernels::GateFunction;
using Kind = GateFunction::Kind;

struct NamedFunction {
  std::string_view name;
  /// With the defaults of the numbers that it takes, which are alpha and then beta.
  GateFunction function;
  int numbers = 0;
};

const NamedFunction& find_function(const std::string& name) {
  static constexpr std::array<NamedFunction, 11> functions = {{
      {"sigmoid", {Kind::sigmoid}},
      {"tanh", {Kind::tanh}},
      {"relu", {Kind::relu}},
      {"softsign", {Kind::softsign}},
      {"softplus", {Kind::softplus}},
      {"leakyrelu", {Kind::leaky_relu, 0.01}, 1},
      {"thresholdedrelu", {Kind::thresholded_relu, 1}, 1},
      {"elu", {Kind::elu, 1}, 1},
      {"affine", {Kind::affine, 1, 0}, 2},
      {"scaledtanh", {Kind::scaled_tanh, 1, 1}, 2},
      {"hardsigmoid", {Kind::hard_sigmoid, 0.2, 0.5}, 2},
  }};
  const auto matches = [](unsigned char given, char wanted) { return std::tolower(given) == wanted; };
  for (const NamedFunction& known : functions) {
    if (std::equal(name.begin(), name.end(), known.name.begin(), known.name.end(), matches)) return known;
  }
  fail(ErrorKind::value, "activation \"{}\" is not supported", name);
}

/// The lists name the functions of both directions, and each function takes the next numbers that it has a use for.
std::vector<GateFunction> gate_functions(Cell cell, const Attributes& attributes) {
  std::vector<GateFunction> functions = {{Kind::sigmoid}, {Kind::tanh}, {Kind::tanh}};
  if (cell == Cell::plain) functions = {{Kind::tanh}};
  if (cell == Cell::gru) functions.pop_back();
  if (!attributes.has("activations")) return functions;
  const auto& names = attributes.get<std::vector<std::string>>("activations");
  const size_t first = attributes.flag("second") ? functions.size() : 0;
  const size_t end = first + functions.size();
  if (names.size() < end) fail(ErrorKind::value, "expected {} activations, got {}", end, names.size());
  std::array<size_t, 2> taken{};
  const auto take = [&](size_t which, double& number) {
    const auto* list = attributes.find<std::vector<double>>(which == 0 ? "activation_alpha" : "activation_beta");
    if (list != nullptr && taken[which] < list->size()) number = (*list)[taken[which]++];
  };
  for (size_t index = 0; index < end; ++index) {
    NamedFunction named = find_function(names[index]);
    if (named.numbers > 0) take(0, named.function.alpha);
    if (named.numbers > 1) take(1, named.function.beta);
    if (index >= first) functions[index - first] = named.function;
  }
  return functions;
}

/// Inputs: the gates' sums over the layer's input, the weights of the state, and optionally the rest of
/// `kernels::RecurrentInputs`. Results: all states, the last one, and the last memory.
///
/// Weights in bytes are transposed. A scale for each of their columns follows them, then their zero points, and then
/// the rest.
class Recurrent : public Operator, public PreparesWeights<kernels::StateWeights> {
 public:
  Recurrent(Cell cell, bool has_bytes, const Attributes& attributes)
      : has_bytes_(has_bytes),
        rest_(has_bytes ? 4 : 2),
        recurrence_{.cell = cell,
                    .functions = gate_functions(cell, attributes),
                    .reverse = attributes.flag("reverse"),
                    .couples_gates = attributes.flag("input_forget"),
                    .resets_last = attributes.flag("linear_before_reset")} {
    if (!attributes.has("clip")) return;
    recurrence_.clip = attributes.get<double>("clip");
    if (!(*recurrence_.clip > 0)) fail(ErrorKind::value, "expected a positive clip, got {}", *recurrence_.clip);
  }

  Types infer(const Inference& in) const override {
    in.expect_rank(0, 3, 3);
    in.expect_rank(1, 2, 2);
    const Lengths& gates = in[0].shape;
    const Expr& width = in[1].shape[has_bytes_ ? 0 : 1];
    const Expr sums = width * kernels::gate_count(recurrence_.cell);
    in.same(in[1].shape[has_bytes_ ? 1 : 0], sums, "the rows of the recurrent weights and the size of all gates");
    in.same(gates[2], sums, "the rows of the input weights and the size of all gates");
    const auto expect = [&](size_t index, const Lengths& shape, std::string_view what) {
      if (!in.has(index)) return;
      in.expect_rank(index, shape.size(), shape.size());
      for (size_t axis = 0; axis < shape.size(); ++axis) in.same(in[index].shape[axis], shape[axis], what);
    };
    for (size_t index = 2; index < rest_; ++index) expect(index, {sums}, "the numbers of scales or zeros and of gates");
    expect(rest_, {gates[1]}, "the number of sequence lengths and the batch size");
    expect(rest_ + 1, {gates[1], width}, "the lengths of the initial state and of the state");
    expect(rest_ + 2, {gates[1], width}, "the lengths of the initial cell and of the state");
    expect(rest_ + 3, {width * (recurrence_.cell == Cell::lstm ? 3 : 1)},
           "the number of peepholes or biases and of gates");
    const Type last{in[0].dtype, {gates[1], width}};
    return {{in[0].dtype, {gates[0], gates[1], width}}, last, last};
  }

  /// States that are quantised together are those of one sample.
  bool takes_offsets() const override { return !has_bytes_; }

  void evaluate(const Call& call) const override {
    if (!varies(call, 1)) return evaluate_with(prepare(call), call);
    for_each_sample(call, [&](const Call& own) { evaluate(own); });
  }
  kernels::StateWeights prepare(const Call& call) const override {
    if (has_bytes_) return {call[1], call[weight_zeros_input]};
    return {recurrence_.cell, call[1]};
  }
  void evaluate_with(const kernels::StateWeights& weights, const Call& call) const override {
    if (varies(call, rest_ + 3)) return for_each_sample(call, [&](const Call& own) { evaluate_with(weights, own); });
    std::vector<kernels::RecurrentBatch> batches(sample_count(call));
    for (size_t sample = 0; sample < batches.size(); ++sample) {
      const auto input = [&](size_t index) {
        return call.has(index) ? block_of_sample(call, index, sample) : Strided();
      };
      const auto output = [&](size_t index) { return block_of_sample(call, call.inputs.size() + index, sample); };
      batches[sample] = {output(0),
                         output(1),
                         output(2),
                         {input(0), input(rest_), input(rest_ + 1), input(rest_ + 2), input(rest_ + 3),
                          has_bytes_ ? call[2] : Strided()}};
    }
    kernels::recur(batches, weights, recurrence_);
  }

  double cost(const Inference& in, const Types& out) const override { return quadratic_cost(in, out); }

 private:
  static bool varies(const Call& call, size_t input) {
    return call.has(input) && !call.samples.empty() && !call.samples[input].offsets.empty();
  }

  bool has_bytes_;
  /// The first of the optional inputs.
  size_t rest_;
  kernels::Recurrence recurrence_;
};

}  // namespace

Family recurrent_operators() {
  return {
      {"rnn", 2, 4, create<Recurrent, Cell::plain, false>},
      {"gru", 2, 6, create<Recurrent, Cell::gru, false>},
      {"lstm", 2, 6, create<Recurrent, Cell::lstm, false>},
      {"integer_lstm", 4, 8, create<Recurrent, Cell::lstm, true>},
  };
}

}  // namespace serrate::ops
