#include "maths/operands.h"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "base/fail.h"
#include "base/types.h"
#include "kernels/convert.h"
#include "tensor/elements.h"
#include "tensor/layout/broadcasting.h"
#include "tensor/layout/by_value.h"
#include "tensor/plain.h"
#include "tensor/promotion.h"

namespace serrate::maths {
namespace {

using kernels::most_operands;
using tensor::Elements;
using tensor::Layout;
using tensor::layout_of;
using tensor::Plain;

int kind_of(DType dtype) { return dtype == DType::boolean ? 0 : is_integer(dtype) ? 1 : 2; }

/// Writes a plain number as an element of that type.
void write_number(std::byte* out, DType dtype, const Operand& x) {
  const auto* whole = x.get<int64_t>();
  const auto* large = x.get<uint64_t>();
  if (!holds(dtype, x)) {
    const std::string number = whole != nullptr ? std::to_string(*whole) : std::to_string(*large);
    throw NumberOutOfRange(ErrorKind::value, fmt::format("the integer {} is out of range for {}", number, name(dtype)));
  }
  const auto write = [&]<class T>(const T* number) {
    if (number != nullptr)
      kernels::converter(dtype, dtype_of<T>())(out, 1, reinterpret_cast<const std::byte*>(number), 1, 1);
  };
  write(whole);
  write(large);
  write(x.get<bool>());
  write(x.get<double>());
}

/// The tensor whose layout the result can share, if all tensors are contiguous alike and at most it has metadata.
const Tensor* shared_layout(std::span<const Operand* const> operands) {
  const Tensor* model = nullptr;
  for (const Operand* operand : operands) {
    const Tensor* x = operand->get<Tensor>();
    if (x == nullptr || (model != nullptr && &layout_of(*x) == &layout_of(*model))) continue;
    const Layout& layout = layout_of(*x);
    if (!layout.structure.is_numbering(layout.offset)) return nullptr;
    if (model == nullptr) {
      model = x;
    } else if (!layout.metadata.empty() || layout.structure != layout_of(*model).structure) {
      return nullptr;
    }
  }
  return model;
}

/// There are at least two operands, the result among them.
template <class Block, class Make>
void run_on(const kernels::Elementwise& function, size_t count, const Make& make) {
  const Block out = make(0);
  const Block first = make(1);
  if (count == 2) return function(std::array{&out, &first});
  const Block second = make(2);
  if (count == 3) return function(std::array{&out, &first, &second});
  const Block third = make(3);
  function(std::array{&out, &first, &second, &third});
}

/// Nothing unless all tensors are plain, and broadcast. `numbers` has the others, each at its place after the result's.
std::optional<Tensor> apply_to_plain(const kernels::Elementwise& function, DType dtype,
                                     std::span<const Operand* const> operands, std::span<std::byte* const> numbers,
                                     DType number_type) {
  std::array<std::optional<Plain>, most_operands> all;
  size_t model = 1;
  for (size_t k = 1; k <= operands.size(); ++k) {
    const Tensor* x = operands[k - 1]->get<Tensor>();
    all[k] = x != nullptr ? Plain::of(*x) : Plain(numbers[k], number_type);
    if (!all[k]) return std::nullopt;
    if (all[k]->rank() > all[model]->rank()) model = k;
  }
  all[0] = all[model];
  for (size_t k = 1; k <= operands.size(); ++k) {
    if (!all[0]->stretch_to(*all[k])) return std::nullopt;
  }
  Tensor result = all[0]->allocate(dtype);
  run_on<Strided>(function, operands.size() + 1, [&](size_t k) { return all[k]->strided(); });
  return result;
}

/// `all[0]` is the result, which is contiguous.
void run(const kernels::Elementwise& function, const tensor::Structure& structure, std::span<const Elements> all) {
  const auto is_flat = [&](const Elements& x) {
    return x.offset.is_constant() || (x.offset - all[0].offset).is_constant();
  };
  if (std::all_of(all.begin(), all.end(), is_flat)) {
    const int64_t count = structure.count(structure.ids());
    if (count == 0) return;
    return run_on<Strided>(function, all.size(), [&](size_t k) -> Strided {
      const bool moves = !all[k].offset.is_constant();
      const int64_t start = all[k].offset.constant() - (moves ? all[0].offset.constant() : 0);
      return {all[k].data + start * itemsize(all[k].dtype), all[k].dtype, {count}, {moves ? 1 : 0}};
    });
  }
  tensor::AxisSet outer = 0;
  for (const Elements& x : all) outer |= outer_axes(structure, {&x.offset});
  if (outer != 0)
    return run_on<kernels::Blocks>(function, all.size(), [&](size_t k) { return blocks_of(structure, outer, all[k]); });
  const Dims shape = rectangular_shape(structure, "compute");
  run_on<Strided>(function, all.size(), [&](size_t k) { return strided_block(structure, shape, all[k]); });
}

}  // namespace

DType own_type(const Operand& x) {
  if (const Tensor* tensor = x.get<Tensor>()) return tensor->dtype();
  if (x.get<bool>() != nullptr) return DType::boolean;
  if (x.get<uint64_t>() != nullptr) return DType::uint64;
  return x.get<int64_t>() != nullptr ? DType::int64 : DType::float64;
}

DType common_type(const Operand& a, const Operand& b) {
  const bool a_is_number = a.get<Tensor>() == nullptr;
  const bool b_is_number = b.get<Tensor>() == nullptr;
  if (!a_is_number && !b_is_number) return tensor::promote(own_type(a), own_type(b));
  const DType strong = own_type(a_is_number ? b : a);
  const int kind = std::max(kind_of(own_type(a)), kind_of(own_type(b)));
  if (a_is_number != b_is_number && kind == kind_of(strong)) return strong;
  return std::array{DType::boolean, DType::int64, DType::float64}[kind];
}

bool holds(DType dtype, const Operand& x) {
  return dispatch(dtype, [&]<class T>() {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      if (const auto* whole = x.get<int64_t>()) return std::in_range<T>(*whole);
      if (const auto* large = x.get<uint64_t>()) return std::in_range<T>(*large);
    }
    return true;
  });
}

Tensor as_tensor(const Operand& x, DType number_type) {
  if (const Tensor* tensor = x.get<Tensor>()) return *tensor;
  Tensor number = tensor::allocate_tensor(number_type, {});
  write_number(tensor::Access::data(number).get(), number_type, x);
  return number;
}

Tensor apply(const kernels::Elementwise& function, DType result, std::span<const Operand* const> operands,
             DType number_type) {
  std::array<uint64_t, most_operands> numbers{};
  std::array<std::byte*, most_operands> data{};
  std::array<DType, most_operands> types{result};
  for (size_t k = 1; k <= operands.size(); ++k) {
    const Tensor* x = operands[k - 1]->get<Tensor>();
    data[k] = x != nullptr ? tensor::Access::data(*x).get() : reinterpret_cast<std::byte*>(&numbers[k]);
    types[k] = x != nullptr ? x->dtype() : number_type;
    if (x == nullptr) write_number(data[k], number_type, *operands[k - 1]);
  }

  // Most calls need no new layout, and for a small tensor building one would take longer than the arithmetic.
  if (const Tensor* model = shared_layout(operands)) {
    const int64_t count = model->numel();
    Tensor out = tensor::Access::with_data(*model, allocate(checked_multiply(count, itemsize(result))), result);
    data[0] = tensor::Access::data(out).get();
    run_on<Strided>(function, operands.size() + 1, [&](size_t k) -> Strided {
      return {data[k], types[k], {count}, {k == 0 || operands[k - 1]->get<Tensor>() != nullptr ? 1 : 0}};
    });
    return out;
  }

  if (std::optional<Tensor> out = apply_to_plain(function, result, operands, data, number_type)) return std::move(*out);

  static const Layout scalar;
  std::array<const Layout*, most_operands> layouts{};
  for (size_t k = 0; k < operands.size(); ++k) {
    const Tensor* x = operands[k]->get<Tensor>();
    layouts[k] = x != nullptr ? &layout_of(*x) : &scalar;
  }
  tensor::Broadcast joined = tensor::broadcast(std::span(layouts).first(operands.size()));
  Tensor out = allocate_tensor(result, std::move(joined.layout));
  std::array<Elements, most_operands> all{tensor::elements_of(out)};
  for (size_t k = 1; k <= operands.size(); ++k) all[k] = {data[k], types[k], std::move(joined.offsets[k - 1])};
  run(function, layout_of(out).structure, std::span(all).first(operands.size() + 1));
  return out;
}

bool apply_in_place(kernels::Binary function, const Tensor& target, const Operand& other) {
  const DType dtype = target.dtype();
  const bool can_fail = dtype == DType::boolean || (function == kernels::Binary::divide && !is_float(dtype));
  if (can_fail || common_type(target, other) != dtype) return false;
  uint64_t number = 0;
  const Tensor* x = other.get<Tensor>();
  const std::optional<Plain> out = Plain::of(target);
  const std::optional<Plain> in = x != nullptr ? Plain::of(*x) : Plain(reinterpret_cast<std::byte*>(&number), dtype);
  if (!out || !in || !out->is_contiguous() || !in->is_contiguous() || in->rank() > out->rank()) return false;
  Plain stretched = *out;
  if (!stretched.stretch_to(*in) || stretched.count() != out->count()) return false;
  const std::less before;
  if (before(in->data(), out->data() + out->count() * itemsize(dtype)) &&
      before(out->data(), in->data() + in->count() * itemsize(x != nullptr ? x->dtype() : dtype))) {
    return false;
  }
  tensor::check_writable(target);
  if (x == nullptr) write_number(in->data(), dtype, other);
  const Strided block = out->strided();
  const Strided operand = in->strided();
  kernels::Elementwise(function, dtype)(std::array{&block, &block, &operand});
  return true;
}

}  // namespace serrate::maths
