#pragma once

// The rules of `serrate.torch` that read a call's arguments here. They serve functions that are both common and
// quick, for which a rule in Python would cost more than PyTorch's own work.

#include <span>

#include "shadows.h"

namespace serrate::python {

/// A call of one of PyTorch's functions that has returned.
struct Call {
  std::span<PyObject* const> positional;
  /// A dict, or null.
  nb::handle keywords;
  /// Of the result, or of the first of several.
  Dims shape;

  /// None if it was left out.
  nb::handle argument(size_t place, const char* name) const;
};

/// Python calls it as it does any other rule.
struct CallRule {
  tensor::Shadow (*follow)(const Call&);
};

nb::object interned(const char* text);
inline std::span<PyObject* const> items_of(nb::handle tuple_or_list) {
  return {PySequence_Fast_ITEMS(tuple_or_list.ptr()),
          static_cast<size_t>(PySequence_Fast_GET_SIZE(tuple_or_list.ptr()))};
}

/// Throws for a nested tensor, which has no shape to give.
Dims shape_of(nb::handle x);

void bind_call_rules(nb::module_& module);

}  // namespace serrate::python
