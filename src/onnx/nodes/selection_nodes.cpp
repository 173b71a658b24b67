// Operators that pick elements by their values.

#include "base/fail.h"
#include "onnx/composing.h"

namespace serrate::onnx {
namespace {

ValueIds top_k(Site& site) {
  if (site.attributes.has("k")) site.attributes.set("k", Dims{site.attributes.get<int64_t>("k")});
  site.attribute_to_input("k", 1);
  site.attributes.erase("sorted");
  return direct(site);
}

/// Without an axis, the operator works on all elements in a row.
void flatten_without_axis(Site& site) {
  if (site.attributes.has("axis")) return;
  const ValueId row = flattened(site, site[0]);
  site.inputs[0] = row;
  site.attributes.set("axis", 0);
}

ValueIds unique(Site& site) {
  flatten_without_axis(site);
  return direct(site);
}

ValueIds compress(Site& site) {
  expect_inputs(site, 2);
  if (site.type(1).dtype != DType::boolean || site.type(1).rank() != 1) {
    fail(ErrorKind::type, "expected a vector of bools as the condition, got {}", site.type(1).text());
  }
  flatten_without_axis(site);
  const ValueId positions = flattened(site, site.graph.add("nonzero", {site[1]}));
  return {site.graph.add("gather", {site[0], positions}, site.attributes)};
}

}  // namespace

Translations selection_nodes() {
  return {
      {"Compress", "", "axis", compress},
      {"NonMaxSuppression", "non_max_suppression", "center_point_box", direct, {2}},
      {"NonZero", "nonzero"},
      {"TopK", "topk", "axis k largest sorted", top_k, {1}},
      {"Unique", "unique", "axis sorted", unique},
  };
}

}  // namespace serrate::onnx
