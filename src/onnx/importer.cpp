#include "onnx/importer.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/plain_text.h"
#include "base/types.h"
#include "graph/budget.h"
#include "onnx/scope.h"
#include "onnx/support.h"

namespace serrate::onnx {
namespace {

/// A prediction only saves time, so it folds little.
constexpr int64_t predicted_bytes = int64_t{16} << 20;

ValueIds add_inputs(const File& file, graph::Builder& graph) {
  std::set<std::string> names;
  for (const Declaration& input : file.inputs) {
    for (const Declaration::Length& length : *input.shape) {
      if (const auto* name = std::get_if<std::string>(&length)) names.insert(*name);
    }
  }
  int slots = 0;
  ValueIds inputs;
  for (const Declaration& input : file.inputs) {
    graph::Type type{*dtype_of_code(input.type_code), {}};
    for (const Declaration::Length& length : *input.shape) {
      if (const auto* number = std::get_if<int64_t>(&length)) {
        if (*number > symbolic::longest) {
          fail(ErrorKind::model, "input \"{}\" has an axis longer than {}", shown(input.name), symbolic::longest);
        }
        type.shape.emplace_back(*number);
        continue;
      }
      std::string name = shown(std::get<std::string>(length));
      if (name.empty()) {
        name = fmt::format("{}_{}", shown(input.name), type.rank());
        while (!names.insert(name).second) name += fmt::format("_{}", slots);
      }
      type.shape.push_back(graph::Expr::symbol(name, slots++));
    }
    inputs.push_back(graph.input(input.name, type));
  }
  return inputs;
}

/// Adds the steps of typing each node once, and the bytes of the weights.
void measure(const FileGraph& file, graph::Budget& size) {
  for (const auto& [name, value] : file.weights) size.bytes += value.bytes();
  size.steps += std::ssize(file.inputs) + std::ssize(file.weights);
  for (const FileNode& node : file.nodes) {
    size.steps += 1 + std::ssize(node.inputs);
    if (const auto* value = node.attributes.find<Constant>("value")) size.bytes += value->bytes();
    for (const auto& [name, inner] : node.graphs) measure(inner, size);
    if (!node.function) continue;
    // All calls share the function's constants.
    const int64_t bytes = size.bytes;
    measure(*node.function, size);
    size.bytes = bytes;
  }
}

graph::Budget budget_for(const File& file) {
  graph::Budget size{0, 0};
  measure(file, size);
  return {graph::steps_to_allow(size.steps), graph::bytes_to_allow(size.bytes)};
}

Imported import_once(const File& file, Guesses& guesses, const Observer& observer) {
  Context context(guesses);
  context.observer = observer;
  for (const std::string& repair : file.repairs) context.note_repair(repair);
  Level level(context);
  Scope scope(level, nullptr, file.opset.value_or(0), "");
  const ValueIds results = scope.import(file, add_inputs(file, level.graph));
  if (results.empty()) fail(ErrorKind::model, "the graph has no outputs");
  std::vector<graph::Port> outputs;
  std::vector<bool> is_guessed;
  for (const ValueId id : results) {
    const std::string& name = file.outputs[outputs.size()].name;
    if (is_object(id))
      fail(ErrorKind::model, "output \"{}\" is no tensor, which Serrate does not support", shown(name));
    outputs.push_back({name, id});
    is_guessed.push_back(scope.rests_on_guess(name));
  }
  return {std::move(level.graph).finish(std::move(outputs)), std::move(context.repairs), guesses.made(),
          std::move(is_guessed)};
}

/// The name of a length promises nothing, so only a rank or a number can be contradicted.
bool contradicts(const std::vector<Declaration::Length>& declared, const graph::Lengths& shape) {
  const auto agree = [](const Declaration::Length& length, const graph::Expr& real) {
    const auto* number = std::get_if<int64_t>(&length);
    return number == nullptr || real == *number || !real.is_closed();
  };
  return !std::equal(declared.begin(), declared.end(), shape.begin(), shape.end(), agree);
}

std::string declared_text(const std::vector<Declaration::Length>& shape) {
  std::string text;
  for (const Declaration::Length& length : shape) {
    const auto* number = std::get_if<int64_t>(&length);
    text += (&length == shape.data() ? "" : ", ") + (number ? std::to_string(*number) : std::get<std::string>(length));
  }
  return "[" + shown(text) + "]";
}

}  // namespace

bool has_declared_ranks(const File& file, const graph::Graph& graph) {
  const auto agree = [&](const Declaration& output, const graph::Port& port) {
    return !output.shape || output.shape->size() == graph[port.value].rank();
  };
  return std::equal(file.outputs.begin(), file.outputs.end(), graph.outputs.begin(), agree);
}

Imported import_file(const File& file, const Decisions& known, const Observer& observer, const Decisions& likely) {
  check_support(file);
  // Several sets of guesses may give a graph that can be typed. Prefer one whose outputs have the declared ranks.
  std::optional<Imported> best;
  Guesses guesses(known, likely);
  const auto attempt = [&] {
    Imported imported = import_once(file, guesses, observer);
    const bool is_final = !known.empty() || has_declared_ranks(file, imported.graph);
    if (is_final || !best) best = std::move(imported);
    if (!is_final) fail(ErrorKind::model, "an output has another rank than it is declared with");
  };
  try {
    graph::with_budget(budget_for(file), [&] { guesses.try_until_typed(attempt); });
  } catch (const Error&) {
    if (!best) throw;
  }
  return std::move(*best);
}

Decisions predict_decisions(const File& file, const Decisions& known, std::span<const Constant> inputs) {
  Guesses guesses(known);
  try {
    graph::with_budget({budget_for(file).steps, predicted_bytes}, [&] {
      Context context(guesses);
      Level level(context);
      ValueIds constants;
      for (const Constant& input : inputs) constants.push_back(level.graph.constant(input));
      Scope(level, nullptr, file.opset.value_or(0), "").import(file, constants);
    });
  } catch (const Error&) {
    // The decisions up to the error hold. If the inputs are at fault, the run will say so.
  }
  return guesses.certain();
}

std::vector<std::string> contradictions(const std::vector<Declaration>& declared, const graph::Graph& graph) {
  std::vector<std::string> repairs;
  for (size_t index = 0; index < declared.size(); ++index) {
    const Declaration& output = declared[index];
    const graph::Type& type = graph[graph.outputs[index].value];
    const auto report = [&](const std::string& what) {
      repairs.push_back(fmt::format("output \"{}\" is declared {}, and the graph makes it {}", shown(output.name), what,
                                    type.text()));
    };
    if (output.type_code != 0 && dtype_of_code(output.type_code) != type.dtype) report(name_of_code(output.type_code));
    if (output.shape && contradicts(*output.shape, type.shape)) report(declared_text(*output.shape));
  }
  return repairs;
}

}  // namespace serrate::onnx
