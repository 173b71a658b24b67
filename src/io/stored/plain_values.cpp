#include "io/stored/plain_values.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "base/types.h"
#include "io/reading.h"
#include "io/stored/json.h"
#include "tensor/layout/description.h"
#include "tensor/samples.h"

namespace serrate::io {
namespace {

using Kind = MetaValue::Kind;
using Dict = MetaValue::Dict;
using List = MetaValue::List;

/// From this size on, an array within a value is worth a place of its own in a file.
constexpr size_t large_array = 1024;

std::string to_hex(std::span<const std::byte> bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const std::byte byte : bytes)
    text += {digits[static_cast<size_t>(byte) / 16], digits[static_cast<size_t>(byte) % 16]};
  return text;
}

std::vector<std::byte> from_hex(const MetaValue& hex) {
  const std::string& text = hex.text();
  std::vector<std::byte> bytes;
  for (size_t place = 0; place < text.size(); place += 2) {
    uint8_t byte = 0;
    const char* end = text.data() + place + 2;
    if (place + 2 > text.size() || std::from_chars(text.data() + place, end, byte, 16).ptr != end) {
      fail(ErrorKind::value, "expected pairs of hexadecimal digits, got {}", hex.str());
    }
    bytes.push_back(std::byte{byte});
  }
  return bytes;
}

List each(const List& items, FunctionRef<MetaValue(const MetaValue&)> convert) {
  List converted;
  converted.reserve(items.size());
  for (const MetaValue& item : items) converted.push_back(convert(item));
  return converted;
}

/// `MetaValue` checks the types of tensors. Others have NumPy's code, such as "<U8", or else its list of fields.
void check_foreign_type(const MetaValue::Array& array) {
  const std::string& type = array.type;
  if (type == "object" || dtype_named(type) || type.starts_with('[')) return;
  const bool is_code = type.size() > 2 && std::string_view("<>|").find(type[0]) != std::string::npos &&
                       std::string_view("biufcmMSUV").find(type[1]) != std::string::npos;
  uint32_t size = 0;
  if (!is_code || std::from_chars(type.data() + 2, type.data() + type.size(), size).ec != std::errc()) {
    fail(ErrorKind::value, "expected the type of an array, got {}", MetaValue(type).str());
  }
  const int64_t expected = checked_multiply(element_count(array.shape), int64_t{size} * (type[1] == 'U' ? 4 : 1));
  if (std::ssize(array.bytes) != expected) {
    fail(ErrorKind::value, "expected {} bytes for {} {}, got {}", expected, type, shape_text(array.shape),
         array.bytes.size());
  }
}

/// None for the types that are stored as their bytes.
std::optional<DType> stored_type(const std::string& type) {
  return type == "bfloat16" ? std::nullopt : dtype_named(type);
}

bool is_tag(const MetaValue& key) { return key.text().starts_with('$'); }

class Writer {
 public:
  explicit Writer(Dictionary* arrays) : arrays_(arrays) {}

  MetaValue operator()(const MetaValue& value) const {
    switch (value.kind()) {
      case Kind::real:
        if (std::isfinite(value.real())) return value;
        return Dict{{"$float", std::isnan(value.real()) ? "nan" : value.real() > 0 ? "inf" : "-inf"}};
      case Kind::text:
        return is_utf8(value.text()) ? value : Dict{{"$text", to_hex(std::as_bytes(std::span(value.text())))}};
      case Kind::big_integer: return Dict{{"$int", value.big_integer().digits}};
      case Kind::array: return array(value, value.array().bytes.size() >= large_array);
      case Kind::list: return each(value.items(), *this);
      case Kind::tuple: return Dict{{"$tuple", each(value.items(), *this)}};
      case Kind::dict: return dict(value.dict());
      default: return value;
    }
  }

  /// The fields are those of tensor/layout/description.cpp.
  MetaValue axis(const MetaValue& described) const {
    if (described.kind() == Kind::integer) return described;
    return Dict{{"parents", described.items()[0]}, {"lengths", table(described.items()[1])}};
  }

  MetaValue entry(const MetaValue& described) const {
    const List& parts = described.items();
    return Dict{{"key", (*this)(parts[0])},
                {"axes", parts[1]},
                {"sample_axes", parts[2]},
                {"rows", table(parts[3])},
                {"values", table(parts[4])}};
  }

 private:
  MetaValue table(const MetaValue& value) const {
    if (value.kind() == Kind::array) return array(value, true);
    if (value.kind() != Kind::dict) return (*this)(value);
    Dict parts = value.dict();
    for (auto& [key, part] : parts) part = array(part, true);
    return parts;
  }

  MetaValue dict(const Dict& items) const {
    const bool is_object = std::all_of(items.begin(), items.end(), [](const auto& item) {
      return item.first.kind() == Kind::text && is_utf8(item.first.text()) && !is_tag(item.first);
    });
    Dict object;
    List pairs;
    for (const auto& [key, item] : items) {
      if (is_object) {
        object.emplace_back(key, (*this)(item));
      } else {
        pairs.emplace_back(List{(*this)(key), (*this)(item)});
      }
    }
    return is_object ? object : Dict{{"$dict", std::move(pairs)}};
  }

  MetaValue array(const MetaValue& value, bool stands_alone) const {
    const MetaValue::Array& array = value.array();
    Dict plain{{array.scalar ? "$scalar" : "$array", (*this)(array.type)}, {"shape", array.shape}};
    if (array.type == "object") {
      plain.emplace_back("items", each(array.objects, *this));
    } else if (arrays_ == nullptr || !stands_alone) {
      plain.emplace_back("hex", to_hex(array.bytes));
    } else {
      const std::optional<DType> dtype = stored_type(array.type);
      arrays_->emplace_back(fmt::format("{}.{}", reserved_name, arrays_->size()),
                            borrow({.data = array.bytes.data(),
                                    .dtype = dtype.value_or(DType::uint8),
                                    .shape = dtype ? array.shape : std::vector{std::ssize(array.bytes)},
                                    .owner = std::make_shared<MetaValue>(value)}));
      plain.emplace_back("stored", arrays_->back().first);
    }
    return plain;
  }

  Dictionary* arrays_;
};

class Reader {
 public:
  explicit Reader(ArraysByName& arrays) : arrays_(arrays) {}

  MetaValue operator()(const MetaValue& plain) const {
    if (plain.kind() == Kind::list) return each(plain.items(), *this);
    if (plain.kind() != Kind::dict) return plain;
    if (!plain.dict().empty() && is_tag(plain.dict()[0].first)) return tagged(plain);
    Dict items = plain.dict();
    for (auto& [key, item] : items) item = (*this)(item);
    return items;
  }

  MetaValue fields(const MetaValue& object, std::initializer_list<std::string_view> keys) const {
    List values;
    for (const std::string_view key : keys) values.push_back((*this)(field(object, key)));
    return values;
  }

 private:
  MetaValue tagged(const MetaValue& plain) const {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    const auto& [tag, value] = plain.dict()[0];
    if (tag == "$tuple") return MetaValue::Tuple{each(value.items(), *this)};
    if (tag == "$array" || tag == "$scalar") return array(plain);
    if (tag == "$dict") return dict(value.items());
    if (tag == "$float" && value == "nan") return std::numeric_limits<double>::quiet_NaN();
    if (tag == "$float" && (value == "inf" || value == "-inf")) return value == "inf" ? infinity : -infinity;
    if (tag == "$text") {
      const std::vector<std::byte> bytes = from_hex(value);
      return std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    }
    if (tag == "$int") {
      const std::string digits = value.text().substr(value.text().starts_with('-') ? 1 : 0);
      if (!digits.empty() && digits.find_first_not_of("0123456789") == std::string::npos)
        return MetaValue::BigInteger{value.text()};
    }
    fail(ErrorKind::value, "expected a value of format version {}, got {}", format_version, plain.str());
  }

  MetaValue dict(const List& pairs) const {
    Dict items;
    for (const MetaValue& pair : pairs) {
      if (pair.items().size() != 2) fail(ErrorKind::value, "expected a key and a value, got {}", pair.str());
      items.emplace_back((*this)(pair.items()[0]), (*this)(pair.items()[1]));
    }
    return items;
  }

  std::vector<std::byte> stored_bytes(const std::string& name, const std::string& type) const {
    const Tensor stored = take_array(arrays_, name);
    const DType expected = stored_type(type).value_or(DType::uint8);
    if (stored.dtype() != expected) {
      fail(ErrorKind::value, "expected {} in the array {}, got {}", serrate::name(expected), in_quotes(name),
           serrate::name(stored.dtype()));
    }
    const Bytes data = tensor::dense_values(stored).data;
    return {data.get(), data.get() + stored.numel() * itemsize(expected)};
  }

  MetaValue array(const MetaValue& plain) const {
    const auto& [tag, type] = plain.dict()[0];
    MetaValue::Array array{
        .type = (*this)(type).text(), .shape = natural_numbers(field(plain, "shape")), .scalar = tag == "$scalar"};
    if (array.type == "object") {
      array.objects = each(field(plain, "items").items(), *this);
    } else if (const MetaValue* hex = find_field(plain, "hex")) {
      array.bytes = from_hex(*hex);
    } else {
      array.bytes = stored_bytes(field(plain, "stored").text(), array.type);
    }
    check_foreign_type(array);
    return array;
  }

  ArraysByName& arrays_;
};

}  // namespace

void check_format_version(const MetaValue& version) {
  if (version.kind() == Kind::integer && version.integer() > format_version) {
    fail(ErrorKind::value,
         "it has format version {}, which is newer than the version {} that this Serrate reads; upgrade Serrate",
         version.integer(), format_version);
  }
  if (version != format_version)
    fail(ErrorKind::value, "expected format version {}, got {}", format_version, version.str());
}

Tensor take_array(ArraysByName& arrays, const std::string& name) {
  auto found = arrays.extract(name);
  if (!found) fail(ErrorKind::value, "it lacks the array {}, or uses it twice", in_quotes(name));
  return std::move(found.mapped());
}

MetaValue to_plain(const MetaValue& value) { return Writer(nullptr)(value); }

Dict to_plain(const tensor::Layout& layout, Dictionary* arrays) {
  const Writer writer(arrays);
  const MetaValue description = tensor::describe(layout);
  const List& parts = description.items();
  const auto entry = [&](const MetaValue& described) { return writer.entry(described); };
  Dict plain{{"shape", each(parts[1].items(), [&](const MetaValue& axis) { return writer.axis(axis); })},
             {"meta", each(parts[2].items(), entry)}};
  if (parts.size() > 4) plain.emplace_back("mixed", each(parts[4].items(), entry));
  if (parts[3].kind() == Kind::none) return plain;
  plain.emplace_back("spatial_axes", parts[3].items()[0]);
  plain.emplace_back("affine", writer.entry(parts[3].items()[1]));
  return plain;
}

MetaValue from_plain(const MetaValue& plain) {
  ArraysByName none;
  return Reader(none)(plain);
}

MetaValue description_from_plain(const MetaValue& plain, ArraysByName& arrays) {
  const Reader reader(arrays);
  const auto axis = [&](const MetaValue& one) {
    return one.kind() == Kind::dict ? reader.fields(one, {"parents", "lengths"}) : one;
  };
  const auto entry = [&](const MetaValue& one) {
    return reader.fields(one, {"key", "axes", "sample_axes", "rows", "values"});
  };
  // No braced lists here: with them, GCC 12 destroys an item after its scope when a damaged file makes this throw.
  List state;
  state.emplace_back(1);
  state.emplace_back(each(field(plain, "shape").items(), axis));
  state.emplace_back(each(field(plain, "meta").items(), entry));
  List geometry;
  if (const MetaValue* affine = find_field(plain, "affine")) {
    geometry.push_back(field(plain, "spatial_axes"));
    geometry.push_back(entry(*affine));
  }
  state.emplace_back();
  if (!geometry.empty()) state.back() = std::move(geometry);
  if (const MetaValue* mixed = find_field(plain, "mixed")) state.emplace_back(each(mixed->items(), entry));
  return state;
}

std::vector<int64_t> natural_numbers(const MetaValue& list) {
  std::vector<int64_t> numbers;
  const auto is_natural = [](const MetaValue& item) { return item.kind() == Kind::integer && item.integer() >= 0; };
  if (list.kind() != Kind::list || !std::all_of(list.items().begin(), list.items().end(), is_natural)) {
    fail(ErrorKind::value, "expected a list of integers of at least 0, got {}", list.str());
  }
  for (const MetaValue& item : list.items()) numbers.push_back(item.integer());
  return numbers;
}

}  // namespace serrate::io
