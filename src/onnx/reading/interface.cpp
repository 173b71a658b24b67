// The numbers below are the field tags of onnx.proto.

#include "onnx/reading/interface.h"

#include "base/fail.h"
#include "onnx/reading/wire.h"

namespace serrate::onnx {
namespace {

void read_port_tensor(std::string_view message, Port& port) {
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) port.type_code = static_cast<int>(fields.integer());
    if (fields.tag() != 2) continue;
    port.shape.emplace();
    for (Fields axes(fields.bytes()); axes.next();) {
      if (axes.tag() != 1) continue;
      // No tensor has more axes, and two bytes of a file can stand for one.
      if (port.shape->size() > max_rank) break;
      Declaration::Length& length = port.shape->emplace_back(std::string());
      for (Fields axis(axes.bytes()); axis.next();) {
        if (axis.tag() == 2) length = axis.text();
        if (const int64_t number = axis.tag() == 1 ? axis.integer() : -1; number >= 0) length = number;
      }
    }
  }
}

void read_port_type(std::string_view message, Port& port) {
  for (Fields kinds(message); kinds.next();) {
    if (kinds.tag() == 1) read_port_tensor(kinds.bytes(), port);
    if (kinds.tag() != 4 || port.is_sequence) continue;
    port.is_sequence = true;
    for (Fields fields(kinds.bytes()); fields.next();) {
      if (fields.tag() == 1) read_port_type(fields.bytes(), port);
    }
  }
}

Port read_port(std::string_view message) {
  Port port;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) port.name = fields.text();
    if (fields.tag() == 2) read_port_type(fields.bytes(), port);
  }
  return port;
}

void read_graph_interface(std::string_view message, Interface& interface) {
  for (Fields fields(message); fields.next();) {
    switch (fields.tag()) {
      case 2: interface.graph_name = fields.text(); break;
      case 10: interface.graph_description = fields.text(); break;
      case 11: interface.inputs.push_back(read_port(fields.bytes())); break;
      case 12: interface.outputs.push_back(read_port(fields.bytes())); break;
      default: break;
    }
  }
}

void read_property(std::string_view message, Interface& interface) {
  std::string key;
  std::string value;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) key = fields.text();
    if (fields.tag() == 2) value = fields.text();
  }
  interface.properties[key] = std::move(value);
}

}  // namespace

Interface read_interface(std::span<const std::byte> model) try {
  Interface interface;
  for (Fields fields({reinterpret_cast<const char*>(model.data()), model.size()}); fields.next();) {
    switch (fields.tag()) {
      case 2: interface.producer = fields.text(); break;
      case 4: interface.domain = fields.text(); break;
      case 5: interface.version = fields.integer(); break;
      case 6: interface.description = fields.text(); break;
      case 7: read_graph_interface(fields.bytes(), interface); break;
      case 14: read_property(fields.bytes(), interface); break;
      default: break;
    }
  }
  return interface;
} catch (const protozero::exception&) {
  fail(ErrorKind::model, "the file is damaged or is no ONNX model: its {} bytes do not parse", model.size());
}

std::string type_text(const Port& port) {
  std::string element = name_of_code(port.type_code);
  if (element == "float32") element = "float";
  if (element == "float64") element = "double";
  return port.is_sequence ? "seq(tensor(" + element + "))" : "tensor(" + element + ")";
}

int code_of_dtype(DType dtype) {
  int code = 1;
  while (dtype_of_code(code) != dtype) ++code;
  return code;
}

}  // namespace serrate::onnx
