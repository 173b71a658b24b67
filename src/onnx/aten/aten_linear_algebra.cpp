// PyTorch's factorisations of matrices.

#include "onnx/aten/aten.h"

namespace serrate::onnx {
namespace {

/// What PyTorch gives for a factor that was not asked for.
ValueId nothing_like(const Arguments& call) {
  return call.graph.constant(Constant::empty(call.type("self").dtype, {0}));
}

ValueIds determinant(const Arguments& call) { return {call.graph.add("det", {call["self"]})}; }

ValueIds inverse(const Arguments& call) { return {call.graph.add("inverse", {call["self"]})}; }

ValueIds factorise(const Arguments& call, std::string_view method, bool complete) {
  return call.graph.add(ops::make(method, {{"complete", int64_t{complete}}}), {call["self"]});
}

ValueIds qr(const Arguments& call) { return factorise(call, "qr", !call.flag("some", true)); }

ValueIds linalg_qr(const Arguments& call) {
  const size_t mode = call.choice("mode", {"reduced", "complete", "r"});
  const ValueIds factors = factorise(call, "qr", mode == 1);
  return {mode == 2 ? nothing_like(call) : factors[0], factors[1]};
}

/// Gives V itself, and complete factors of zeros where none are asked for.
ValueIds svd(const Arguments& call) {
  const bool computes = call.flag("compute_uv", true);
  ValueIds factors = factorise(call, "svd", !computes || !call.flag("some", true));
  Dims order = axes_from(0, call.type("self").rank());
  std::swap(order.back(), order[order.size() - 2]);
  factors[2] = call.graph.add("transpose", {factors[2]}, {{"perm", order}});
  if (computes) return factors;
  for (const size_t k : {0, 2}) {
    factors[k] = zeros(call.node, call.type("self").dtype, {call.graph.add("shape", {factors[k]})});
  }
  return factors;
}

/// Where PyTorch 1.8 has `compute_uv`, later versions name a method for CUDA.
ValueIds linalg_svd(const Arguments& call) {
  const bool computes = call.is_text("compute_uv") || call.flag("compute_uv", true);
  const ValueIds factors = factorise(call, "svd", computes && call.flag("full_matrices", true));
  return computes ? factors : ValueIds{nothing_like(call), factors[1], nothing_like(call)};
}

ValueIds singular_values(const Arguments& call) { return {factorise(call, "svd", false)[1]}; }

}  // namespace

AtenFunctions aten_linear_algebra() {
  return {
      {"det", "self", determinant},
      {"inverse", "self", inverse},
      {"linalg_det", "self", determinant},
      {"linalg_inv", "self", inverse},
      {"linalg_qr", "self mode", linalg_qr},
      {"linalg_svd", "self full_matrices compute_uv", linalg_svd},
      {"linalg_svdvals", "self driver", singular_values},
      {"qr", "self some", qr},
      {"svd", "self some compute_uv", svd},
  };
}

}  // namespace serrate::onnx
