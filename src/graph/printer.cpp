#include <fmt/core.h>

#include <set>

#include "base/plain_text.h"
#include "graph/control.h"

namespace serrate::graph {
namespace {

template <class Items, class Text>
std::string joined(const Items& items, const Text& text_of) {
  std::string text;
  for (const auto& item : items) text += (&item == &*items.begin() ? "" : ", ") + text_of(item);
  return text;
}

/// Inputs and outputs keep their names, and other values are numbered as they appear.
class Names {
 public:
  explicit Names(const Graph& graph) : graph_(graph), names_(graph.values.size()) {
    for (const auto* ports : {&graph.inputs, &graph.outputs}) {
      for (const Port& port : *ports) {
        if (names_[port.value].empty()) names_[port.value] = shown(port.name);
        taken_.insert(port.name);
      }
    }
  }

  std::string operator()(ValueId id) {
    if (id == omitted) return "none";
    if (graph_[id].is_constant()) return ops::constant_text(graph_[id].constant());
    while (names_[id].empty()) {
      if (const std::string number = std::to_string(next_++); !taken_.contains(number)) names_[id] = number;
    }
    return "%" + names_[id];
  }

 private:
  const Graph& graph_;
  std::vector<std::string> names_;
  std::set<std::string> taken_;
  int next_ = 0;
};

std::string settings_text(ops::Attributes attributes) {
  // The type of the result says these, or the lines that follow. The last two are for the passes and the runtime alone.
  for (const char* name : {"shape", "type", "to", "bodies", "written", "key"}) attributes.erase(name);
  const std::string text = attributes.text();
  return text.empty() ? "" : fmt::format(" {{{}}}", plain_text(text));
}

std::string bodies_text(const Node& node, FunctionRef<std::optional<std::string>(size_t)> given) {
  const Control* control = as_control(node);
  if (control == nullptr) return "";
  std::string text;
  for (size_t index = 0; index < control->bodies().size(); ++index) {
    const Body& body = control->bodies()[index];
    std::optional<std::string> lines = body.error.empty() ? given(index) : "fails: " + plain_text(body.error);
    if (!lines) lines = print(body.graph);
    text += "    ";
    for (const char letter : *lines) {
      text += letter == '\n' ? "\n    " : std::string(1, letter);
    }
    text += "\n";
  }
  return text;
}

}  // namespace

std::string print(const Graph& graph, FunctionRef<std::string(size_t)> remark,
                  FunctionRef<std::optional<std::string>(size_t, size_t)> body_text) {
  Names names(graph);
  const auto name = [&](ValueId id) { return names(id); };
  const auto type = [&](ValueId id) { return graph[id].text(); };
  const auto declaration = [&](const Port& port) { return fmt::format("%{}: {}", shown(port.name), type(port.value)); };
  std::string text = fmt::format("graph({}) {{\n", joined(graph.inputs, declaration));
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    const std::string comment = remark(index);
    text += fmt::format("  {} = {}({}){} : {}{}{}\n", joined(node.outputs, name), node.op->name(),
                        joined(node.inputs, name), settings_text(node.op->attributes()), joined(node.outputs, type),
                        comment.empty() ? "" : "  # ", comment);
    text += bodies_text(node, [&](size_t body) { return body_text(index, body); });
  }
  const auto result = [&](const Port& port) {
    const std::string value = name(port.value);
    return value == "%" + shown(port.name) ? value : fmt::format("{} as %{}", value, shown(port.name));
  };
  return text + fmt::format("  return {}\n}}", joined(graph.outputs, result));
}

std::string print(const Graph& graph, FunctionRef<std::string(size_t)> remark) {
  return print(graph, remark, [](size_t, size_t) { return std::optional<std::string>(); });
}

std::string print(const Graph& graph) {
  return print(graph, [](size_t) { return std::string(); });
}

}  // namespace serrate::graph
