// Products and recurrent layers keep their operators on the CPU. All that changes is that their
// weights are put in the kernel's order once, and not in every call.

#include <memory>
#include <utility>
#include <vector>

#include "backends/cpu/lowering.h"
#include "base/types.h"
#include "kernels/products/integer_matmul.h"
#include "kernels/products/linear.h"
#include "kernels/sequences/recurrent.h"
#include "ops/layer.h"

namespace serrate::backends::cpu {
namespace {

/// If the operator derives from some `PreparesWeights<Form>`, calls `visit` with it as that class.
template <class Visit>
void visit_weighted(const ops::Operator& op, const Visit& visit) {
  const auto attempt = [&]<class Form>(const ops::PreparesWeights<Form>* weighted) {
    if (weighted != nullptr) visit(*weighted);
  };
  attempt(dynamic_cast<const ops::PreparesWeights<kernels::PreparedMatrix>*>(&op));
  attempt(dynamic_cast<const ops::PreparesWeights<kernels::PreparedIntegers>*>(&op));
  attempt(dynamic_cast<const ops::PreparesWeights<kernels::StateWeights>*>(&op));
}

/// An operator whose input 1 is the handle of its prepared weights.
template <class Form>
class WithPreparedWeights final : public ops::Operator {
 public:
  WithPreparedWeights(ops::OperatorPointer neutral, const ops::PreparesWeights<Form>& weighted)
      : Operator(neutral->name(), neutral->attributes()), neutral_(std::move(neutral)), weighted_(weighted) {}

  ops::Types infer(const ops::Inference& in) const override { return neutral_->infer(in); }
  void evaluate(const ops::Call& call) const override { weighted_.evaluate_with(*call[1].as<const Form>(), call); }
  std::vector<ops::Rows> rows(const ops::Inference& in, const ops::Type& out) const override {
    return neutral_->rows(in, out);
  }
  bool takes_offsets() const override { return neutral_->takes_offsets(); }

 private:
  ops::OperatorPointer neutral_;
  /// The same object as `neutral_`.
  const ops::PreparesWeights<Form>& weighted_;
};

template <class Form>
void prepare_node(graph::Graph& graph, graph::Node& node, const ops::PreparesWeights<Form>& op, WeightCache& weights) {
  std::vector<size_t> read = {1};
  if (is_integer(graph[node.inputs[1]].dtype)) read.push_back(ops::weight_zeros_input);
  std::vector<ops::Constant> sources;
  std::vector<Strided> inputs(node.inputs.size());
  for (const size_t input : read) {
    if (graph[node.inputs[input]].data == nullptr) return;
    inputs[input] = sources.emplace_back(graph[node.inputs[input]].constant()).block();
  }
  const auto make = [&] { return op.prepare({inputs}); };
  replace_weights(graph, node,
                  weights.prepare(sources, std::string(node.op->name()) + node.op->attributes().key(), make));
}

}  // namespace

void prepare_weights(graph::Graph& graph, WeightCache& weights) {
  for (graph::Node& node : graph.nodes) {
    if (node.inputs.size() < 2 || node.inputs[1] == graph::omitted || !graph[node.inputs[1]].is_constant()) continue;
    visit_weighted(*node.op, [&](const auto& op) { prepare_node(graph, node, op, weights); });
  }
}

void use_prepared_weights(graph::Graph& graph) {
  for (graph::Node& node : graph.nodes) {
    if (node.inputs.size() < 2 || node.inputs[1] == graph::omitted) continue;
    if (graph[node.inputs[1]].device != ops::Device::backend) continue;
    visit_weighted(*node.op, [&]<class Form>(const ops::PreparesWeights<Form>& op) {
      node.op = std::make_shared<const WithPreparedWeights<Form>>(node.op, op);
    });
  }
}

}  // namespace serrate::backends::cpu
