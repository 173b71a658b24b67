// The matrix product of tensors, any of whose axes may be ragged.

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/types.h"
#include "kernels/products/matmul.h"
#include "serrate/math.h"
#include "tensor/elements.h"
#include "tensor/layout/broadcasting.h"
#include "tensor/layout/by_value.h"
#include "tensor/promotion.h"

namespace serrate {
namespace {

using tensor::AxisSet;
using tensor::Formula;
using tensor::Layout;
using tensor::layout_of;
using tensor::only;

/// The operand as contiguous matrices of that type, whose lengths depend only on the axes before them.
Tensor as_matrices(const Tensor& x, DType dtype) {
  const Layout& layout = layout_of(x);
  const Tensor tight = tensor::view_of(x, {tighten(layout.structure), layout.offset, layout.metadata});
  const tensor::Structure& structure = layout_of(tight).structure;
  const int last = x.ndim() - 1;
  if (tensor::contains(structure[last].length.axes(), structure[last - 1].id)) {
    fail(ErrorKind::value, "cannot multiply matrices of shape {}: the length of axis {} varies along axis {}",
         layout.structure.text(), last, last - 1);
  }
  const std::optional<std::byte*> start = x.dtype() == dtype ? tensor::contiguous_start(x) : std::nullopt;
  if (!start) return tight.astype(dtype);
  return tensor::Access::make(Bytes(tensor::Access::data(x), *start), dtype,
                              contiguous_layout(structure, layout.metadata));
}

/// Lets `broadcast` work out the result: with the summed axis at length 1, (n, 1) and (1, m) give (n, m). The first
/// layout's offset is the start of each matrix. The second's is the summed length, so that this is broadcast as well.
std::array<Layout, 2> outline(const Tensor& x, int summed) {
  const Layout& layout = layout_of(x);
  const tensor::Axis& axis = layout.structure[summed];
  Layout starts = reduced(layout, only(axis.id), true);
  starts.offset =
      layout.offset.at_origin_of(only(layout.structure[x.ndim() - 1].id) | only(layout.structure[x.ndim() - 2].id));
  Layout depths{starts.structure, axis.length, {}};
  return {std::move(starts), std::move(depths)};
}

Tensor multiply_matrices(const Tensor& a, const Tensor& b) {
  const std::array<Layout, 2> left = outline(a, a.ndim() - 1);
  const std::array<Layout, 2> right = outline(b, b.ndim() - 2);
  tensor::Broadcast joined = tensor::broadcast(std::array{&left[0], &right[0], &left[1], &right[1]});
  const tensor::Structure& structure = joined.layout.structure;
  const tensor::Axis& rows = structure[structure.rank() - 2];
  const tensor::Axis& columns = structure[structure.rank() - 1];
  const AxisSet inner = only(rows.id) | only(columns.id);
  const auto each = [&](const Formula& formula) {
    return structure.tabulate(structure.ids() & ~inner, formula.at_origin_of(inner));
  };

  kernels::Products products{.out_offsets = each(joined.layout.offset),
                             .a_offsets = each(joined.offsets[0]),
                             .b_offsets = each(joined.offsets[1]),
                             .rows = each(rows.length),
                             .depths = each(joined.offsets[2]),
                             .columns = each(columns.length)};
  const std::vector<int64_t> other_depths = each(joined.offsets[3]);
  const auto [one, other] = std::mismatch(products.depths.begin(), products.depths.end(), other_depths.begin());
  if (one != products.depths.end()) {
    fail(ErrorKind::value, "cannot multiply shape {} by {}: the summed axes have the lengths {} and {}{}",
         layout_of(a).structure.text(), layout_of(b).structure.text(), *one, *other,
         other_depths.size() > 1 ? fmt::format(" in matrix {}", other - other_depths.begin()) : "");
  }
  Tensor out = allocate_tensor(a.dtype(), std::move(joined.layout));
  kernels::matmul(a.dtype(), tensor::Access::data(out).get(), tensor::Access::data(a).get(),
                  tensor::Access::data(b).get(), products);
  return out;
}

/// The vector without the keys that name the rows of the other operand. Scoring many samples against one query gives a
/// number for each sample, which is that sample's however the query is called.
Tensor as_query(const Tensor& vector, const Tensor& other, int summed) {
  const Layout& rows = layout_of(other);
  if (other.ndim() == 1 || layout_of(vector).metadata.empty()) return vector;
  Layout query = layout_of(vector);
  for (const tensor::Entry& entry : rows.metadata.visible_entries(rows.structure)) {
    const AxisSet axes = entry.placement.axes;
    if (axes != 0 && !tensor::contains(axes, rows.structure[summed].id))
      query.metadata.erase(query.structure, entry.key);
  }
  return tensor::view_of(vector, std::move(query));
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  if (a.ndim() == 0 || b.ndim() == 0) fail(ErrorKind::value, "matmul needs operands with at least one axis");
  const DType dtype = tensor::promote(a.dtype(), b.dtype());
  const DType computed = dtype == DType::boolean ? DType::int64 : is_half(dtype) ? DType::float32 : dtype;
  const Tensor left = a.ndim() == 1 ? expand_dims(as_query(a, b, b.ndim() - 2), {0}) : a;
  const Tensor right = b.ndim() == 1 ? expand_dims(as_query(b, a, a.ndim() - 1), {1}) : b;
  Tensor product = multiply_matrices(as_matrices(left, computed), as_matrices(right, computed));
  if (a.ndim() == 1) product = product.squeeze(-2);
  if (b.ndim() == 1) product = product.squeeze(-1);
  return computed == dtype ? product : product.astype(dtype);
}

}  // namespace serrate
