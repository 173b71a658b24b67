// A run of elementwise nodes goes through a large value a block at a time, so that what lies between them stays in the
// cache. Each node keeps its own operator, and so its bits.

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "backends/cpu/lowering.h"
#include "base/parallel.h"
#include "kernels/intervals.h"

namespace serrate::backends::cpu {
namespace {

using graph::ValueId;

/// A few blocks of this many floats fit a second-level cache, and one repays the calls.
constexpr int64_t chain_block = 16 << 10;
constexpr size_t most_links = 24;

/// Operands are numbered: first the chain's inputs, then the results of its links.
struct Links final : ops::Opaque {
  struct Link {
    ops::OperatorPointer op;
    std::vector<size_t> operands;
    /// Which of the temporary blocks holds its result.
    int64_t block = 0;
  };

  std::string text() const override {
    std::vector<std::string_view> names;
    for (const Link& link : links) names.push_back(link.op->name());
    return fmt::format("{}", fmt::join(names, "+"));
  }

  /// A block is used again once nothing later reads it.
  void assign_blocks(size_t inputs) {
    std::vector<size_t> free_after;
    for (size_t index = 0; index < links.size(); ++index) {
      const auto free = std::ranges::find_if(free_after, [&](size_t last) { return last < index; });
      links[index].block = free - free_after.begin();
      if (free == free_after.end()) free_after.emplace_back();
      for (size_t reader = index; reader < links.size(); ++reader) {
        if (std::ranges::count(links[reader].operands, inputs + index) > 0) free_after[links[index].block] = reader;
      }
    }
    blocks = std::ssize(free_after);
  }

  std::vector<Link> links;
  int64_t blocks = 0;
};

/// Cuts a result into blocks along one axis. The axes before it are taken one index at a time.
class BlockCut {
 public:
  explicit BlockCut(const Dims& shape) : shape_(shape), axis_(shape.size() - 1) {
    int64_t inner = 1;
    for (; axis_ > 0 && inner * shape[axis_] <= chain_block; --axis_) inner *= shape[axis_];
    step_ = std::min(chain_block / inner, shape[axis_]);
    size_ = step_ * inner;
    parts_ = kernels::divide_up(shape[axis_], step_);
  }

  int64_t count() const { return element_count(std::span(shape_.data(), axis_)) * parts_; }
  /// Of the largest block.
  int64_t size() const { return size_; }

  /// What a block reads of a value that broadcasts to the result.
  Strided part(const Strided& whole, int64_t index) const {
    const size_t missing = shape_.size() - whole.shape.size();
    const auto varies = [&](size_t axis) { return axis >= missing && whole.shape[axis - missing] != 1; };
    const int64_t first = index % parts_ * step_;
    int64_t offset = varies(axis_) ? first * whole.strides[axis_ - missing] : 0;
    index /= parts_;
    for (size_t axis = axis_; axis-- > 0; index /= shape_[axis]) {
      if (varies(axis)) offset += index % shape_[axis] * whole.strides[axis - missing];
    }
    Dims shape = {varies(axis_) ? std::min(step_, shape_[axis_] - first) : 1};
    for (size_t axis = axis_ + 1; axis < shape_.size(); ++axis) shape.push_back(varies(axis) ? shape_[axis] : 1);
    return contiguous(whole.as<float>() + offset, DType::float32, shape);
  }

 private:
  const Dims& shape_;
  size_t axis_;
  int64_t step_;
  int64_t size_;
  int64_t parts_;
};

class ElementwiseChain final : public ops::Operator {
 public:
  explicit ElementwiseChain(const std::shared_ptr<const Links>& links)
      : Operator("elementwise", {{"steps", std::shared_ptr<const ops::Opaque>(links)}}), chain_(*links) {}

  ops::Types infer(const ops::Inference& in) const override {
    std::vector<ops::Lengths> shapes;
    for (size_t input = 0; input < in.size(); ++input) shapes.push_back(in[input].shape);
    for (const Links::Link& link : chain_.links) {
      const ops::Lengths& first = shapes[link.operands[0]];
      ops::Lengths shape = link.operands.size() == 1 ? first : in.broadcast(first, shapes[link.operands[1]]);
      shapes.push_back(std::move(shape));
    }
    return {{DType::float32, shapes.back()}};
  }

  std::vector<ops::Rows> rows(const ops::Inference& in, const ops::Type& out) const override {
    return chain_.links.back().op->rows(in, out);
  }

  void evaluate(const ops::Call& call) const override {
    if (element_count(call.out().shape) == 0) return;
    const BlockCut cut(call.out().shape);
    parallel_for(cut.count(), 1, [&](int64_t begin, int64_t end) {
      const ThreadScope alone(1);
      const Bytes memory = allocate(chain_.blocks * cut.size() * int64_t{sizeof(float)});
      std::vector<Strided> values;
      for (int64_t index = begin; index < end; ++index) {
        values.clear();
        for (const Strided& input : call.inputs) values.push_back(cut.part(input, index));
        run_links(values, reinterpret_cast<float*>(memory.get()), cut.size(), cut.part(call.out(), index));
      }
    });
  }

 private:
  void run_links(std::vector<Strided>& values, float* memory, int64_t block_size, const Strided& out) const {
    for (const Links::Link& link : chain_.links) {
      const std::array operands = {values[link.operands.front()], values[link.operands.back()]};
      Dims shape = operands[0].shape;
      for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = std::max(shape[axis], operands[1].shape[axis]);
      const bool is_last = &link == &chain_.links.back();
      values.push_back(is_last ? out : contiguous(memory + link.block * block_size, DType::float32, shape));
      link.op->evaluate({std::span(operands).first(link.operands.size()), std::span(&values.back(), 1)});
    }
  }

  /// The attributes own it.
  const Links& chain_;
};

bool can_link(const graph::Graph& graph, const graph::Node& node) {
  static const std::set<std::string_view> names = {
      "add",  "sub",  "mul",  "div",   "min",       "max",        "pow",          "neg",       "abs",      "relu",
      "sqrt", "exp",  "log",  "sin",   "cos",       "tanh",       "erf",          "sigmoid",   "softplus", "reciprocal",
      "gelu", "mish", "selu", "swish", "gelu_tanh", "leaky_relu", "hard_sigmoid", "hard_swish"};
  const auto is_float32 = [&](ValueId id) { return graph[id].dtype == DType::float32; };
  if (!names.contains(node.op->name()) || !std::ranges::all_of(node.inputs, is_float32)) return false;
  const graph::Value& result = graph[node.outputs[0]];
  const std::optional<Dims> shape = ops::to_numbers(result.shape);
  return !shape || element_count(*shape) > chain_block;
}

/// The nodes of each chain, last first, by its result. A node joins the chain that holds all its readers.
std::map<ValueId, std::vector<const graph::Node*>> find_chains(const graph::Graph& graph) {
  std::map<ValueId, std::vector<const graph::Node*>> chains;
  std::vector<ValueId> read_by(graph.values.size(), graph::omitted);
  std::vector<int> reads(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!can_link(graph, *node)) continue;
    const ValueId own = node->outputs[0];
    const ValueId reader = read_by[own];
    const bool joins = reader != graph::omitted && reads[own] == graph[own].uses &&
                       graph[own].shape == graph[reader].shape && chains[reader].size() < most_links;
    const ValueId result = joins ? reader : own;
    chains[result].push_back(&*node);
    for (const ValueId input : node->inputs) {
      if (read_by[input] == graph::omitted) read_by[input] = result;
      if (read_by[input] == result) ++reads[input];
    }
  }
  std::erase_if(chains, [](const auto& chain) { return chain.second.size() < 2; });
  return chains;
}

ValueId add_chain(graph::Rewriter& target, const std::vector<const graph::Node*>& nodes) {
  graph::ValueIds results;
  graph::ValueIds operands;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    for (const ValueId id : (*node)->inputs) {
      if (std::ranges::count(results, id) + std::ranges::count(operands, id) == 0) operands.push_back(id);
    }
    results.push_back((*node)->outputs[0]);
  }
  graph::ValueIds inputs;
  for (const ValueId id : operands) inputs.push_back(target.copy_of(id));
  operands.insert(operands.end(), results.begin(), results.end());

  auto chain = std::make_shared<Links>();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    Links::Link& link = chain->links.emplace_back(Links::Link{(*node)->op});
    for (const ValueId id : (*node)->inputs)
      link.operands.push_back(std::ranges::find(operands, id) - operands.begin());
  }
  chain->assign_blocks(inputs.size());
  return target.add(std::make_shared<const ElementwiseChain>(chain), inputs)[0];
}

}  // namespace

void chain_elementwise_nodes(graph::Graph& graph, const passes::RuleNames& off, passes::Applied& applied) {
  constexpr const char* rule = "elementwise_chain";
  // Between other layers, the chunks of `map` keep the values small already.
  const auto convolves = [](const graph::Node& node) { return node.op->name() == "packed_conv"; };
  if (passes::is_off(off, rule) || std::ranges::none_of(graph.nodes, convolves)) return;
  const auto chains = find_chains(graph);
  if (chains.empty()) return;
  graph::Rewriter target(graph, graph.input_types(), graph::ShapeChains::fold);
  graph = target.run([&](const graph::Node& node) -> std::optional<ValueId> {
    const auto chain = chains.find(node.outputs[0]);
    return chain == chains.end() ? std::nullopt : std::optional(add_chain(target, chain->second));
  });
  applied.emplace_back(rule, static_cast<int>(chains.size()));
}

}  // namespace serrate::backends::cpu
