// Fourier transforms, and the windows and weights that go with them.

#include <numbers>

#include "base/fail.h"
#include "onnx/composing.h"

namespace serrate::onnx {
namespace {

ValueIds dft(Site& site) {
  if (!site.has(2) || site.attributes.has("axis")) {
    site.attributes.set("axis", Dims{site.attributes.integer("axis", site.opset < 20 ? 1 : -2)});
    site.attribute_to_input("axis", 2);
  }
  return direct(site);
}

ValueIds stft(Site& site) {
  expect_inputs(site, 4);
  graph::Builder& graph = site.graph;
  // Exporters leave out the axis of the parts for a real signal.
  const ValueId signal = site.type(0).rank() == 2 ? unsqueezed(site, site[0], {2}) : site[0];
  const ValueId length = site.has(3) ? site[3] : site.has(2) ? length_of(site, site[2], 0) : length_of(site, signal, 1);
  ValueId frames = graph.add("frames", {signal, site[1], length});
  if (site.has(2)) {
    frames = graph.add("mul", {frames, reshaped(site, site[2], {length_of(site, frames, 2), graph.integers({1})})});
  }
  return {graph.add("dft", {frames, graph::omitted, graph.integers({2})},
                    {{"onesided", site.attributes.integer("onesided", 1)}})};
}

/// The sum of `weights[k] * cos(k * angle)`, over one turn.
ValueIds cosine_window(Site& site, std::initializer_list<double> weights) {
  expect_inputs(site, 1);
  graph::Builder& graph = site.graph;
  const ValueId places = cast_to(site, count_up(site, site[0], "size"), DType::float64);
  const ValueId size = cast_to(site, length_of(site, places, 0), DType::float64);
  const ValueId period =
      graph.add("sub", {size, number_like(site, size, site.attributes.flag("periodic", true) ? 0 : 1)});
  const ValueId turns = graph.add("div", {places, period});
  ValueId total = number_like(site, size, 0);
  double angle = 0;
  for (const double weight : weights) {
    total = graph.add("add", {total, scaled(site, graph.add("cos", {scaled(site, turns, angle)}), weight)});
    angle += 2 * std::numbers::pi;
  }
  return {cast_to(site, total, type_attribute(site, "output_datatype", DType::float32))};
}

ValueIds hann(Site& site) { return cosine_window(site, {0.5, -0.5}); }
ValueIds hamming(Site& site) {
  if (site.opset < 29) return cosine_window(site, {25.0 / 46, -21.0 / 46});
  return cosine_window(site, {site.attributes.number("alpha", 0.54), -site.attributes.number("beta", 0.46)});
}
ValueIds blackman(Site& site) { return cosine_window(site, {0.42, -0.5, 0.08}); }

ValueIds mel_weight_matrix(Site& site) {
  const ValueId weights = site.graph.add("mel_weights", site.inputs);
  return {cast_to(site, weights, type_attribute(site, "output_datatype", DType::float32))};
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
