#include "runtime/serving/session.h"

#include <algorithm>

#include "base/fail.h"
#include "base/fork_delay.h"
#include "base/plain_text.h"
#include "graph/builder.h"
#include "runtime/program.h"
#include "runtime/serving/sequence_ports.h"
#include "runtime/serving/unpadding.h"

namespace serrate::runtime {
namespace {

using DeclaredLength = onnx::Declaration::Length;

template <class Declarations>
void fix_lengths(Declarations& declarations, const std::map<std::string, int64_t>& lengths) {
  for (onnx::Declaration& declared : declarations) {
    if (!declared.shape) continue;
    for (DeclaredLength& length : *declared.shape) {
      const auto* name = std::get_if<std::string>(&length);
      if (name != nullptr && lengths.contains(*name)) length = lengths.at(*name);
    }
  }
}

template <class Named>
const Named* find_named(const std::vector<Named>& items, std::string_view name) {
  const auto found = std::ranges::find(items, name, &Named::name);
  return found != items.end() ? &*found : nullptr;
}

bool names_a_length(const std::vector<onnx::Port>& inputs, const DeclaredLength& length) {
  return std::ranges::any_of(
      inputs, [&](const onnx::Port& input) { return input.shape && std::ranges::count(*input.shape, length) > 0; });
}

using DeclaredShape = std::optional<std::vector<DeclaredLength>>;

/// For a result of an If, or a copy of one: the lengths on which the declarations of its two branches agree.
DeclaredShape shape_in_branches(const onnx::FileGraph& graph, std::string_view name) {
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const size_t place = std::ranges::find(node->outputs, name) - node->outputs.begin();
    if (place == node->outputs.size()) continue;
    if (node->type == "Identity" && !node->inputs.empty()) {
      name = node->inputs[0];
      continue;
    }
    const auto declared = [&](std::string_view side) {
      const onnx::FileGraph* branch = node->graph(side);
      return branch != nullptr && place < branch->outputs.size() ? branch->outputs[place].shape : std::nullopt;
    };
    DeclaredShape shape = declared("then_branch");
    const DeclaredShape other = declared("else_branch");
    if (!shape || !other || shape->size() != other->size()) break;
    for (size_t axis = 0; axis < shape->size(); ++axis) {
      if ((*shape)[axis] != (*other)[axis]) (*shape)[axis] = std::string();
    }
    return shape;
  }
  return std::nullopt;
}

/// A file that wraps two models in an If often names its lengths only there.
void name_from_branches(onnx::Port& output, const onnx::FileGraph& graph) {
  if (!output.shape || std::ranges::count(*output.shape, DeclaredLength(std::string())) == 0) return;
  const DeclaredShape inner = shape_in_branches(graph, output.name);
  if (!inner || inner->size() != output.shape->size()) return;
  for (size_t axis = 0; axis < inner->size(); ++axis) {
    if ((*output.shape)[axis] == DeclaredLength(std::string())) (*output.shape)[axis] = (*inner)[axis];
  }
}

/// A number from the graph replaces whatever the file has. A name from it fills a gap, if it is an input's.
void complete_output(onnx::Port& output, const ValueInfo& typed, const std::vector<onnx::Port>& inputs) {
  if (output.type_code == 0) output.type_code = onnx::code_of_dtype(typed.dtype);
  if (!typed.has_rank) return;
  if (!output.shape || output.shape->size() != typed.shape.size())
    output.shape.emplace(typed.shape.size(), std::string());
  for (size_t axis = 0; axis < typed.shape.size(); ++axis) {
    DeclaredLength& length = (*output.shape)[axis];
    const DeclaredLength& found = typed.shape[axis];
    const bool is_gap = length == DeclaredLength(std::string());
    if (std::holds_alternative<int64_t>(found) || (is_gap && names_a_length(inputs, found))) length = found;
  }
}

}  // namespace

Session::Session(std::span<const std::byte> bytes, const SessionOptions& options) {
  try {
    interface_ = onnx::read_interface(bytes);
  } catch (const Error& error) {
    throw UnreadableFile(error);
  }
  const auto read = [&] {
    onnx::File file = onnx::read_file(bytes, options.folder);
    fix_lengths(file.inputs, options.lengths);
    fix_lengths(interface_.inputs, options.lengths);
    for (onnx::Port& output : interface_.outputs) name_from_branches(output, file);
    replace_sequence_ports(file, interface_);
    return file;
  };
  program_ = Program::compile(read, {}, options.model);
  complete_interface();

  using Unpad = SessionOptions::Unpad;
  if (options.unpad == Unpad::never) return;
  try {
    unpadder_ = std::make_unique<Unpadder>(*program_, interface_.outputs, options.unpad == Unpad::always);
  } catch (const Error&) {
    if (options.unpad == Unpad::always) graph::rethrow_at("cannot unpad");
  }
}

Session::~Session() = default;

void Session::complete_interface() {
  const Signature& signature = program_->signature();
  const std::map<std::string_view, bool> is_required = [&] {
    std::map<std::string_view, bool> found;
    for (const ValueInfo& input : signature.optional_inputs()) found[input.name] = false;
    for (const ValueInfo& input : signature.inputs()) found[input.name] = true;
    return found;
  }();
  for (onnx::Port& input : std::exchange(interface_.inputs, {})) {
    const auto found = is_required.find(input.name);
    if (found == is_required.end() && !input.is_sequence) continue;
    (input.is_sequence || found->second ? interface_.inputs : optional_inputs_).push_back(std::move(input));
  }
  for (onnx::Port& output : interface_.outputs) {
    const ValueInfo* typed = find_named(program_->loaded().known_outputs(), output.name);
    if (typed != nullptr) complete_output(output, *typed, interface_.inputs);
  }
}

const onnx::Port* Session::find_input(std::string_view name) const {
  const onnx::Port* required = find_named(interface_.inputs, name);
  return required != nullptr ? required : find_named(optional_inputs_, name);
}

std::vector<Session::Value> Session::run(std::vector<std::string> names, const std::map<std::string, Value>& inputs,
                                         const std::stop_token& stop) const {
  NamedTensors tensors;
  for (const auto& [name, value] : inputs) {
    const onnx::Port* input = find_input(name);
    const Tensor* tensor = std::get_if<Tensor>(&value);
    if ((input != nullptr && input->is_sequence) != (tensor == nullptr)) {
      fail(ErrorKind::model, "input \"{}\": expected {}", shown(name),
           tensor != nullptr ? "a list of arrays" : "an array");
    }
    if (tensor == nullptr) {
      add_sequence(tensors, *input, std::get<std::vector<Tensor>>(value));
      continue;
    }
    // Programs give a scalar the shape (1,), since ONNX Runtime lets them.
    const bool is_scalar = input != nullptr && input->shape && input->shape->empty();
    tensors.emplace(name, is_scalar && tensor->ndim() > 0 && tensor->numel() == 1 ? tensor->reshape({}) : *tensor);
  }

  if (names.empty()) {
    for (const onnx::Port& output : interface_.outputs) names.push_back(output.name);
  }
  RunOptions options{std::vector<std::string>(), stop};
  std::vector<const onnx::Port*> sequences;
  for (const std::string& name : names) {
    const onnx::Port* output = find_named(interface_.outputs, name);
    sequences.push_back(output != nullptr && output->is_sequence ? output : nullptr);
    sequences.back() != nullptr ? ask_for_sequence(*options.outputs, *output) : options.outputs->push_back(name);
  }

  const NamedTensors results = unpadder_ ? unpadder_->run(tensors, options) : runtime::run(*program_, tensors, options);
  std::vector<Value> values;
  for (size_t index = 0; index < names.size(); ++index) {
    values.push_back(sequences[index] != nullptr ? Value(take_sequence(results, *sequences[index]))
                                                 : Value(results.at(names[index])));
  }
  return values;
}

}  // namespace serrate::runtime
