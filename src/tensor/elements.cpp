#include "tensor/elements.h"

#include "base/fail.h"
#include "base/types.h"
#include "kernels/copy.h"
#include "kernels/indexing/scatter.h"
#include "tensor/layout/by_value.h"

namespace serrate::tensor {
namespace {

/// The part of a table that a formula reads, if that is just a stretch of it: `table[start + axis]`.
std::shared_ptr<const int64_t> stretch_of_table(const Formula& formula, AxisSet outer, int64_t count) {
  if (!std::has_single_bit(outer) || formula.terms().size() != 1) return nullptr;
  const Term& term = *formula.terms()[0];
  const int64_t start = term.index.constant();
  const bool plain = formula.constant() == 0 && formula.strides().empty() && term.factor == 1 &&
                     term.index == Formula::coordinate(std::countr_zero(outer)) + start;
  if (!plain || start < 0 || start + count > term.table.size) return nullptr;
  return {term.table.values, term.table.values.get() + start};
}

/// For elements that form no strided blocks. It works in small groups, to avoid a table of all their offsets.
void copy_one_by_one(const Structure& structure, const Elements& out, const Elements& in) {
  const bool is_contiguous = structure.is_numbering(out.offset);
  int64_t done = 0;
  structure.visit(structure.ids(), [&](const Positions& positions) {
    Positions::Numbers targets;
    Positions::Numbers sources;
    if (!is_contiguous) out.offset.evaluate(positions, targets);
    in.offset.evaluate(positions, sources);
    kernels::copy_points({out.data, out.dtype, positions.count,
                          is_contiguous ? kernels::PerBlock{done, nullptr, 1} : kernels::listed(targets.data())},
                         {in.data, in.dtype, positions.count, kernels::listed(sources.data())});
    done += positions.count;
    return true;
  });
}

}  // namespace

Tensor view_of(const Tensor& x, Layout layout) {
  return Access::make(Access::data(x), x.dtype(), std::move(layout), Access::is_writable(x));
}

Tensor allocate_tensor(DType dtype, Layout layout) {
  Bytes data = allocate(checked_multiply(layout.structure.count(layout.structure.ids()), itemsize(dtype)));
  return Access::make(std::move(data), dtype, std::move(layout));
}

Elements elements_of(const Tensor& x) { return {Access::data(x).get(), x.dtype(), layout_of(x).offset}; }

std::vector<int64_t> read_integers(const Tensor& x, std::string_view what) {
  if (!is_integer(x.dtype()) && x.numel() > 0) {
    fail(ErrorKind::type, "expected integer {}, got {}", what, name(x.dtype()));
  }
  const Tensor converted = x.dtype() == DType::int64 && x.is_contiguous() ? x : x.astype(DType::int64);
  const std::span<const int64_t> values = converted.values<int64_t>();
  std::vector<int64_t> result(values.begin(), values.end());
  if (x.dtype() == DType::uint64) {
    std::replace_if(
        result.begin(), result.end(), [](int64_t wrapped) { return wrapped < 0; }, INT64_MAX);
  }
  return result;
}

AxisSet outer_axes(const Structure& structure, std::initializer_list<const Formula*> offsets) {
  AxisSet outer = structure.parents(structure.ids());
  for (const Formula* offset : offsets) outer |= offset->table_axes();
  return structure.closure(outer);
}

std::vector<int> block_axes(const Structure& structure, AxisSet outer) {
  std::vector<int> numbers = structure.numbers(~outer);
  std::erase_if(numbers, [&](int number) { return structure[number].length == 1; });
  return numbers;
}

kernels::Blocks blocks_of(const Structure& structure, AxisSet outer, const Elements& elements) {
  kernels::Blocks blocks{.data = elements.data, .dtype = elements.dtype, .count = structure.count(outer)};
  const auto per_block = [&](const Formula& formula) -> kernels::PerBlock {
    if (formula.is_constant()) return {.constant = formula.constant()};
    if (auto stretch = stretch_of_table(formula, outer, blocks.count)) return {.values = std::move(stretch)};
    return {.values = Table(structure.tabulate(outer, formula)).values};
  };
  const Formula start = elements.offset.at_origin_of(~outer);
  const bool is_even = std::has_single_bit(outer) && start.is_linear();
  blocks.offset = is_even
                      ? kernels::PerBlock{start.constant(), nullptr, start.stride(std::countr_zero(outer)).constant()}
                      : per_block(start);
  for (const int number : block_axes(structure, outer)) {
    const Axis& axis = structure[number];
    blocks.axes.push_back({per_block(axis.length), per_block(elements.offset.stride(axis.id))});
  }
  return blocks;
}

std::pair<int64_t, int64_t> block_extent(const kernels::Blocks& blocks, int64_t block) {
  int64_t lowest = blocks.offset[block];
  int64_t highest = lowest;
  for (const kernels::Blocks::Axis& axis : blocks.axes) {
    (axis.stride[block] < 0 ? lowest : highest) += axis.stride[block] * (axis.length[block] - 1);
  }
  return {lowest, highest};
}

Strided strided_block(const Structure& structure, Dims shape, const Elements& elements) {
  Strided block{elements.data, elements.dtype, std::move(shape), Dims(structure.rank())};
  const Dims& strides = elements.offset.strides();
  for (int number = 0; number < structure.rank(); ++number) {
    if (structure[number].id < std::ssize(strides)) block.strides[number] = strides[structure[number].id];
  }
  if (element_count(block.shape) > 0) block.data += elements.offset.constant() * itemsize(elements.dtype);
  return block;
}

void copy_elements(const Structure& structure, const Elements& out, const Elements& in) {
  const AxisSet outer = outer_axes(structure, {&out.offset, &in.offset});
  if (outer != 0) {
    if (out.dtype == in.dtype && block_axes(structure, outer).empty()) return copy_one_by_one(structure, out, in);
    return kernels::copy(blocks_of(structure, outer, out), blocks_of(structure, outer, in));
  }
  const Dims shape = rectangular_shape(structure, "copy");
  kernels::copy(strided_block(structure, shape, out), strided_block(structure, shape, in));
}

void fill_contiguous(const Tensor& x, const void* value, DType dtype) {
  uint64_t converted = 0;
  const Strided one = contiguous(&converted, x.dtype(), {});
  kernels::copy(one, contiguous(value, dtype, {}));
  kernels::copy(contiguous(Access::data(x).get(), x.dtype(), Dims{x.numel()}), one);
}

std::optional<std::byte*> contiguous_start(const Tensor& x) {
  const auto& [structure, offset, metadata] = layout_of(x);
  if (structure.is_numbering(offset) || x.numel() == 0) return Access::data(x).get();
  const std::optional<int64_t> start = constant_value(structure, offset - structure.numbering(structure.ids()));
  if (!start) return std::nullopt;
  return Access::data(x).get() + *start * itemsize(x.dtype());
}

std::optional<Strided> as_strided(const Tensor& x, std::string_view action) {
  const Layout& layout = layout_of(x);
  Dims shape = rectangular_shape(layout.structure, action);
  std::optional<Formula> offset = linear_form(layout.structure, shape, layout.offset);
  if (!offset) return std::nullopt;
  return strided_block(layout.structure, std::move(shape), {Access::data(x).get(), x.dtype(), std::move(*offset)});
}

}  // namespace serrate::tensor
