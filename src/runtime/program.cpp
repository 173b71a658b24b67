#include "runtime/program.h"

#include "base/fail.h"
#include "base/fork_delay.h"
#include "base/parallel.h"
#include "graph/control.h"
#include "runtime/variants.h"

namespace serrate::runtime {
namespace {

std::vector<ValueInfo> describe(const graph::Graph& graph, const std::vector<graph::Port>& ports) {
  std::vector<ValueInfo> infos;
  for (const graph::Port& port : ports) {
    ValueInfo& info = infos.emplace_back(ValueInfo{port.name, graph[port.value].dtype, {}});
    for (const graph::Expr& length : graph[port.value].shape) {
      if (length.is_constant()) {
        info.shape.emplace_back(length.constant());
      } else {
        info.shape.emplace_back(length.text());
      }
    }
  }
  return infos;
}

/// The graph as people are shown it: with the file's names for lengths, where it can be typed so.
graph::Graph as_declared(const graph::Graph& imported) {
  try {
    return passes::specialize(imported, {.not_empty = true, .names_agree = true});
  } catch (const Error&) {
    return passes::specialize(imported, {});
  }
}

/// Does what all plans share, to the graph and to the bodies in it.
void prepare(graph::Graph& graph, const Switches& switches, DType precision) {
  for (graph::Node& node : graph.nodes) {
    const auto* control = dynamic_cast<const graph::Control*>(node.op.get());
    if (control == nullptr) continue;
    std::vector<graph::Body> bodies = control->bodies();
    for (graph::Body& body : bodies) prepare(body.graph, switches, precision);
    node.op = control->with(std::move(bodies));
  }
  passes::pack_weights(graph, switches.off, precision);
}

}  // namespace

Program::Program(onnx::File file, const ModelOptions& options) : Program(file, {}, options) {
  if (!assumed_.empty()) variants_ = std::make_unique<Variants>(std::move(file), options, *this);
}

Program::~Program() = default;

Program::Program(const onnx::File& file, const onnx::Decisions& known, const ModelOptions& options)
    : switches_(Switches::from_environment()),
      threads_(options.threads),
      precision_(options.precision == "bfloat16" ? DType::bfloat16 : DType::float32) {
  onnx::Imported imported = onnx::import_file(file, known);
  imported_ = std::move(imported.graph);
  assumed_ = std::move(imported.assumed);
  prepare(imported_, switches_, precision_);
  const graph::Graph shown = as_declared(imported_);
  inputs_ = describe(shown, shown.inputs);
  outputs_ = describe(shown, shown.outputs);
  text_ = graph::print(shown);

  repairs_ = std::move(imported.repairs);
  // Types that rest on a guess contradict nothing.
  if (assumed_.empty()) {
    for (std::string& repair : onnx::contradictions(file.outputs, shown)) repairs_.push_back(std::move(repair));
  }
  if (options.strict && !repairs_.empty()) {
    std::string list;
    for (const std::string& repair : repairs_) list += "\n  " + repair;
    fail(ErrorKind::model, "the model needs repairs, which strict loading refuses:{}", list);
  }
  // The plans that most calls take are compiled now, so that the first call is as quick as the rest.
  ladder(Feeds(inputs_.size())).first();
  usual_map_plan();
}

std::string Program::explain() const {
  if (precision_ == DType::float32) return usual_map_plan().explain();
  return "Linear layers with constant weights multiply in bfloat16 and add in float32, and are marked below. No other "
         "node changes its precision.\n" +
         usual_map_plan().explain();
}

const Ladder& Program::ladder(const Feeds& feeds) const {
  const ForkDelay delay;
  const std::lock_guard lock(mutex_);
  return ladders_.try_emplace(feeds, imported_, switches_, feeds).first->second;
}

const Plan& Program::usual_map_plan() const {
  Feeds feeds;
  for (const graph::Type& type : imported_.input_types()) {
    const bool has_batch_axis = type.rank() > 0 && type.shape[0].known().value_or(1) == 1;
    feeds.push_back({true, has_batch_axis ? std::optional(0) : std::nullopt});
  }
  return ladder(feeds).first();
}

}  // namespace serrate::runtime
