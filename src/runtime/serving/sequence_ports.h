#pragma once

// A graph has only tensors, so a sequence goes in or out as two: all its elements, and a row for each item's shape.

#include <string>
#include <vector>

#include "onnx/reading/interface.h"
#include "serrate/model.h"

namespace serrate::runtime {

/// Gives the file those two in place of each input and output that is a sequence of tensors.
void replace_sequence_ports(onnx::File& file, const onnx::Interface& interface);

/// Throws unless the items have the declared type and rank.
void add_sequence(NamedTensors& inputs, const onnx::Port& input, const std::vector<Tensor>& items);
/// Adds the names of the two that stand for an output.
void ask_for_sequence(std::vector<std::string>& names, const onnx::Port& output);
std::vector<Tensor> take_sequence(const NamedTensors& results, const onnx::Port& output);

}  // namespace serrate::runtime
