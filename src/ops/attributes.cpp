#include "ops/attributes.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "base/types.h"
#include "kernels/products/linear.h"

namespace serrate::ops {
namespace {

std::string number_text(double value) {
  const auto single = static_cast<float>(value);
  return single == value ? fmt::format("{}", single) : fmt::format("{}", value);
}

std::string element_text(const Constant& constant, int64_t index) {
  return dispatch(constant.dtype, [&]<class T>() {
    const auto value = static_cast<Computed<T>>(constant.block().as<T>()[index]);
    return fmt::format("{}", value);
  });
}

struct Printer {
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return number_text(value); }
  std::string operator()(const std::string& value) const { return value; }
  std::string operator()(const Dims& values) const { return lengths_text(to_lengths(values)); }
  std::string operator()(const Lengths& values) const { return lengths_text(values); }
  std::string operator()(const Constant& value) const { return constant_text(value); }
  std::string operator()(DType value) const { return std::string(traits(value).short_name); }
  std::string operator()(const PackedWeights& value) const {
    return fmt::format("f32[{}, {}]", value->depth(), value->columns());
  }
  std::string operator()(const std::shared_ptr<const Prepared>& value) const { return value->text(); }
  std::string operator()(const std::vector<std::string>& values) const {
    return fmt::format("[{}]", fmt::join(values, ", "));
  }
  std::string operator()(const std::vector<double>& values) const {
    std::string text = "[";
    for (const double value : values) text += (text.size() > 1 ? ", " : "") + number_text(value);
    return text + "]";
  }
};

std::string address_text(const void* address) { return fmt::format("@{}", address); }

/// Symbols can share a name, so their slots tell them apart.
std::string slots_text(const Lengths& lengths) {
  std::string text;
  for (const Expr& length : lengths) {
    length.has_symbol([&](const symbolic::Atom& symbol) {
      text += fmt::format("#{}", symbol.slot);
      return false;
    });
  }
  return text;
}

}  // namespace

void Attributes::refuse(std::string_view name) const {
  fail(ErrorKind::value, "attribute \"{}\" {}", name, has(name) ? "has the wrong type" : "is missing");
}

size_t Attributes::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  if (!has(name)) return 0;
  const auto& given = get<std::string>(name);
  const auto* found = std::find(choices.begin(), choices.end(), given);
  if (found == choices.end()) {
    fail(ErrorKind::value, "expected one of \"{}\" as {}, got \"{}\"", fmt::join(choices, "\", \""), name, given);
  }
  return found - choices.begin();
}

std::string Attributes::text() const {
  std::string text;
  for (const auto& [name, value] : values_) {
    text += fmt::format("{}{}={}", text.empty() ? "" : ", ", name, std::visit(Printer(), value));
  }
  return text;
}

std::string Attributes::key() const {
  std::string key = text();
  for (const auto& [name, value] : values_) {
    if (const auto* constant = std::get_if<Constant>(&value)) key += constant_key(*constant);
    if (const auto* weights = std::get_if<PackedWeights>(&value)) key += address_text(weights->get());
    if (const auto* prepared = std::get_if<std::shared_ptr<const Prepared>>(&value))
      key += address_text(prepared->get());
    if (const auto* lengths = std::get_if<Lengths>(&value)) key += slots_text(*lengths);
    // The text of a number that a float32 holds is rounded.
    if (const auto* number = std::get_if<double>(&value)) key += fmt::format(" {:a}", *number);
  }
  return key;
}

bool is_small(const Constant& constant) { return constant.shape.size() <= 1 && element_count(constant.shape) <= 8; }

std::string constant_text(const Constant& constant) {
  if (!is_small(constant)) return Type{constant.dtype, to_lengths(constant.shape)}.text();
  if (constant.shape.empty()) return element_text(constant, 0);
  std::string text = "[";
  for (int64_t index = 0; index < constant.shape[0]; ++index) {
    text += (index > 0 ? ", " : "") + element_text(constant, index);
  }
  return text + "]";
}

std::string constant_key(const Constant& constant) {
  std::string key = Type{constant.dtype, to_lengths(constant.shape)}.text();
  if (element_count(constant.shape) > most_contents) return key + address_text(constant.data.get());
  return key.append("=").append(reinterpret_cast<const char*>(constant.data.get()), constant.bytes());
}

}  // namespace serrate::ops
