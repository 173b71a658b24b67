#include "job/output_axes.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/dims.h"
#include "passes/axis_position.h"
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

/// The graph with numbers for its lengths, which the operators need to tell where axes go. Nothing if it refuses them.
std::optional<graph::Graph> with_probe_lengths(const graph::Graph& graph) {
  std::vector<ops::Constant> inputs;
  for (const graph::Type& type : graph.input_types()) {
    Dims shape;
    for (const graph::Expr& length : type.shape) {
      shape.push_back(length.known().value_or(shape.empty() ? 1 : probe_length));
    }
    inputs.push_back({type.dtype, std::move(shape), nullptr});
  }
  passes::SizedGraph sized = passes::size_graph(graph, inputs);
  if (sized.failure) return std::nullopt;
  return std::move(sized.graph);
}

/// The axes of the output that continue an input's axes from `first_axis` on, as its tokens and voxels do.
std::vector<int64_t> continued_axes(const graph::Graph& sized, size_t output, int64_t first_axis) {
  const graph::ValueId id = sized.outputs[output].value;
  std::vector<int64_t> axes;
  for (size_t input = 0; input < sized.inputs.size(); ++input) {
    const graph::Type& type = sized[sized.inputs[input].value];
    for (int64_t axis = first_axis; axis < std::ssize(type.shape); ++axis) {
      if (type.shape[axis].constant() < 2) continue;
      const passes::Dependence found = passes::dependences(sized, std::array{passes::Start{input, axis}})[id];
      if (found.field && found.field->position.length > 1) axes.push_back(found.field->position.axis);
    }
  }
  return axes;
}

/// The one axis along which the output's last node weighs its input's elements against each other, as a softmax does.
std::optional<int> normalized_axis(const graph::Graph& sized, size_t output) {
  const graph::ValueId id = sized.outputs[output].value;
  const graph::Node* last = sized.producer(id);
  if (last == nullptr || last->inputs.size() != 1 || last->outputs.size() != 1) return std::nullopt;
  if (sized[last->inputs[0]].shape != sized[id].shape || !ops::to_numbers(sized[id].shape)) return std::nullopt;
  const passes::LinkedNode node(sized, *last);
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(sized[id].shape); ++axis) {
    const std::optional<ops::AxisLink> link = node.link(0, axis, 0);
    if (link && link->axis == axis && link->sees_all) axes.push_back(axis);
  }
  return axes.size() == 1 ? std::optional(axes[0]) : std::nullopt;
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
  const std::optional<graph::Graph> sized = with_probe_lengths(graph);
  if (!sized) return std::nullopt;
  if (const std::optional<int> axis = normalized_axis(*sized, place)) return axis;
  if (!fixed.empty()) {
    const std::vector<int64_t> continued = continued_axes(*sized, place, 0);
    std::erase_if(fixed, [&](int axis) { return std::count(continued.begin(), continued.end(), axis) > 0; });
  }
  const std::vector<int>& left = fixed.empty() ? ones : fixed;
  return left.size() == 1 ? std::optional(left[0]) : std::nullopt;
}

bool continues_spatial_axis(const graph::Graph& graph, const ValueInfo& output) {
  const std::optional<graph::Graph> sized = with_probe_lengths(graph);
  // The batch and the channels come first.
  return sized && !continued_axes(*sized, place_of(graph, output), 2).empty();
}

}  // namespace serrate::job
