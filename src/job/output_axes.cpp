#include "job/output_axes.h"

#include <algorithm>
#include <array>

#include "base/dims.h"
#include "passes/receptive_field.h"
#include "passes/sizing.h"

namespace serrate::job {
namespace {

/// Stands in for an open length while axes are followed. Most networks can halve it as often as they need to.
constexpr int64_t probe_length = 64;

size_t place_of(const graph::Graph& graph, const ValueInfo& output) {
  const auto is_it = [&](const graph::Port& port) { return port.name == output.name; };
  return std::find_if(graph.outputs.begin(), graph.outputs.end(), is_it) - graph.outputs.begin();
}

/// The axes of the output that continue an input's axes from `first_axis` on, as its tokens and voxels do. Nothing if
/// that is unknown.
std::optional<std::vector<int64_t>> continued_axes(const graph::Graph& graph, size_t output, int64_t first_axis) {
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
    for (int64_t axis = first_axis; axis < std::ssize(inputs[input].shape); ++axis) {
      if (inputs[input].shape[axis] < 2) continue;
      const passes::Dependence found = passes::dependences(sized.graph, std::array{passes::Start{input, axis}})[id];
      if (found.field && found.field->position.length > 1) axes.push_back(found.field->position.axis);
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
  const size_t place = place_of(graph, output);
  const graph::Node* last = graph.producer(graph.outputs[place].value);
  if (last != nullptr && last->op->name().ends_with("softmax")) {
    return normalize_axis(static_cast<int>(last->op->attributes().integer("axis", -1)), rank);
  }
  if (!fixed.empty()) {
    const std::optional<std::vector<int64_t>> continued = continued_axes(graph, place, 0);
    if (!continued) return std::nullopt;
    std::erase_if(fixed, [&](int axis) { return std::count(continued->begin(), continued->end(), axis) > 0; });
  }
  const std::vector<int>& left = fixed.empty() ? ones : fixed;
  return left.size() == 1 ? std::optional(left[0]) : std::nullopt;
}

bool continues_spatial_axis(const graph::Graph& graph, const ValueInfo& output) {
  // The batch and the channels come first.
  const std::optional<std::vector<int64_t>> continued = continued_axes(graph, place_of(graph, output), 2);
  return continued && !continued->empty();
}

}  // namespace serrate::job
