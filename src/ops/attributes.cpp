#include "ops/attributes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <variant>

#include "base/fail.h"
#include "base/types.h"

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
  std::string operator()(const std::shared_ptr<const Opaque>& value) const { return value->text(); }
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

/// Symbols can share a name, or have a number as their name, so their slots tell them apart.
std::string slots_text(const Lengths& lengths) {
  std::string text;
  for (const Expr& length : lengths) {
    text += ',';
    length.has_symbol([&](const symbolic::Atom& symbol) {
      text += fmt::format("#{}", symbol.slot);
      return false;
    });
  }
  return text;
}

}  // namespace

struct Attribute::Held {
  std::variant<int64_t, double, std::string, Dims, std::vector<double>, std::vector<std::string>, Constant, Lengths,
               DType, std::shared_ptr<const Opaque>>
      value;
};

template <class T>
const T* Attribute::get_if() const {
  return std::get_if<T>(&held_->value);
}

#define SERRATE_ATTRIBUTE_KIND(T)                                                                \
  Attribute::Attribute(T value) : held_(std::make_shared<const Held>(Held{std::move(value)})) {} \
  template const T* Attribute::get_if<T>() const;
SERRATE_ATTRIBUTE_KIND(int64_t)
SERRATE_ATTRIBUTE_KIND(double)
SERRATE_ATTRIBUTE_KIND(std::string)
SERRATE_ATTRIBUTE_KIND(Dims)
SERRATE_ATTRIBUTE_KIND(std::vector<double>)
SERRATE_ATTRIBUTE_KIND(std::vector<std::string>)
SERRATE_ATTRIBUTE_KIND(Constant)
SERRATE_ATTRIBUTE_KIND(Lengths)
SERRATE_ATTRIBUTE_KIND(DType)
SERRATE_ATTRIBUTE_KIND(std::shared_ptr<const Opaque>)

Attribute::Attribute(const char* value) : Attribute(std::string(value)) {}

struct Attributes::Entry {
  std::string name;
  Attribute value;
};

Attributes::Attributes() = default;
Attributes::Attributes(const Attributes&) = default;
Attributes::Attributes(Attributes&&) noexcept = default;
Attributes& Attributes::operator=(const Attributes&) = default;
Attributes& Attributes::operator=(Attributes&&) noexcept = default;
Attributes::~Attributes() = default;

Attributes::Attributes(std::initializer_list<std::pair<std::string_view, Attribute>> values) {
  values_.reserve(values.size());
  for (const auto& [name, value] : values) set(name, value);
}

const Attribute* Attributes::look_up(std::string_view name) const {
  const auto found = std::ranges::lower_bound(values_, name, std::less<>(), &Entry::name);
  return found != values_.end() && found->name == name ? &found->value : nullptr;
}

void Attributes::set(std::string_view name, Attribute value) {
  const auto found = std::ranges::lower_bound(values_, name, std::less<>(), &Entry::name);
  if (found != values_.end() && found->name == name) {
    found->value = std::move(value);
  } else {
    values_.insert(found, {std::string(name), std::move(value)});
  }
}

void Attributes::erase(std::string_view name) {
  std::erase_if(values_, [&](const Entry& entry) { return entry.name == name; });
}

int64_t Attributes::integer(std::string_view name, int64_t fallback) const {
  return has(name) ? get<int64_t>(name) : fallback;
}

double Attributes::number(std::string_view name, double fallback) const {
  return has(name) ? get<double>(name) : fallback;
}

Dims Attributes::integers(std::string_view name, const Dims& fallback) const {
  return has(name) ? get<Dims>(name) : fallback;
}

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
    text += fmt::format("{}{}={}", text.empty() ? "" : ", ", name, std::visit(Printer(), value.held_->value));
  }
  return text;
}

std::string Attributes::key() const {
  std::string key = text();
  for (const auto& [name, value] : values_) {
    if (const auto* constant = value.get_if<Constant>()) key += constant_key(*constant);
    if (const auto* opaque = value.get_if<std::shared_ptr<const Opaque>>()) key += address_text(opaque->get());
    if (const auto* lengths = value.get_if<Lengths>()) key += slots_text(*lengths);
    // The text of a number that a float32 holds is rounded.
    if (const auto* number = value.get_if<double>()) key += fmt::format(" {:a}", *number);
  }
  return key;
}

bool is_small(const Constant& constant) {
  return constant.device == Device::host && constant.shape.size() <= 1 && element_count(constant.shape) <= 8;
}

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
  if (constant.device != Device::host || element_count(constant.shape) > most_contents)
    return key + address_text(constant.data.get());
  return key.append("=").append(reinterpret_cast<const char*>(constant.data.get()), constant.bytes());
}

}  // namespace serrate::ops
