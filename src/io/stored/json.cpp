#include "io/stored/json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/fail.h"

namespace serrate::io {
namespace {

using Json = nlohmann::json;
using Kind = MetaValue::Kind;

/// Metadata is at most 64 deep, and one level of it takes at most three here.
constexpr size_t deepest = 256;

/// Builds values from the parser's events.
class ValueBuilder {
 public:
  MetaValue take() { return std::move(open_.at(0).at(0)); }

  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& text) {
    const bool is_whole = text.find_first_of(".eE") == std::string::npos;
    return add(is_whole ? MetaValue(MetaValue::BigInteger{text}) : MetaValue(value));
  }
  bool string(std::string& text) { return add(std::move(text)); }
  bool key(std::string& text) { return add(std::move(text)); }
  static bool binary(Json::binary_t& /*bytes*/) { return false; }

  bool start_array(size_t /*size*/) {
    if (open_.size() > deepest) fail(ErrorKind::value, "expected JSON nested at most {} deep, got deeper", deepest);
    open_.emplace_back();
    return true;
  }
  bool end_array() { return add(close()); }
  bool start_object(size_t size) { return start_array(size); }
  bool end_object() {
    MetaValue::List items = close();
    MetaValue::Dict pairs;
    for (size_t k = 0; k < items.size(); k += 2) pairs.emplace_back(std::move(items[k]), std::move(items[k + 1]));
    return add(std::move(pairs));
  }

  static bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& /*error*/) {
    fail(ErrorKind::value, "expected JSON, got something else at its byte {}", position);
  }

 private:
  bool add(MetaValue value) {
    open_.back().push_back(std::move(value));
    return true;
  }
  MetaValue::List close() {
    MetaValue::List items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  /// The items so far of each list or object that has begun. An object's are its keys and values in turn.
  std::vector<MetaValue::List> open_{1};
};

void print(std::string& out, const MetaValue& plain) {
  const size_t start = out.size();
  const auto separate = [&] { out += out.size() > start + 1 ? "," : ""; };
  switch (plain.kind()) {
    case Kind::none: out += "null"; return;
    case Kind::boolean: out += plain.boolean() ? "true" : "false"; return;
    case Kind::integer: out += std::to_string(plain.integer()); return;
    case Kind::real: out += Json(plain.real()).dump(); return;
    case Kind::text: out += Json(plain.text()).dump(); return;
    case Kind::dict:
      out += '{';
      for (const auto& [key, item] : plain.dict()) {
        separate();
        print(out, key);
        out += ':';
        print(out, item);
      }
      out += '}';
      return;
    default:
      out += '[';
      for (const MetaValue& item : plain.items()) {
        separate();
        print(out, item);
      }
      out += ']';
  }
}

}  // namespace

bool is_utf8(std::string_view text) {
  if (std::all_of(text.begin(), text.end(), [](unsigned char letter) { return letter < 0x80; })) return true;
  try {
    return !Json(text).dump().empty();
  } catch (const Json::type_error&) {
    return false;
  }
}

MetaValue parse_json(std::string_view text) {
  ValueBuilder builder;
  Json::sax_parse(text.begin(), text.end(), &builder);
  return builder.take();
}

std::string print_json(const MetaValue& plain) {
  std::string text;
  print(text, plain);
  return text;
}

const MetaValue* find_field(const MetaValue& dict, std::string_view key) {
  if (dict.kind() != Kind::dict) fail(ErrorKind::value, "expected an object with \"{}\", got {}", key, dict.str());
  for (const auto& [own, value] : dict.dict()) {
    if (own.kind() == Kind::text && own.text() == key) return &value;
  }
  return nullptr;
}

const MetaValue& field(const MetaValue& dict, std::string_view key) {
  const MetaValue* value = find_field(dict, key);
  if (value == nullptr) fail(ErrorKind::value, "expected \"{}\" in {}", key, dict.str());
  return *value;
}

}  // namespace serrate::io
