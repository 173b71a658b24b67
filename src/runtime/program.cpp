#include "runtime/program.h"

#include "base/warnings.h"
#include "runtime/devices.h"
#include "runtime/serving/requests.h"

namespace serrate::runtime {

Program::Program(onnx::File file, Source source, const ModelOptions& options, GraphEdit edit)
    : options_(options),
      source_(std::move(source)),
      draws_(options.seed),
      context_(options),
      cache_(std::move(file), context_, options, std::move(edit)),
      signature_(loaded().signature()),
      workspaces_(*context_.backend) {
  // The file is gone by now, unless other variants may need it, and so the original weights can go too.
  context_.weights.sweep();
  // The plans that most calls take are compiled now, so that the first call is as quick as the rest.
  loaded().plans(Feeds(signature_.inputs().size())).first();
  signature_ = signature_of(loaded());
  if (const std::optional<std::string> why = shortfall()) warn(*why);
}

Signature Program::signature_of(const Variant& variant) {
  const graph::Graph& graph = usual_map_plan(variant).graph();
  std::set<std::string> batched;
  for (const graph::Port& output : graph.outputs) {
    const graph::Lengths& shape = graph[output.value].shape;
    if (!shape.empty() && shape[0] == 1) batched.insert(output.name);
  }
  Signature signature = variant.signature();
  signature.set_batched_outputs(std::move(batched));
  return signature;
}

Program::~Program() { finish_requests(*this); }

const Signature& Signature::of(const Model& model) { return Program::of(model).signature(); }

std::optional<std::string> Program::shortfall() const {
  const std::optional<std::string> why = why_lacking(options_.device, options_.precision);
  return why ? *why + ", so this model runs in float32" : context_.backend->shortfall(usual_map_plan(loaded()).graph());
}

std::string Program::explain() const {
  if (loaded().has_open_ranks() && loaded().key().ranks.empty()) return loaded().text();
  const Plan& plan = usual_map_plan(loaded());
  const std::optional<std::string> why = shortfall();
  return (why ? *why + ".\n" : "") + context_.backend->remarks(plan.graph()) + context_.fallbacks.text() +
         plan.explain();
}

const Plan& Program::usual_map_plan(const Variant& variant) {
  Feeds feeds;
  for (const ValueInfo& input : variant.signature().inputs()) {
    feeds.push_back({true, Signature::can_have_batch_axis(input) ? std::optional(0) : std::nullopt});
  }
  return variant.plans(feeds).first();
}

}  // namespace serrate::runtime
