#pragma once

// What a file says of itself and of its inputs and outputs, in its own words.

#include <cstddef>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "onnx/reading/file.h"

namespace serrate::onnx {

/// Unlike a `Declaration`, it keeps every name of a length. Of a sequence it has the type and shape of the items.
struct Port : Declaration {
  bool is_sequence = false;
};

struct Interface {
  /// With those that are weights too.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::string producer;
  std::string domain;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  /// The largest number stands for none, as in ONNX Runtime.
  int64_t version = std::numeric_limits<int64_t>::max();
  std::map<std::string, std::string> properties;
};

/// It skips the nodes and the weights, so it is quick. Throws an `ErrorKind::model` for a damaged file.
Interface read_interface(std::span<const std::byte> model);

/// As the standard spells it: "tensor(float)", "seq(tensor(int64))".
std::string type_text(const Port& port);
/// ONNX's code for an element type.
int code_of_dtype(DType dtype);

}  // namespace serrate::onnx
