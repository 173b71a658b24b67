#include "graph/builder.h"

#include <algorithm>
#include <new>
#include <stdexcept>

#include "base/fail.h"
#include "base/plain_text.h"
#include "graph/budget.h"
#include "graph/control.h"
#include "graph/folding.h"
#include "ops/check.h"

namespace serrate::graph {
namespace {

/// An expression of more atoms than this says little, and would slow down every node that follows.
constexpr int largest_expression = 48;

bool is_too_large(const Expr& expr) { return expr.size() > largest_expression; }

size_t node_hash(std::string_view name, std::string_view settings, const ValueIds& inputs) {
  const std::hash<std::string_view> hash;
  const std::string_view ids(reinterpret_cast<const char*>(inputs.data()), inputs.size() * sizeof(ValueId));
  return hash(name) ^ (3 * hash(settings)) ^ (5 * hash(ids));
}

/// False if a length could be negative, or a view could have another number of elements than its source.
bool has_sure_shape(const ops::Operator& op, const ops::Inference& in, const Type& type) try {
  const auto is_length = [](const Expr& length) { return provably_at_most(0, length); };
  return std::all_of(type.shape.begin(), type.shape.end(), is_length) &&
         (!op.is_view(in, type) || in[0].count() == type.count());
} catch (const symbolic::TooComplex&) {
  return false;
}

/// Copies the needed values and nodes, with new numbers.
class Compactor {
 public:
  explicit Compactor(Graph& source) : source_(source), ids_(source.values.size(), omitted) {}

  Graph run() && {
    result_.values.reserve(source_.values.size());
    result_.nodes.reserve(source_.nodes.size());
    for (const Port& port : source_.inputs) result_.inputs.push_back({port.name, keep(port.value)});
    const std::vector<bool> needed = needed_nodes();
    for (size_t index = 0; index < needed.size(); ++index) {
      if (!needed[index]) continue;
      Node& node = result_.nodes.emplace_back(std::move(source_.nodes[index]));
      for (ValueId& id : node.inputs) id = use(id);
      for (ValueId& id : node.outputs) {
        id = keep(id);
        result_.values[id].producer = static_cast<int>(result_.nodes.size()) - 1;
      }
    }
    for (const Port& port : source_.outputs) result_.outputs.push_back({port.name, use(port.value)});
    for (ValueId& id : result_.checked) id = use(id);
    return std::move(result_);
  }

 private:
  /// Also notes the results of unproven nodes that lead only to a shape, as those to check.
  std::vector<bool> needed_nodes() {
    std::vector<bool> needed(source_.nodes.size());
    std::vector<bool> measured(source_.nodes.size());
    const auto mark = [&](std::vector<bool>& marks, ValueId id) {
      if (id != omitted && source_[id].producer >= 0) marks[source_[id].producer] = true;
    };
    for (const Port& port : source_.outputs) mark(needed, port.value);
    for (const ValueId id : source_.checked) mark(measured, id);
    for (size_t index = needed.size(); index-- > 0;) {
      const Node& node = source_.nodes[index];
      if (!needed[index] && measured[index] && !node.is_proven) {
        needed[index] = true;
        result_.checked.push_back(node.outputs[0]);
      }
      if (!needed[index] && !measured[index]) continue;
      for (const ValueId id : node.inputs) mark(needed[index] ? needed : measured, id);
    }
    return needed;
  }

  ValueId keep(ValueId id) {
    if (ids_[id] == omitted) {
      ids_[id] = static_cast<ValueId>(result_.values.size());
      result_.values.push_back(std::move(source_.values[id]));
    }
    return ids_[id];
  }

  ValueId use(ValueId id) {
    if (id == omitted) return id;
    const ValueId kept = keep(id);
    ++result_.values[kept].uses;
    return kept;
  }

  Graph& source_;
  Graph result_;
  ValueIds ids_;
};

void check_result(const Type& type) {
  if (type.rank() > max_rank) fail(ErrorKind::value, "a result has {} axes; the most is {}", type.rank(), max_rank);
  for (const Expr& length : type.shape) {
    if (symbolic::Range{0, symbolic::longest}.contains(length.known().value_or(0))) continue;
    fail(ErrorKind::value, "a result would be {}, and a length must be from 0 to {}", type.text(), symbolic::longest);
  }
}

ValueId append(Graph& graph, const Type& type) {
  static_cast<Type&>(graph.values.emplace_back()) = type;
  return static_cast<ValueId>(graph.values.size()) - 1;
}

}  // namespace

ValueId Builder::input(const std::string& name, const Type& type, std::optional<Lengths> contents) {
  spend_steps(1);
  const ValueId id = graph_.inputs.emplace_back(Port{name, append(graph_, type)}).value;
  graph_.values[id].contents = std::move(contents);
  return id;
}

ValueId Builder::constant(const ops::Constant& constant) {
  const std::string key = ops::constant_key(constant);
  const size_t hash = std::hash<std::string>()(key);
  const auto is_same = [&](ValueId id) { return ops::constant_key(graph_[id].constant()) == key; };
  if (const std::optional<ValueId> known = constant_index_.find(hash, is_same)) return *known;
  const ValueId id = append(graph_, {constant.dtype, ops::to_lengths(constant.shape), constant.device});
  graph_.values[id].memory = constant.data;
  if (constant.device == ops::Device::host) graph_.values[id].data = constant.data.get();
  constant_index_.insert(hash, id);
  return id;
}

void Builder::reserve(const Graph& like) {
  graph_.values.reserve(2 * like.values.size());
  graph_.nodes.reserve(2 * like.nodes.size());
}

ops::OperatorPointer Builder::make(std::string_view name, ops::Attributes attributes) {
  const std::string settings = attributes.key();
  const size_t hash = node_hash(name, settings, {});
  const auto is_same = [&](int number) {
    return operators_[number]->name() == name && operators_[number]->attributes().key() == settings;
  };
  if (const std::optional<int> known = operator_index_.find(hash, is_same)) return operators_[*known];
  operators_.push_back(ops::make(name, std::move(attributes)));
  operator_index_.insert(hash, static_cast<int>(operators_.size()) - 1);
  return operators_.back();
}

ValueId Builder::add(std::string_view name, ValueIds inputs, ops::Attributes attributes) {
  return add(make(name, std::move(attributes)), std::move(inputs))[0];
}

ValueIds Builder::add(const ops::OperatorPointer& op, ValueIds inputs) {
  spend_steps(1 + std::ssize(inputs));
  while (!inputs.empty() && inputs.back() == omitted) inputs.pop_back();
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index] < omitted) fail(ErrorKind::type, "expected a tensor as input {}", index);
  }
  const std::string settings = op->attributes().key();
  const size_t hash = node_hash(op->name(), settings, inputs);
  const auto is_same = [&](int number) {
    const Node& known = known_node(number);
    return known.inputs == inputs && known.op->name() == op->name() && known.op->attributes().key() == settings;
  };
  if (const std::optional<int> known = node_index_.find(hash, is_same)) return known_node(*known).outputs;
  const auto* control = dynamic_cast<const Control*>(op.get());
  if (auto results = control != nullptr ? control->unfold(*this, inputs) : std::nullopt) return *results;
  const bool can_throw = control != nullptr || dynamic_cast<const ops::Check*>(op.get()) != nullptr;

  const std::vector<const ops::Operand*> operands = graph_.operands(inputs);
  const ops::Inference in(operands, findings_);
  op->check_inputs(in);
  const size_t meetings = findings_.meetings.size();
  const ops::Types types = infer(*op, in);
  const bool is_proven = !can_throw && findings_.meetings.size() == meetings && has_sure_shape(*op, in, types[0]);
  if (op->reads_only_shape()) rely_on_shape(inputs[0]);
  std::optional<std::vector<Lengths>> contents;
  try {
    contents = fold_contents(*op, in, types);
    const auto too_large = [](const Lengths& list) { return std::any_of(list.begin(), list.end(), is_too_large); };
    if (contents && std::any_of(contents->begin(), contents->end(), too_large)) contents.reset();
    if (std::optional<ValueIds> folded = fold(*op, inputs, in, types, contents)) {
      node_index_.insert(hash, ~static_cast<int>(folded_.size()));
      return folded_.emplace_back(Node{op, std::move(inputs), std::move(*folded), {}}).outputs;
    }
  } catch (const symbolic::TooComplex&) {
    contents.reset();  // The node stays, and computes at run time.
  }

  Node node{op, std::move(inputs), {}, label_, is_proven};
  for (size_t index = 0; index < types.size(); ++index) {
    node.outputs.push_back(append(graph_, types[index]));
    graph_.values.back().producer = static_cast<int>(graph_.nodes.size());
    if (contents) graph_.values.back().contents = (*contents)[index];
  }
  // A guard in a body must run even if no output needs this node.
  const auto has_checks = [](const Body& body) { return !body.graph.checked.empty(); };
  if (control != nullptr && std::any_of(control->bodies().begin(), control->bodies().end(), has_checks)) {
    rely_on_shape(node.outputs[0]);
  }
  node_index_.insert(hash, static_cast<int>(graph_.nodes.size()));
  return graph_.nodes.emplace_back(std::move(node)).outputs;
}

ValueIds Builder::splice(const Graph& source, std::span<const ValueId> inputs) {
  return splice(source, inputs, [](const Node&, const ValueIds&) { return std::optional<ValueIds>(); });
}

ValueIds Builder::splice(const Graph& source, std::span<const ValueId> inputs,
                         FunctionRef<std::optional<ValueIds>(const Node&, const ValueIds&)> replace) {
  ValueIds copies(source.values.size(), omitted);
  for (size_t index = 0; index < inputs.size(); ++index) copies[source.inputs[index].value] = inputs[index];
  const auto copy_of = [&](ValueId id) {
    return id == omitted ? id : source[id].is_constant() ? constant(source[id].constant()) : copies[id];
  };
  const std::string outer_label = label_;
  for (const Node& node : source.nodes) {
    label_ = node.label;
    try {
      ValueIds arguments(node.inputs.size());
      std::transform(node.inputs.begin(), node.inputs.end(), arguments.begin(), copy_of);
      const std::optional<ValueIds> replacement = replace(node, arguments);
      const ValueIds results = replacement ? *replacement : add(node.op, std::move(arguments));
      for (size_t index = 0; index < results.size(); ++index) copies[node.outputs[index]] = results[index];
    } catch (...) {
      rethrow_at(node.label);
    }
  }
  label_ = outer_label;
  for (const ValueId id : source.checked) rely_on_shape(copy_of(id));
  ValueIds outputs;
  for (const Port& port : source.outputs) outputs.push_back(copy_of(port.value));
  return outputs;
}

ops::Types Builder::infer(const ops::Operator& op, const ops::Inference& in) {
  ops::Types types;
  try {
    types = op.infer(in);
  } catch (const symbolic::TooComplex&) {
    // The formulas have grown too large to multiply out, so each is replaced by an unknown length.
    std::vector<ops::Operand> plain(in.size());
    std::vector<const ops::Operand*> operands(in.size());
    for (size_t index = 0; index < in.size(); ++index) {
      if (!in.has(index)) continue;
      operands[index] = &(plain[index] = in[index]);
      plain[index].contents.reset();
      for (Expr& length : plain[index].shape) length = length.is_constant() ? length : in.unknown();
    }
    types = op.infer(ops::Inference(operands, findings_));
  }
  for (Type& type : types) {
    check_result(type);
    for (Expr& length : type.shape) {
      if (is_too_large(length)) length = in.unknown();
    }
  }
  return types;
}

std::optional<ValueIds> Builder::fold(const ops::Operator& op, const ValueIds& inputs, const ops::Inference& in,
                                      const ops::Types& types, const std::optional<std::vector<Lengths>>& contents) {
  // Making a value moves the others, so `in` is not read after that.
  const bool is_view = op.is_view(in, types[0]) && in[0].count() == types[0].count();
  if (is_view && in[0].shape == types[0].shape) return ValueIds{inputs[0]};
  if (is_view && in[0].data != nullptr && in[0].dtype == types[0].dtype && ops::to_numbers(types[0].shape)) {
    // No copy, since two nodes may read one large weight in different shapes.
    return ValueIds{constant({types[0].dtype, *ops::to_numbers(types[0].shape), graph_[inputs[0]].memory})};
  }
  ValueIds results;
  if (!widens_weights_ && op.widens_weights(in)) return std::nullopt;
  if (const auto constants = fold_constants(op, in, types)) {
    for (const ops::Constant& result : *constants) results.push_back(constant(result));
    return results;
  }
  const auto is_decided = [&](const Lengths& list) {
    return chains_ == ShapeChains::fold ? ops::all_closed(list) : ops::to_numbers(list).has_value();
  };
  if (contents && !inputs.empty() && std::all_of(contents->begin(), contents->end(), is_decided)) {
    for (size_t index = 0; index < types.size(); ++index)
      results.push_back(from_contents(types[index], (*contents)[index]));
    return results;
  }
  const std::optional<ValueId> view = is_view ? fold_view(op, inputs[0], types[0]) : std::nullopt;
  return view ? std::optional(ValueIds{*view}) : std::nullopt;
}

std::optional<ValueId> Builder::fold_view(const ops::Operator& op, ValueId source, const Type& type) {
  if (chains_ == ShapeChains::keep || !ops::all_closed(type.shape)) return std::nullopt;
  const Node* producer = graph_.producer(source);
  const bool follows_view = producer != nullptr && producer->op->is_folded_view();
  if (op.is_folded_view() && !follows_view) return std::nullopt;
  return add("view", {follows_view ? producer->inputs[0] : source}, {{"shape", type.shape}});
}

ValueId Builder::from_contents(const Type& type, const Lengths& contents) {
  const Dims shape = *ops::to_numbers(type.shape);
  const std::optional<Dims> numbers = ops::to_numbers(contents);
  if (!numbers) return add("lengths", {}, {{"type", type.dtype}, {"shape", shape}, {"values", contents}});
  const ops::Constant result = ops::Constant::empty(type.dtype, shape);
  ops::copy(result.block(), contiguous(numbers->data(), DType::int64, shape));
  return constant(result);
}

Graph Builder::finish(std::vector<Port> outputs) && {
  graph_.outputs = std::move(outputs);
  return Compactor(graph_).run();
}

void rethrow_at(std::string_view place) {
  try {
    throw;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::stopped) throw;
    throw Error(ErrorKind::model, plain_text(place) + ": " + plain_lines(error.what())).with_sample(error.sample());
  } catch (const std::bad_alloc&) {
    fail(ErrorKind::model, "{}: out of memory", place);
  } catch (const std::length_error&) {
    fail(ErrorKind::model, "{}: out of memory", place);
  } catch (const symbolic::TooComplex& error) {
    fail(ErrorKind::model, "{}: {}", place, error.what());
  }
}

}  // namespace serrate::graph
