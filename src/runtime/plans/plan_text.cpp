// What `explain()` says of a plan.

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "graph/control.h"
#include "runtime/plans/plan_set.h"

namespace serrate::runtime {
namespace {

using graph::Expr;
using Mode = passes::Placement::Mode;

std::string remark(const passes::Placement& placement) {
  switch (placement.mode) {
    case Mode::once: return "once for all samples";
    case Mode::view: return "free";
    case Mode::packed: return "packed";
    case Mode::by_offsets: return "packed, with each sample's offsets";
    case Mode::per_sample: break;
  }
  return "per sample: " + placement.reason;
}

}  // namespace

/// Of a plan and its bodies together.
struct Plan::Summary {
  passes::Applied applied;
  std::map<Mode, int> modes;
};

std::string Plan::assumptions_text() const {
  std::map<int, std::string> ranges;
  for (const graph::Type& type : graph_.input_types()) {
    for (const Expr& length : type.shape) {
      const symbolic::Atom* symbol = length.atom();
      if (symbol == nullptr) continue;
      const auto [low, high] = symbol->range;
      ranges[symbol->slot] = high < passes::usual_lengths.high ? fmt::format("{} <= {} <= {}", low, symbol->name, high)
                                                               : fmt::format("{} >= {}", symbol->name, low);
    }
  }
  std::string text;
  for (const auto& [slot, range] : ranges) text += (text.empty() ? ", where " : " and ") + range;
  return text;
}

std::string Plan::node_remark(size_t node) const {
  const graph::Node& found = graph_.nodes[node];
  std::string text = remark(placement(node));
  const auto is_node = [&](const Step& step) { return step.node == node; };
  const bool is_hoisted = is_loop_body_ && std::ranges::none_of(repeated_schedule_.once, is_node) &&
                          std::ranges::none_of(repeated_schedule_.varying, is_node);
  if (is_hoisted) text += "; in the first iteration alone";
  if (!backend().has_own_memory() || graph_[found.outputs[0]].device != ops::Device::host) return text;
  return text + (reads_download(found) ? "; on the host, after a wait" : "; on the host");
}

std::string Plan::devices_text() const {
  if (!backend().has_own_memory()) return "";
  int on_host = 0;
  int on_device = 0;
  bool is_downloading = false;
  std::string waits;
  for (size_t index = 0; index < graph_.nodes.size(); ++index) {
    const graph::Node& node = graph_.nodes[index];
    const ops::Device device = graph_[node.outputs[0]].device;
    if (placement(index).mode != Mode::view) ++(device == ops::Device::host ? on_host : on_device);
    is_downloading = is_downloading || device == ops::Device::download;
    const bool sizes_on_device = device == ops::Device::backend && dynamic_cast<const ops::Producer*>(node.op.get());
    if (!sizes_on_device && !(is_downloading && reads_download(node))) continue;
    waits += fmt::format("{} at {}, ", sizes_on_device ? "for a shape" : "for the input", node.label);
    is_downloading = false;
  }
  return fmt::format("{} nodes run on the device, and {} on the host. The host waits {}{}.\n", on_device, on_host,
                     waits, waits.empty() ? "only for the results" : "and for the results");
}

const Plan* Plan::usual_body(size_t node, size_t body) const try {
  return as_control(graph_.nodes[node])->bodies()[body].error.empty() ? &bodies_[node][body]->first() : nullptr;
} catch (const Error&) {
  return nullptr;  // The run that reaches the body gets the error.
}

void Plan::add_to(Summary& summary) const {
  for (const auto& [name, count] : applied_) {
    const auto found = std::ranges::find(summary.applied, name, &passes::Applied::value_type::first);
    (found != summary.applied.end() ? *found : summary.applied.emplace_back(name, 0)).second += count;
  }
  for (size_t node = 0; node < graph_.nodes.size(); ++node) {
    ++summary.modes[placement(node).mode];
    for (size_t body = 0; body < bodies_[node].size(); ++body) {
      if (const Plan* plan = usual_body(node, body)) plan->add_to(summary);
    }
  }
}

std::string Plan::graph_text() const {
  const auto body_text = [&](size_t node, size_t body) {
    const Plan* plan = usual_body(node, body);
    return plan != nullptr ? std::optional(plan->graph_text()) : std::nullopt;
  };
  return graph::print(
      graph_, [&](size_t node) { return node_remark(node); }, body_text);
}

std::string Plan::explain() const {
  Summary summary;
  add_to(summary);
  std::string fused;
  for (const auto& [name, count] : summary.applied)
    fused += fmt::format("{}{} x{}", fused.empty() ? "" : ", ", name, count);
  std::map<Mode, int>& modes = summary.modes;
  const int packed = modes[Mode::packed] + modes[Mode::by_offsets];
  return fmt::format(
      "Fused: {}.\nUnder map, {} nodes run packed, {} per sample and {} once; {} are views, which cost nothing.\n"
      "{}This is the plan for one sample of the types below{}. Others take a more general one.\n{}",
      fused.empty() ? "nothing" : fused, packed, modes[Mode::per_sample], modes[Mode::once], modes[Mode::view],
      devices_text(), assumptions_text(), graph_text());
}

}  // namespace serrate::runtime
