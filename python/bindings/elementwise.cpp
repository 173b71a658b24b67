// The elementwise functions, and Python's operators on a tensor.

#include <fmt/core.h>

#include "base/fail.h"
#include "maths/operands.h"
#include "operands.h"

namespace serrate::python {
namespace {

using namespace nb::literals;
using Type = nb::class_<Tensor>;
using BinaryFunction = Tensor (*)(const Operand&, const Operand&);

template <class Function>
struct Named {
  const char* name;
  Function function;
  const char* meaning;
  /// Python's name for its operator, if it has one.
  const char* method = nullptr;
};

constexpr Named<Tensor (*)(const Tensor&)> unary_functions[] = {
    {"abs", abs, "the magnitude", "abs"},
    {"acos", acos, "the inverse cosine"},
    {"acosh", acosh, "the inverse hyperbolic cosine"},
    {"asin", asin, "the inverse sine"},
    {"asinh", asinh, "the inverse hyperbolic sine"},
    {"atan", atan, "the inverse tangent"},
    {"atanh", atanh, "the inverse hyperbolic tangent"},
    {"bitwise_invert", bitwise_invert, "the bitwise complement", "invert"},
    {"ceil", ceil, "the ceiling"},
    {"conj", conj, "the conjugate"},
    {"cos", cos, "the cosine"},
    {"cosh", cosh, "the hyperbolic cosine"},
    {"exp", exp, "e to the power"},
    {"expm1", expm1, "e to the power, less 1,"},
    {"floor", floor, "the floor"},
    {"imag", imag, "the imaginary part"},
    {"isfinite", isfinite, "the test for a finite number"},
    {"isinf", isinf, "the test for infinity"},
    {"isnan", isnan, "the test for NaN"},
    {"log", log, "the natural logarithm"},
    {"log10", log10, "the logarithm to base 10"},
    {"log1p", log1p, "the natural logarithm of 1 plus the value"},
    {"log2", log2, "the logarithm to base 2"},
    {"logical_not", logical_not, "the logical opposite"},
    {"negative", negative, "the negative", "neg"},
    {"positive", positive, "a copy", "pos"},
    {"real", real, "the real part"},
    {"reciprocal", reciprocal, "the reciprocal"},
    {"round", round, "the nearest whole number, even in a tie,"},
    {"sign", sign, "the sign"},
    {"signbit", signbit, "the sign bit"},
    {"sin", sin, "the sine"},
    {"sinh", sinh, "the hyperbolic sine"},
    {"sqrt", sqrt, "the square root"},
    {"square", square, "the square"},
    {"tan", tan, "the tangent"},
    {"tanh", tanh, "the hyperbolic tangent"},
    {"trunc", trunc, "the whole part"},
};

constexpr Named<BinaryFunction> binary_functions[] = {
    {"add", add, "a + b", "add"},
    {"atan2", atan2, "the angle of the point (b, a)"},
    {"bitwise_and", bitwise_and, "a & b", "and"},
    {"bitwise_left_shift", bitwise_left_shift, "a << b", "lshift"},
    {"bitwise_or", bitwise_or, "a | b", "or"},
    {"bitwise_right_shift", bitwise_right_shift, "a >> b", "rshift"},
    {"bitwise_xor", bitwise_xor, "a ^ b", "xor"},
    {"copysign", copysign, "a with the sign of b"},
    {"divide", divide, "a / b", "truediv"},
    {"floor_divide", floor_divide, "a // b", "floordiv"},
    {"hypot", hypot, "the length of the vector (a, b)"},
    {"logaddexp", logaddexp, "log(exp(a) + exp(b))"},
    {"logical_and", logical_and, "whether both are true"},
    {"logical_or", logical_or, "whether either is true"},
    {"logical_xor", logical_xor, "whether just one is true"},
    {"maximum", maximum, "the larger, or NaN if either is"},
    {"minimum", minimum, "the smaller, or NaN if either is"},
    {"multiply", multiply, "a * b", "mul"},
    {"nextafter", nextafter, "the next float after a towards b"},
    {"pow", pow, "a ** b", "pow"},
    {"remainder", remainder, "a % b", "mod"},
    {"subtract", subtract, "a - b", "sub"},
};

/// Python reflects these into one another.
constexpr Named<BinaryFunction> comparisons[] = {
    {"equal", equal, "a == b", "eq"},
    {"greater", greater, "a > b", "gt"},
    {"greater_equal", greater_equal, "a >= b", "ge"},
    {"less", less, "a < b", "lt"},
    {"less_equal", less_equal, "a <= b", "le"},
    {"not_equal", not_equal, "a != b", "ne"},
};

Tensor multiply_matrices(const Operand& a, const Operand& b) {
  const auto tensor = [](const Operand& x) { return x.get<Tensor>() != nullptr ? *x.get<Tensor>() : zeros({}); };
  return matmul(tensor(a), tensor(b));
}

Tensor call(BinaryFunction function, const Operand& a, const Operand& b) {
  return compute(is_small(a) && is_small(b), [&] { return function(a, b); });
}

/// NotImplemented for what is no operand, so that the other object gets its turn.
nb::object call_operator(BinaryFunction function, const Tensor& self, nb::handle other, bool reflected) {
  std::optional<Operand> operand;
  try {
    operand = to_operand(other);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::type) throw;
    return nb::not_implemented();
  }
  return nb::cast(reflected ? call(function, *operand, self) : call(function, self, *operand));
}

void bind_operator(Type& type, const std::string& name, BinaryFunction function, bool reflected) {
  type.def(
      name.c_str(),
      [=](const Tensor& self, nb::handle other) { return call_operator(function, self, other, reflected); },
      nb::arg().none(), nb::sig(fmt::format("def {}(self, other: object, /) -> Tensor", name).c_str()));
}

/// The kernel of the operators that can work in place.
std::optional<kernels::Binary> kernel_of(std::string_view method) {
  if (method == "add") return kernels::Binary::add;
  if (method == "sub") return kernels::Binary::subtract;
  if (method == "mul") return kernels::Binary::multiply;
  return method == "truediv" ? std::optional(kernels::Binary::divide) : std::nullopt;
}

void bind_arithmetic(Type& type, std::string_view method, BinaryFunction function) {
  bind_operator(type, fmt::format("__{}__", method), function, false);
  bind_operator(type, fmt::format("__r{}__", method), function, true);
  const std::string name = fmt::format("__i{}__", method);
  const auto in_place = [function, kernel = kernel_of(method)](nb::handle_t<Tensor> self, nb::handle other) {
    auto& target = nb::cast<Tensor&>(self);
    const Operand operand = to_operand(other);
    if (kernel &&
        compute(is_small(target), [&, held = target] { return maths::apply_in_place(*kernel, held, operand); })) {
      return nb::borrow(self);
    }
    const Tensor result = call(function, target, operand);
    // A product also moves data between the target's own positions.
    write_result(target, result, function == multiply_matrices ? &result : operand.get<Tensor>());
    return nb::borrow(self);
  };
  type.def(name.c_str(), in_place, nb::sig(fmt::format("def {}(self, other: object, /) -> Tensor", name).c_str()));
}

void bind_unary(nb::module_& module, Type& type, const Named<Tensor (*)(const Tensor&)>& named) {
  const auto apply = [function = named.function](nb::handle object) {
    const Tensor x = to_tensor(object);
    return compute(is_small(x), [&] { return function(x); });
  };
  const std::string text =
      fmt::format("Return {} of each element.\n\n>>> sr.{}([[3, 1], [2]]).shape\n(2, None)", named.meaning, named.name);
  module.def(named.name, apply, nb::sig(fmt::format("def {}(x: object, /) -> Tensor", named.name).c_str()),
             text.c_str());
  if (named.method == nullptr) return;
  type.def(fmt::format("__{}__", named.method).c_str(), [apply](nb::handle_t<Tensor> self) { return apply(self); });
}

void bind_binary(nb::module_& module, const Named<BinaryFunction>& named) {
  const std::string text = fmt::format(
      "Return, for each pair of elements, {}. The operands broadcast.\n\n>>> sr.{}([[3, 1], [2]], [[1], "
      "[2]]).shape\n(2, None)",
      named.meaning, named.name);
  module.def(
      named.name,
      [function = named.function](nb::handle a, nb::handle b) { return call(function, to_operand(a), to_operand(b)); },
      nb::sig(fmt::format("def {}(a: object, b: object, /) -> Tensor", named.name).c_str()), text.c_str());
}

Tensor choose(nb::handle condition, nb::handle a, nb::handle b) {
  return without_gil(
      [chosen = to_tensor(condition), x = to_operand(a), y = to_operand(b)] { return where(chosen, x, y); });
}

Tensor limit(nb::handle x, nb::handle low, nb::handle high) {
  const auto bound = [](nb::handle given) { return given.is_none() ? std::nullopt : std::optional(to_operand(given)); };
  return without_gil(
      [values = to_tensor(x), least = bound(low), most = bound(high)] { return clip(values, least, most); });
}

nb::object quotient_and_remainder(const Tensor& self, nb::handle other, bool reflected) {
  nb::object quotient = call_operator(floor_divide, self, other, reflected);
  if (quotient.is(nb::not_implemented())) return quotient;
  return nb::make_tuple(quotient, call_operator(remainder, self, other, reflected));
}

void bind_other_methods(Type& type) {
  type.attr("__hash__") = nb::none();
  type.def("__contains__",
           [](const Tensor& x, nb::handle value) { return call(equal, x, to_operand(value)).any().item<bool>(); });
  type.def("__divmod__", [](const Tensor& x, nb::handle other) { return quotient_and_remainder(x, other, false); });
  type.def("__rdivmod__", [](const Tensor& x, nb::handle other) { return quotient_and_remainder(x, other, true); });
  // `np.clip` hands a tensor to this method, with `out=None`.
  type.def(
      "clip",
      [](nb::handle x, nb::handle low, nb::handle high, nb::handle out) {
        if (!out.is_none()) fail(ErrorKind::type, "clip makes a new tensor, and takes no `out`");
        return limit(x, low, high);
      },
      "min"_a = nb::none(), "max"_a = nb::none(), nb::kw_only(), "out"_a = nb::none(), R"(Limit each element to a range.

>>> sr.asarray([[3, 1, 2], [5]]).clip(2, 4).tolist()
[[3, 2, 2], [4]])");
}

}  // namespace

void bind_elementwise(nb::module_& module, Type& type) {
  for (const auto& named : unary_functions) bind_unary(module, type, named);
  for (const auto& named : binary_functions) {
    bind_binary(module, named);
    if (named.method != nullptr) bind_arithmetic(type, named.method, named.function);
  }
  for (const auto& named : comparisons) {
    bind_binary(module, named);
    bind_operator(type, fmt::format("__{}__", named.method), named.function, false);
  }
  bind_arithmetic(type, "matmul", multiply_matrices);
  bind_other_methods(type);

  module.def(
      "matmul", [](nb::handle a, nb::handle b) { return call(multiply_matrices, to_operand(a), to_operand(b)); }, "a"_a,
      "b"_a,
      R"(Multiply the matrices in the last two axes, any of which may be ragged. It is also `a @ b`.

>>> x = sr.stack([np.ones((3, 4)), np.ones((5, 4))])
>>> (x @ np.ones((4, 2))).shape, (x @ x.mT).shape
((2, None, 2), (2, None, None)))");
  module.def("where", choose, "condition"_a, "a"_a, "b"_a, R"(Take `a` where the condition holds, and `b` elsewhere.

>>> x = sr.asarray([[3, 1, 2], [5]])
>>> sr.where(x > 2, x, 0).tolist()
[[3, 0, 0], [5]])");
  module.def("clip", limit, "x"_a, "min"_a = nb::none(), "max"_a = nb::none(), R"(Limit each element to a range.

>>> sr.clip([[3, 1, 2], [5]], 2, 4).tolist()
[[3, 2, 2], [4]])");
}

}  // namespace serrate::python
