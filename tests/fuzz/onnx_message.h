#pragma once

// An ONNX file as a tree of protobuf fields, which can be changed without breaking the lengths around them.

#include <bit>
#include <cstdint>
#include <map>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace serrate::fuzz {

/// The messages of onnx.proto that we read.
enum class Kind {
  none,
  model,
  opset,
  function,
  graph,
  node,
  attribute,
  tensor,
  sparse,
  port,
  type,
  typed,
  shape,
  axis
};

using Wire = protozero::pbf_wire_type;

struct Field {
  uint32_t tag = 0;
  Wire wire = Wire::length_delimited;
  /// A varint, or the bits of a float.
  uint64_t number = 0;
  std::string bytes;
  /// Unless this is `none`, `fields` stand for the bytes.
  Kind kind = Kind::none;
  std::vector<Field> fields;

  static Field integer(uint32_t tag, int64_t value) { return {tag, Wire::varint, static_cast<uint64_t>(value)}; }
  static Field text(uint32_t tag, std::string value) { return {.tag = tag, .bytes = std::move(value)}; }

  /// Valid until a field is added or removed.
  std::vector<Field*> all(uint32_t wanted) {
    std::vector<Field*> found;
    for (Field& field : fields) {
      if (field.tag == wanted) found.push_back(&field);
    }
    return found;
  }

  /// The first with that tag, which is added if there is none.
  Field& operator[](uint32_t wanted) {
    const std::vector<Field*> found = all(wanted);
    return found.empty() ? fields.emplace_back(Field{wanted}) : *found[0];
  }

  void erase(uint32_t unwanted) {
    std::erase_if(fields, [&](const Field& field) { return field.tag == unwanted; });
  }

  /// The messages of one kind at any depth.
  void collect(Kind wanted, std::vector<Field*>& found) {
    if (kind == wanted) found.push_back(this);
    for (Field& field : fields) field.collect(wanted, found);
  }
};

inline Kind inner_kind(Kind outer, uint32_t tag) {
  using enum Kind;
  static const std::map<std::pair<Kind, uint32_t>, Kind> kinds = {
      {{model, 7}, graph},      {{model, 8}, opset},         {{model, 25}, function},   {{function, 7}, node},
      {{function, 9}, opset},   {{function, 11}, attribute}, {{graph, 1}, node},        {{graph, 5}, tensor},
      {{graph, 11}, port},      {{graph, 12}, port},         {{graph, 15}, sparse},     {{node, 5}, attribute},
      {{attribute, 5}, tensor}, {{attribute, 6}, graph},     {{attribute, 22}, sparse}, {{sparse, 1}, tensor},
      {{sparse, 2}, tensor},    {{port, 2}, type},           {{type, 1}, typed},        {{typed, 2}, shape},
      {{shape, 1}, axis}};
  const auto found = kinds.find({outer, tag});
  return found != kinds.end() ? found->second : none;
}

/// Throws a `protozero::exception` for damaged bytes.
inline Field parse(std::string_view bytes, Kind kind = Kind::model, uint32_t tag = 0) {
  Field message{.tag = tag, .kind = kind};
  for (protozero::pbf_reader reader(bytes.data(), bytes.size()); reader.next();) {
    Field& field = message.fields.emplace_back(Field{reader.tag(), reader.wire_type()});
    if (field.wire == Wire::varint) field.number = reader.get_uint64();
    if (field.wire == Wire::fixed32) field.number = reader.get_fixed32();
    if (field.wire == Wire::fixed64) field.number = reader.get_fixed64();
    if (field.wire != Wire::length_delimited) continue;
    field.bytes = reader.get_string();
    if (const Kind inner = inner_kind(kind, field.tag); inner != Kind::none)
      field = parse(field.bytes, inner, field.tag);
  }
  return message;
}

inline std::string serialize(const Field& message) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const Field& field : message.fields) {
    if (field.wire == Wire::varint) writer.add_uint64(field.tag, field.number);
    if (field.wire == Wire::fixed32) writer.add_fixed32(field.tag, static_cast<uint32_t>(field.number));
    if (field.wire == Wire::fixed64) writer.add_fixed64(field.tag, field.number);
    if (field.wire != Wire::length_delimited) continue;
    writer.add_string(field.tag, field.fields.empty() ? field.bytes : serialize(field));
  }
  return bytes;
}

}  // namespace serrate::fuzz
