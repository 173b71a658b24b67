#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "base/dims.h"
#include "base/fail.h"
#include "base/types.h"
#include "serrate/meta.h"
#include "tensor/metadata/column.h"

namespace serrate {
namespace {

using Kind = MetaValue::Kind;

template <Kind Expected, class Variant>
const auto& expect(const Variant& value) {
  static constexpr std::array<std::string_view, 10> names = {"None",      "a bool",   "an int", "a float", "a str",
                                                             "a big int", "an array", "a list", "a tuple", "a dict"};
  constexpr auto index = static_cast<size_t>(Expected);
  if (value.index() != index) {
    fail(ErrorKind::type, "expected {} in metadata, got {}", names[index], names.at(value.index()));
  }
  return std::get<index>(value);
}

void check_array(const MetaValue::Array& array) {
  const bool negative = std::any_of(array.shape.begin(), array.shape.end(), [](int64_t length) { return length < 0; });
  bool fits = !negative && (!array.scalar || array.shape.empty());
  const int64_t count = fits ? element_count(array.shape) : 0;
  if (array.type == "object") {
    fits = fits && array.bytes.empty() && std::ssize(array.objects) == count;
  } else if (const std::optional<DType> dtype = dtype_named(array.type)) {
    fits = fits && array.objects.empty() && std::ssize(array.bytes) == checked_multiply(count, itemsize(*dtype));
  } else {
    fits = fits && array.objects.empty() && (count == 0 ? array.bytes.empty() : std::ssize(array.bytes) % count == 0);
  }
  if (!fits) {
    fail(ErrorKind::value, "expected the elements of a {} {} of shape {}, got {} bytes and {} objects", array.type,
         array.scalar ? "scalar" : "array", shape_text(array.shape), array.bytes.size(), array.objects.size());
  }
}

/// A number or an array of numbers, in a type that holds every 64-bit integer and double.
struct Numbers {
  std::vector<int64_t> shape;
  std::vector<long double> values;
};

std::optional<Numbers> numbers_in(const MetaValue& value) {
  switch (value.kind()) {
    case Kind::boolean: return Numbers{{}, {value.boolean() ? 1.0L : 0.0L}};
    case Kind::integer: return Numbers{{}, {static_cast<long double>(value.integer())}};
    case Kind::real: return Numbers{{}, {value.real()}};
    case Kind::array: break;
    default: return std::nullopt;
  }
  const MetaValue::Array& array = value.array();
  const std::optional<DType> dtype = dtype_named(array.type);
  if (!dtype) return std::nullopt;
  Numbers numbers{array.shape, {}};
  dispatch(*dtype == DType::boolean ? DType::uint8 : *dtype, [&]<class T>() {
    for (const T element : std::span(reinterpret_cast<const T*>(array.bytes.data()), array.bytes.size() / sizeof(T))) {
      numbers.values.push_back(static_cast<Computed<T>>(element));
    }
  });
  return numbers;
}

bool equal_numbers(const MetaValue& a, const MetaValue& b) {
  const std::optional<Numbers> first = numbers_in(a);
  const std::optional<Numbers> second = numbers_in(b);
  const auto equal = [](long double x, long double y) { return x == y || (std::isnan(x) && std::isnan(y)); };
  return first && second && first->shape == second->shape &&
         std::equal(first->values.begin(), first->values.end(), second->values.begin(), equal);
}

bool equal_arrays(const MetaValue::Array& a, const MetaValue::Array& b) {
  return a.type == b.type && a.shape == b.shape && a.bytes == b.bytes && a.objects == b.objects;
}

/// Equal keys get equal hashes. Keys that are neither texts nor numbers all hash to 0.
size_t hash_of_key(const MetaValue& key) {
  if (key.kind() == Kind::text) return std::hash<std::string>()(key.text());
  const std::optional<Numbers> numbers = numbers_in(key);
  const bool is_number = numbers && !numbers->values.empty() && !std::isnan(numbers->values[0]);
  return is_number ? std::hash<double>()(static_cast<double>(numbers->values[0])) : 0;
}

bool equal_dicts(const MetaValue::Dict& a, const MetaValue::Dict& b) {
  if (a.size() != b.size()) return false;
  const auto [rest_of_a, rest_of_b] = std::mismatch(a.begin(), a.end(), b.begin());
  if (rest_of_a == a.end()) return true;
  // Comparing this pair again would double the work at each level of nesting.
  if (rest_of_a->first == rest_of_b->first) return false;
  std::unordered_multimap<size_t, MetaValue::Dict::const_iterator> unmatched;
  for (auto item = rest_of_b; item != b.end(); ++item) unmatched.emplace(hash_of_key(item->first), item);
  return std::all_of(rest_of_a, a.end(), [&](const auto& item) {
    const auto [first, last] = unmatched.equal_range(hash_of_key(item.first));
    const auto match = std::find_if(first, last, [&](const auto& other) { return *other.second == item; });
    if (match == last) return false;
    unmatched.erase(match);
    return true;
  });
}

}  // namespace

// These are not inline, because a variant's copying takes long to compile.
MetaValue::MetaValue() noexcept = default;
MetaValue::MetaValue(const MetaValue& other) = default;
MetaValue::MetaValue(MetaValue&& other) noexcept = default;
MetaValue& MetaValue::operator=(const MetaValue& other) = default;
MetaValue& MetaValue::operator=(MetaValue&& other) noexcept = default;
MetaValue::~MetaValue() = default;

MetaValue MetaValue::whole(bool value) {
  MetaValue result;
  result.value_.emplace<bool>(value);
  return result;
}

MetaValue MetaValue::whole(int64_t value) {
  MetaValue result;
  result.value_.emplace<int64_t>(value);
  return result;
}

MetaValue MetaValue::whole(uint64_t value) {
  return value > INT64_MAX ? MetaValue(BigInteger{std::to_string(value)}) : whole(static_cast<int64_t>(value));
}

MetaValue::MetaValue(double value) : value_(value) {}
MetaValue::MetaValue(std::string text) : value_(std::move(text)) {}
MetaValue::MetaValue(std::string_view text) : value_(std::string(text)) {}
MetaValue::MetaValue(const char* text) : value_(std::string(text)) {}
MetaValue::MetaValue(const std::filesystem::path& path) : value_(path.string()) {}
MetaValue::MetaValue(BigInteger value) : value_(std::make_shared<const BigInteger>(std::move(value))) {}
MetaValue::MetaValue(List items) : value_(std::make_shared<const List>(std::move(items))) {}
MetaValue::MetaValue(Tuple tuple) : value_(std::make_shared<const Tuple>(std::move(tuple))) {}
MetaValue::MetaValue(Dict items) : value_(std::make_shared<const Dict>(std::move(items))) {}

MetaValue::MetaValue(Array array) {
  check_array(array);
  value_ = std::make_shared<const Array>(std::move(array));
}

bool MetaValue::boolean() const { return expect<Kind::boolean>(value_); }
int64_t MetaValue::integer() const { return expect<Kind::integer>(value_); }
double MetaValue::real() const { return expect<Kind::real>(value_); }
const std::string& MetaValue::text() const { return expect<Kind::text>(value_); }
const MetaValue::BigInteger& MetaValue::big_integer() const { return *expect<Kind::big_integer>(value_); }
const MetaValue::Array& MetaValue::array() const { return *expect<Kind::array>(value_); }
const MetaValue::Dict& MetaValue::dict() const { return *expect<Kind::dict>(value_); }

const MetaValue::List& MetaValue::items() const {
  return kind() == Kind::tuple ? expect<Kind::tuple>(value_)->items : *expect<Kind::list>(value_);
}

bool operator==(const MetaValue& a, const MetaValue& b) {
  if (a.value_ == b.value_) return true;
  if (a.kind() != b.kind()) return equal_numbers(a, b);
  switch (a.kind()) {
    case Kind::real: return equal_numbers(a, b);
    case Kind::big_integer: return a.big_integer().digits == b.big_integer().digits;
    case Kind::array: return equal_arrays(a.array(), b.array()) || equal_numbers(a, b);
    case Kind::list:
    case Kind::tuple: return a.items() == b.items();
    case Kind::dict: return equal_dicts(a.dict(), b.dict());
    default: return false;
  }
}

}  // namespace serrate
