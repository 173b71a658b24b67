// PyTorch's factorisations of matrices.

#include "base/fail.h"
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

ValueId swap_last_axes(const Arguments& call, ValueId x) {
  Dims order = axes_from(0, call.graph[x].rank());
  if (order.size() < 2) fail(ErrorKind::value, "expected matrices, got {}", call.graph[x].text());
  std::swap(order.back(), order[order.size() - 2]);
  return call.graph.add("transpose", {x}, {{"perm", order}});
}

/// X A = B is the same system with all three transposed.
ValueIds triangular_solution(const Arguments& call) {
  const bool is_left = call.flag("left", true);
  const auto oriented = [&](ValueId x) { return is_left ? x : swap_last_axes(call, x); };
  const ops::Attributes settings = {{"upper", call.flag("upper") == is_left},
                                    {"unit_diagonal", call.flag("unitriangular")}};
  return {oriented(call.graph.add("solve_triangular", {oriented(call["self"]), oriented(call["B"])}, settings))};
}

/// Gives V itself, and complete factors of zeros where none are asked for.
ValueIds svd(const Arguments& call) {
  const bool computes = call.flag("compute_uv", true);
  ValueIds factors = factorise(call, "svd", !computes || !call.flag("some", true));
  factors[2] = swap_last_axes(call, factors[2]);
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
      {"linalg_solve_triangular", "self B upper left unitriangular", triangular_solution},
      {"linalg_svd", "self full_matrices compute_uv", linalg_svd},
      {"linalg_svdvals", "self driver", singular_values},
      {"qr", "self some", qr},
      {"svd", "self some compute_uv", svd},
  };
}

}  // namespace serrate::onnx
