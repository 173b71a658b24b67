#pragma once

// Protobuf fields, read with their wire types checked: protozero only asserts them.

#include <protozero/pbf_reader.hpp>

#include <string>
#include <string_view>
#include <vector>

namespace serrate::onnx {

class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  /// Moves to the next field, past the value of this one if it was not read.
  bool next() {
    if (unread_) reader_.skip();
    return unread_ = reader_.next();
  }
  uint32_t tag() const { return reader_.tag(); }

  std::string_view bytes() {
    const protozero::data_view view = take(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  std::string text() { return std::string(bytes()); }
  int64_t integer() { return take(Wire::varint).get_int64(); }
  float single() { return take(Wire::fixed32).get_float(); }

  /// A repeated field comes packed or one value at a time.
  void append_integers(std::vector<int64_t>& values) {
    if (!is_packed()) return values.push_back(integer());
    for (const int64_t value : take(Wire::length_delimited).get_packed_int64()) values.push_back(value);
  }
  void append_singles(std::vector<double>& values) {
    if (!is_packed()) return values.push_back(single());
    for (const float value : take(Wire::length_delimited).get_packed_float()) values.push_back(value);
  }
  void append_doubles(std::vector<double>& values) {
    if (!is_packed()) return values.push_back(take(Wire::fixed64).get_double());
    for (const double value : take(Wire::length_delimited).get_packed_double()) values.push_back(value);
  }

 private:
  using Wire = protozero::pbf_wire_type;

  bool is_packed() const { return reader_.wire_type() == Wire::length_delimited; }

  protozero::pbf_reader& take(Wire expected) {
    if (reader_.wire_type() != expected) throw protozero::unknown_pbf_wire_type_exception();
    unread_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  bool unread_ = false;
};

}  // namespace serrate::onnx
