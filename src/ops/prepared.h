#pragma once

#include <memory>
#include <string>
#include <utility>

#include "ops/attributes.h"

namespace serrate::ops {

/// A kernel's own form of some constants, as an attribute.
template <class Form>
struct PreparedAs final : Opaque {
  template <class... Arguments>
  explicit PreparedAs(std::string shown, const Arguments&... arguments) : form(arguments...), label(std::move(shown)) {}
  std::string text() const override { return label; }

  Form form;
  std::string label;
};

template <class Form, class... Arguments>
std::shared_ptr<const Opaque> prepare(std::string label, const Arguments&... arguments) {
  return std::make_shared<PreparedAs<Form>>(std::move(label), arguments...);
}

/// Null if the attribute is missing. It lives as long as any copy of the attributes.
template <class Form>
const Form* find_form(const Attributes& attributes, std::string_view name) {
  const auto* found = attributes.find<std::shared_ptr<const Opaque>>(name);
  return found != nullptr ? &dynamic_cast<const PreparedAs<Form>&>(**found).form : nullptr;
}

}  // namespace serrate::ops
