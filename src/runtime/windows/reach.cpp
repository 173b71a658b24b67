#include "runtime/windows/reach.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/fail.h"

namespace serrate::runtime {
namespace {

[[noreturn]] void refuse(const graph::Graph& graph, const passes::Obstacle& obstacle) {
  fail(ErrorKind::model,
       "{} {}, so no margin makes tiles equal the whole: blend the windows, or give a margin yourself",
       graph.nodes[obstacle.node].label, obstacle.reason);
}

}  // namespace

void refuse_obstacles(const Subject& subject, const Survey& whole) {
  for (const size_t output : subject.outputs) {
    for (size_t direction = 0; direction < subject.directions.size(); ++direction) {
      const passes::Dependence& found = whole.dependence(direction, output);
      if (found.obstacle && whole.lengths[direction] > 1 && element_count(whole.lengths) > 0)
        refuse(whole.sized.graph, *found.obstacle);
      if (found.irregularity && whole.lengths[direction] > subject.directions[direction].size)
        refuse(whole.sized.graph, *found.irregularity);
    }
  }
}

void refuse_differences(const Subject& subject, const Survey& whole, size_t direction,
                        std::span<const Tiling::Stretch> stretches) {
  std::set<int64_t> lengths;
  for (const Tiling::Stretch& stretch : stretches) lengths.insert(stretch.length);
  lengths.erase(whole.lengths[direction]);
  Dims tile = whole.lengths;
  for (const int64_t length : lengths) {
    tile[direction] = length;
    const graph::Graph graph = passes::size_graph(subject.imported, subject.inputs_for(tile)).graph;
    for (const size_t output : subject.outputs) {
      const auto obstacle =
          passes::find_difference(whole.sized.graph, graph, subject.directions[direction].starts, output);
      if (obstacle) refuse(whole.sized.graph, *obstacle);
    }
  }
}

int64_t period_of(const Subject& subject, const Survey& whole, size_t direction) {
  int64_t period = 1;
  for (const size_t output : subject.outputs) {
    const passes::Dependence& found = whole.dependence(direction, output);
    if (!found.field || found.irregularity) continue;
    period = std::min(period / std::gcd(period, found.field->period), whole.lengths[direction]) *
             std::min(found.field->period, whole.lengths[direction]);
  }
  return std::max<int64_t>(period, 1);
}

int64_t reach_of(const Subject& subject, const Survey& whole, size_t direction) {
  double reach = 0;
  for (const size_t output : subject.outputs) {
    const std::optional<passes::ReceptiveField>& field = whole.dependence(direction, output).field;
    if (!field) continue;
    const bool overhangs =
        field->map.edge(0) < -0.5 || field->last_edge() > static_cast<double>(whole.lengths[direction]) - 0.5;
    reach = std::max(reach, std::max(field->before, field->after) + (overhangs ? field->mirrored : 0));
  }
  // An element belongs to the core that holds its centre, which may lie up to half a voxel outside the core's voxels.
  return static_cast<int64_t>(std::min(reach + 0.501, static_cast<double>(whole.lengths[direction])));
}

}  // namespace serrate::runtime
