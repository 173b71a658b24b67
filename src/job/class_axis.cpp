#include "job/class_axis.h"

#include <algorithm>
#include <array>

#include "base/dims.h"
#include "passes/receptive_field.h"
#include "passes/sizing.h"

namespace serrate::job {
namespace {

/// Stands in for an open length while axes are followed. Most networks can halve it as often as they need to.
constexpr int64_t probe_length = 64;

/// The axes of the output that continue an axis of an input, as its tokens and voxels do. Nothing if that is unknown.
std::optional<std::vector<int64_t>> continued_axes(const graph::Graph& graph, size_t output) {
  std::vector<ops::Constant> inputs;
  for (const graph::Type& type : graph.input_types()) {
    Dims shape;
    for (const graph::Expr& length : type.shape) {
      shape.push_back(length.known().value_or(shape.empty() ? 1 : probe_length));
    }
    inputs.push_back({type.dtype, std::move(shape), nullptr});
  }
  const passes::SizedGraph sized = passes::size_graph(graph, inputs);
  if (sized.failure) return std::nullopt;
  const graph::ValueId id = sized.graph.outputs[output].value;
  std::vector<int64_t> axes;
  for (size_t input = 0; input < inputs.size(); ++input) {
    for (int64_t axis = 0; axis < std::ssize(inputs[input].shape); ++axis) {
      if (inputs[input].shape[axis] < 2) continue;
      const passes::Dependence found = passes::dependences(sized.graph, std::array{passes::Start{input, axis}})[id];
      if (found.field) axes.push_back(found.field->position.axis);
    }
  }
  return axes;
}

}  // namespace

std::optional<int> find_class_axis(const graph::Graph& graph, const ValueInfo& output, bool has_batch_axis) {
  const int first = has_batch_axis ? 1 : 0;
  const auto rank = static_cast<int>(output.shape.size());
  std::vector<int> ones;
  std::vector<int> fixed;
  for (int axis = first; axis < rank; ++axis) {
    if (const auto* length = std::get_if<int64_t>(&output.shape[axis])) (*length == 1 ? ones : fixed).push_back(axis);
  }
  // A classifier that pools over the whole image may keep the spatial axes, as in (C, 1, 1).
  const bool is_pooled = rank - first >= 3 && std::ssize(ones) == rank - first - 1 && ones.front() != first;
  if (rank - first == 1 || is_pooled) return first;
  if (ones.size() + fixed.size() == 1) return fixed.empty() ? ones[0] : fixed[0];
  const auto port = std::find_if(graph.outputs.begin(), graph.outputs.end(),
                                 [&](const graph::Port& own) { return own.name == output.name; });
  if (const graph::Node* last = graph.producer(port->value); last != nullptr && last->op->name().ends_with("softmax")) {
    return normalize_axis(static_cast<int>(last->op->attributes().integer("axis", -1)), rank);
  }
  if (!fixed.empty()) {
    const std::optional<std::vector<int64_t>> continued = continued_axes(graph, port - graph.outputs.begin());
    if (!continued) return std::nullopt;
    std::erase_if(fixed, [&](int axis) { return std::count(continued->begin(), continued->end(), axis) > 0; });
  }
  const std::vector<int>& left = fixed.empty() ? ones : fixed;
  return left.size() == 1 ? std::optional(left[0]) : std::nullopt;
}

}  // namespace serrate::job
