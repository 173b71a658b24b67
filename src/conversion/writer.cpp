// The numbers below are the field tags of onnx.proto.

#include "conversion/writer.h"

#include <protozero/pbf_writer.hpp>

#include <algorithm>
#include <set>

#include "onnx/reading/narrow_tensor.h"
#include "onnx/reading/wire.h"

namespace serrate::onnx {
namespace {

using protozero::pbf_writer;

/// A message of its own, since protozero would drop a nested one that stays empty, such as a scalar's shape.
template <class Fill>
void add_message(pbf_writer& parent, uint32_t tag, const Fill& fill) {
  std::string bytes;
  pbf_writer message(bytes);
  fill(message);
  parent.add_message(tag, bytes);
}

void write_type(pbf_writer& tensor, const Declaration& declaration) {
  tensor.add_int64(1, declaration.type_code);
  if (!declaration.shape) return;
  add_message(tensor, 2, [&](pbf_writer& shape) {
    for (const Declaration::Length& length : *declaration.shape) {
      add_message(shape, 1, [&](pbf_writer& axis) {
        if (const auto* number = std::get_if<int64_t>(&length)) return axis.add_int64(1, *number);
        if (const auto& name = std::get<std::string>(length); !name.empty()) axis.add_string(2, name);
      });
    }
  });
}

void write_declaration(pbf_writer& out, const Declaration& declaration) {
  out.add_string(1, declaration.name);
  if (declaration.type_code == 0) return;
  add_message(out, 2, [&](pbf_writer& type) {
    add_message(type, 1, [&](pbf_writer& tensor) { write_type(tensor, declaration); });
  });
}

class Writer {
 public:
  explicit Writer(FunctionRef<std::optional<ExternalPlace>(const ops::Constant&)> store) : store_(store) {}

  void write_graph(pbf_writer& out, const FileGraph& graph, const std::string& name) {
    for (const FileNode& node : graph.nodes)
      add_message(out, 1, [&](pbf_writer& message) { write_node(message, node); });
    out.add_string(2, name);
    for (const auto& weight : graph.weights) {
      pbf_writer message(out, 5);
      message.add_string(8, weight.first);
      write_tensor(message, weight.second);
    }
    for (const auto& [tag, ports] : {std::pair(11, &graph.inputs), std::pair(12, &graph.outputs)}) {
      for (const Declaration& port : *ports)
        add_message(out, tag, [&](pbf_writer& message) { write_declaration(message, port); });
    }
  }

  /// Those that nodes have used.
  std::set<std::string> domains;

 private:
  void write_tensor(pbf_writer& out, const ops::Constant& given) {
    const NarrowTensor* narrow = NarrowTensor::of(given);
    for (const int64_t length : narrow != nullptr ? narrow->shape : given.shape) out.add_int64(1, length);
    out.add_int64(2, narrow != nullptr ? narrow->type->number : code_of(given.dtype));
    const ops::Constant value = narrow != nullptr ? narrow->raw() : given;
    const std::optional<ExternalPlace> place = store_(value);
    if (!place) return out.add_bytes(9, reinterpret_cast<const char*>(value.data.get()), value.bytes());
    const auto add_entry = [&](const char* key, const std::string& text) {
      pbf_writer entry(out, 13);
      entry.add_string(1, key);
      entry.add_string(2, text);
    };
    add_entry("location", place->location);
    add_entry("offset", std::to_string(place->offset));
    add_entry("length", std::to_string(value.bytes()));
    out.add_int64(14, 1);
  }

  /// Returns ONNX's code for the kind of value.
  int write_value(pbf_writer& out, const ops::Attributes& attributes, const std::string& name) {
    if (const auto* number = attributes.find<double>(name)) {
      out.add_float(2, static_cast<float>(*number));
      return 1;
    }
    if (const auto* number = attributes.find<int64_t>(name)) {
      out.add_int64(3, *number);
      return 2;
    }
    if (const auto* text = attributes.find<std::string>(name)) {
      out.add_string(4, *text);
      return 3;
    }
    if (const auto* tensor = attributes.find<ops::Constant>(name)) {
      add_message(out, 5, [&](pbf_writer& message) { write_tensor(message, *tensor); });
      return 4;
    }
    if (const auto* numbers = attributes.find<std::vector<double>>(name)) {
      for (const double number : *numbers) out.add_float(7, static_cast<float>(number));
      return 6;
    }
    if (const auto* numbers = attributes.find<Dims>(name)) {
      for (const int64_t number : *numbers) out.add_int64(8, number);
      return 7;
    }
    for (const std::string& text : attributes.get<std::vector<std::string>>(name)) out.add_string(9, text);
    return 8;
  }

  void write_node(pbf_writer& out, const FileNode& node) {
    for (const std::string& name : node.inputs) out.add_string(1, name);
    for (const std::string& name : node.outputs) out.add_string(2, name);
    // Runtimes refuse two nodes of one name, which inlining a function twice would give.
    if (!node.name.empty() && node_names_.insert(node.name).second) out.add_string(3, node.name);
    out.add_string(4, node.type);
    for (const std::string& name : node.attribute_names) {
      if (!node.attributes.has(name)) continue;
      pbf_writer attribute(out, 5);
      attribute.add_string(1, name);
      attribute.add_int64(20, write_value(attribute, node.attributes, name));
    }
    for (const auto& inner : node.graphs) {
      pbf_writer attribute(out, 5);
      attribute.add_string(1, inner.attribute);
      add_message(attribute, 6, [&](pbf_writer& message) { write_graph(message, inner.graph, inner.attribute); });
      attribute.add_int64(20, 5);
    }
    if (node.domain.empty()) return;
    out.add_string(7, node.domain);
    domains.insert(node.domain);
  }

  FunctionRef<std::optional<ExternalPlace>(const ops::Constant&)> store_;
  std::set<std::string> node_names_;
};

/// The last text with this tag in a message.
std::string text_in(std::string_view message, uint32_t tag) {
  std::string text;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == tag) text = fields.text();
  }
  return text;
}

/// The version of the format that came with an opset, and at least the first in which weights need not be inputs.
int64_t format_of(int64_t opset) {
  return opset >= 21 ? 10 : opset >= 15 ? 8 : opset >= 12 ? 7 : opset >= 11 ? 6 : opset >= 10 ? 5 : 4;
}

}  // namespace

int64_t code_of(DType dtype) {
  int64_t code = 1;
  while (dtype_of_code(code) != dtype) ++code;
  return code;
}

std::string write_file(const File& file, std::string_view original, const std::map<std::string, std::string>& metadata,
                       FunctionRef<std::optional<ExternalPlace>(const ops::Constant&)> store) {
  std::string bytes;
  pbf_writer out(bytes);
  std::string name;
  std::vector<std::string_view> opsets;
  int64_t format = format_of(*file.opset);
  for (Fields fields(original); fields.next();) {
    switch (const uint32_t tag = fields.tag()) {
      case 1: format = std::max(format, fields.integer()); break;
      case 5: out.add_int64(tag, fields.integer()); break;
      case 2:  // The producer and its version, the domain and the description.
      case 3:
      case 4:
      case 6: out.add_string(tag, fields.text()); break;
      case 14:
        if (const std::string entry = fields.text(); !metadata.contains(text_in(entry, 1))) out.add_string(tag, entry);
        break;
      case 7: name = text_in(fields.bytes(), 2); break;
      case 8: opsets.push_back(fields.bytes()); break;
      default: break;
    }
  }
  for (const auto& [key, value] : metadata) {
    pbf_writer entry(out, 14);
    entry.add_string(1, key);
    entry.add_string(2, value);
  }
  out.add_int64(1, format);
  Writer writer(store);
  {
    pbf_writer graph(out, 7);
    writer.write_graph(graph, file, name.empty() ? "graph" : name);
  }
  add_message(out, 8, [&](pbf_writer& opset) {
    opset.add_string(1, "");
    opset.add_int64(2, *file.opset);
  });
  for (const std::string_view opset : opsets) {
    if (writer.domains.contains(text_in(opset, 1))) out.add_message(8, opset.data(), opset.size());
  }
  return bytes;
}

}  // namespace serrate::onnx
