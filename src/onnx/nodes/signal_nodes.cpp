// Fourier transforms, and the windows and weights that go with them.

#include <numbers>

#include "base/fail.h"
#include "onnx/composing.h"

namespace serrate::onnx {
namespace {

ValueIds dft(NodeContext& node) {
  if (!node.has(2) || node.attributes.has("axis")) {
    node.attributes.set("axis", Dims{node.attributes.integer("axis", node.opset < 20 ? 1 : -2)});
    node.attribute_to_input("axis", 2);
  }
  return direct(node);
}

ValueIds stft(NodeContext& node) {
  expect_inputs(node, 4);
  graph::Builder& graph = node.graph;
  // Exporters leave out the axis of the parts for a real signal.
  const ValueId signal = node.type(0).rank() == 2 ? unsqueezed(node, node[0], {2}) : node[0];
  const ValueId length = node.has(3) ? node[3] : node.has(2) ? length_of(node, node[2], 0) : length_of(node, signal, 1);
  ValueId frames = graph.add("frames", {signal, node[1], length});
  if (node.has(2)) {
    frames = graph.add("mul", {frames, reshaped(node, node[2], {length_of(node, frames, 2), graph.integers({1})})});
  }
  return {graph.add("dft", {frames, graph::omitted, graph.integers({2})},
                    {{"onesided", node.attributes.integer("onesided", 1)}})};
}

/// The sum of `weights[k] * cos(k * angle)`, over one turn.
ValueIds cosine_window(NodeContext& node, std::initializer_list<double> weights) {
  expect_inputs(node, 1);
  graph::Builder& graph = node.graph;
  const ValueId places = cast_to(node, count_up(node, node[0], "size"), DType::float64);
  const ValueId size = cast_to(node, length_of(node, places, 0), DType::float64);
  const ValueId period =
      graph.add("sub", {size, number_like(node, size, node.attributes.flag("periodic", true) ? 0 : 1)});
  const ValueId turns = graph.add("div", {places, period});
  ValueId total = number_like(node, size, 0);
  double angle = 0;
  for (const double weight : weights) {
    total = graph.add("add", {total, scaled(node, graph.add("cos", {scaled(node, turns, angle)}), weight)});
    angle += 2 * std::numbers::pi;
  }
  return {cast_to(node, total, type_attribute(node, "output_datatype", DType::float32))};
}

ValueIds hann(NodeContext& node) { return cosine_window(node, {0.5, -0.5}); }
ValueIds hamming(NodeContext& node) {
  if (node.opset < 29) return cosine_window(node, {25.0 / 46, -21.0 / 46});
  return cosine_window(node, {node.attributes.number("alpha", 0.54), -node.attributes.number("beta", 0.46)});
}
ValueIds blackman(NodeContext& node) { return cosine_window(node, {0.42, -0.5, 0.08}); }

ValueIds mel_weight_matrix(NodeContext& node) {
  const ValueId weights = node.graph.add("mel_weights", node.inputs);
  return {cast_to(node, weights, type_attribute(node, "output_datatype", DType::float32))};
}

}  // namespace

Translations signal_nodes() {
  return {
      {"BlackmanWindow", "", "periodic output_datatype", blackman},
      {"DFT", "dft", "axis inverse onesided", dft, {2}},
      {"HammingWindow", "", "alpha beta periodic output_datatype", hamming},
      {"HannWindow", "", "periodic output_datatype", hann},
      {"MelWeightMatrix", "", "output_datatype", mel_weight_matrix},
      {"STFT", "", "onesided", stft},
  };
}

}  // namespace serrate::onnx
