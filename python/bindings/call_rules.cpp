#include "call_rules.h"

#include <numeric>

#include "arguments.h"
#include "tensor/write_log.h"

namespace serrate::python {
namespace {

using tensor::Shadow;
namespace rules = tensor::shadows;

nb::handle shadow_name() {
  static const nb::handle name = interned("_shadow").release();
  return name;
}

bool is_tracked(nb::handle value) { return nb::hasattr(value, shadow_name()); }

/// A blank one for a plain tensor.
nb::object find_shadow(nb::handle x) {
  if (!is_tracked(x)) return nb::cast(Shadow(shape_of(x)));
  nb::object shadow = nb::getattr(x, shadow_name());
  const bool is_current = !shadow.is_none() && nb::cast<const Shadow&>(shadow).checked() >= tensor::WriteLog::now();
  return is_current ? shadow : x.attr("_own_shadow")();
}

Shadow shadow_of(nb::handle x) { return nb::cast<const Shadow&>(find_shadow(x)); }
Shadow input_of(const Call& call) { return shadow_of(call.argument(0, "input")); }

std::vector<const Shadow*> pointers_to(const std::vector<Shadow>& shadows) {
  std::vector<const Shadow*> pointers(shadows.size());
  std::transform(shadows.begin(), shadows.end(), pointers.begin(), [](const Shadow& shadow) { return &shadow; });
  return pointers;
}

Shadow elementwise(const Call& call) {
  std::vector<Shadow> operands;
  operands.reserve(call.positional.size());
  const auto add = [&](nb::handle value) {
    if (is_tracked(value)) operands.push_back(shadow_of(value));
  };
  std::for_each(call.positional.begin(), call.positional.end(), add);
  if (call.keywords.is_valid()) {
    for (const auto [name, value] : nb::borrow<nb::dict>(call.keywords)) add(value);
  }
  return rules::joined(pointers_to(operands), call.shape);
}

Shadow reshape(const Call& call) { return rules::reshaped(input_of(call), call.shape); }

Shadow follow_transpose(const Call& call) {
  return rules::swapped(input_of(call), nb::cast<int>(call.argument(1, "dim0")),
                        nb::cast<int>(call.argument(2, "dim1")));
}

Shadow follow_reduce(const Call& call) {
  const nb::handle axes = call.argument(1, "dim");
  // The second argument of `std` and `var` may be `unbiased`.
  const bool reduces_all = axes.is_none() || PyBool_Check(axes.ptr());
  return rules::reduced(input_of(call), reduces_all ? std::vector<int>() : to_axes(axes), call.shape);
}

Shadow cat(const Call& call) {
  const nb::tuple tensors(call.argument(0, "tensors"));
  std::vector<Shadow> parts;
  parts.reserve(tensors.size());
  for (const nb::handle x : tensors) {
    Shadow part = shadow_of(x);
    // PyTorch skips a tensor of shape (0,) among others of any rank.
    if (part.layout().structure.rank() == std::ssize(call.shape)) parts.push_back(std::move(part));
  }
  const nb::handle axis = call.argument(1, "dim");
  return rules::concatenated(pointers_to(parts), axis.is_none() ? 0 : nb::cast<int>(axis));
}

/// The last axis is used up, and the others become those of the result from `first` on.
Shadow contracted(const Shadow& operand, int first, const Dims& shape) {
  std::vector<int> places(operand.layout().structure.rank());
  std::iota(places.begin(), places.end(), first);
  places.at(places.size() - 1) = -1;
  return rules::carried(operand, places, shape);
}

Shadow linear(const Call& call) {
  Shadow rows = contracted(input_of(call), 0, call.shape);
  const nb::handle weight = call.argument(1, "weight");
  const nb::handle bias = call.argument(2, "bias");
  if (!is_tracked(weight) && !is_tracked(bias)) return rows;
  std::vector<Shadow> parts{rows, contracted(shadow_of(weight), static_cast<int>(call.shape.size()) - 1, call.shape)};
  if (is_tracked(bias)) parts.push_back(shadow_of(bias));
  return rules::multiplied(pointers_to(parts), call.shape);
}

}  // namespace

nb::handle Call::argument(size_t place, const char* name) const {
  if (place < positional.size()) return positional[place];
  const nb::handle named = keywords.is_valid() ? PyDict_GetItemString(keywords.ptr(), name) : nullptr;
  return named.is_valid() ? named : Py_None;
}

nb::object interned(const char* text) { return nb::steal(PyUnicode_InternFromString(text)); }

Dims shape_of(nb::handle x) {
  static const nb::handle name = interned("shape").release();
  return nb::cast<Dims>(nb::getattr(x, name));
}

void bind_call_rules(nb::module_& module) {
  nb::class_<CallRule> type(module, "CallRule");
  type.def("__call__", [](const CallRule& rule, nb::handle result, const nb::args& rest, const nb::kwargs& keywords) {
    return rule.follow(
        {items_of(rest), keywords, shape_of(PyTuple_Check(result.ptr()) ? result[0] : nb::borrow(result))});
  });
  type.def_static("shadow_of", find_shadow, nb::sig("def shadow_of(x: object, /) -> TrackedMeta"));
  const auto add = [&](const char* name, CallRule rule) { type.def_static(name, [rule] { return rule; }); };
  add("elementwise", {elementwise});
  add("reshape", {reshape});
  add("transpose", {follow_transpose});
  add("reduce", {follow_reduce});
  add("cat", {cat});
  add("linear", {linear});
}

}  // namespace serrate::python
