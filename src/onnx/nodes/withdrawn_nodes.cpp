// Experimental operators that the standard withdrew in 2019. Files of that time still have them.

#include "base/fail.h"
#include "onnx/composing.h"

namespace serrate::onnx {
namespace {

/// The one input, which holds floats.
ValueId withdrawn_input(NodeContext& node) {
  node.repair("the standard has withdrawn this operator");
  expect_inputs(node, 1);
  expect_floats(node, 0);
  return node[0];
}

ValueIds old_affine(NodeContext& node) {
  const ValueId x = scaled(node, withdrawn_input(node), node.attributes.number("alpha", 1));
  return {node.graph.add("add", {x, number_like(node, x, node.attributes.number("beta", 0))})};
}

/// alpha · target(beta · x)
ValueIds old_activation(NodeContext& node) {
  const ValueId x = scaled(node, withdrawn_input(node), node.attributes.get<double>("beta"));
  return {scaled(node, node.graph.add(node.target, {x}), node.attributes.get<double>("alpha"))};
}

/// The bias has a number for each channel.
ValueIds old_scaler(NodeContext& node) {
  const ValueId x = scaled(node, withdrawn_input(node), node.attributes.number("scale", 1));
  if (!node.attributes.has("bias")) return {x};
  const ValueId bias = node.graph.constant(floats(node.attributes.get<std::vector<double>>("bias")));
  return {node.graph.add("add", {x, unsqueezed(node, cast_to(node, bias, node.type(0).dtype), {1, 2})})};
}

/// The border is left, top, right and bottom. With a `scale`, that is the height and the width to keep.
ValueIds old_crop(NodeContext& node) {
  graph::Builder& graph = node.graph;
  const ValueId x = withdrawn_input(node);
  const Dims border = node.attributes.get<Dims>("border");
  const Dims size = node.attributes.integers("scale", {});
  if (border.size() != 4 || (!size.empty() && size.size() != 2) || node.type(0).rank() != 4) {
    fail(ErrorKind::value, "expected 4 borders, a scale of 2 lengths or none, and an input with 4 axes");
  }
  const ValueId starts = graph.integers({border[1], border[0]});
  const ValueId ends =
      size.empty() ? graph.add("sub", {graph.add("shape", {x}, {{"start", 2}}), graph.integers({border[3], border[2]})})
                   : graph.add("add", {starts, graph.integers(size)});
  return {graph.add("slice", {x, starts, ends, graph.integers({2, 3})})};
}

ValueIds old_slice(NodeContext& node) {
  node.repair("the standard has withdrawn this operator");
  return direct(node);
}

}  // namespace

Translations withdrawn_nodes() {
  return {
      {"Affine", "", "alpha beta", old_affine},
      {"Crop", "", "border scale", old_crop},
      {"DynamicSlice", "slice", "", old_slice},
      {"ImageScaler", "", "bias scale", old_scaler},
      {"ParametricSoftplus", "softplus", "alpha beta", old_activation},
      {"Scale", "", "scale", old_scaler},
      {"ScaledTanh", "tanh", "alpha beta", old_activation},
  };
}

}  // namespace serrate::onnx
