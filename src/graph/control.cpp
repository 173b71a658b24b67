#include "graph/control.h"

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>

#include "base/fail.h"

namespace serrate::graph {
namespace {

using ops::Types;

/// The bodies are an attribute, so that the builder does not merge two nodes that differ only in them.
struct Held : ops::Opaque {
  explicit Held(std::vector<Body> held) : bodies(std::move(held)) {}
  std::string text() const override { return std::to_string(bodies.size()); }

  std::vector<Body> bodies;
};

const Held& held_by(const ops::Operator& op) {
  return static_cast<const Held&>(*op.attributes().get<std::shared_ptr<const ops::Opaque>>("bodies"));
}

struct ByForm {
  bool operator()(const Expr& a, const Expr& b) const { return std::is_lt(compare(a, b)); }
};

/// The types of a body's results in the terms of the graph around it.
Types retype(const Graph& body, std::vector<ops::Operand> inputs, const ops::Inference& around) {
  // A new builder names its unknown lengths _0, _1 and so on. Those from outside are renamed so as not to collide.
  std::map<Expr, Expr, ByForm> stand_ins;
  std::map<Expr, Expr, ByForm> originals;
  const auto enter = [&](Expr& length) {
    if (length.is_closed()) return;
    const auto found = stand_ins.emplace(length, Expr::unknown(fmt::format("outer_{}", stand_ins.size()))).first;
    length = originals.emplace(found->second, length).first->first;
  };
  Builder builder(ShapeChains::keep);
  ValueIds arguments;
  for (ops::Operand& input : inputs) {
    std::for_each(input.shape.begin(), input.shape.end(), enter);
    if (input.contents && !ops::all_closed(*input.contents)) input.contents.reset();
    arguments.push_back(builder.input("", input, input.contents));
  }
  Types types;
  for (const ValueId id : builder.splice(body, arguments)) {
    for (Expr& length : types.emplace_back(builder[id]).shape) {
      if (!length.is_closed()) length = originals.contains(length) ? originals.at(length) : around.unknown();
    }
  }
  return types;
}

std::vector<ops::Operand> operands(const ops::Inference& in, size_t first, size_t count) {
  std::vector<ops::Operand> part;
  for (size_t index = first; index < first + count; ++index) part.push_back(in[index]);
  return part;
}

class Branch : public Control {
 public:
  explicit Branch(std::vector<Body> bodies) : Control("if", std::move(bodies)) {}

  ops::OperatorPointer with(std::vector<Body> others) const override {
    return std::make_shared<Branch>(std::move(others));
  }

  std::optional<size_t> chosen_body(const ops::Operand& first) const override {
    const std::optional<double> condition = first.scalar();
    return condition ? std::optional<size_t>(*condition != 0 ? 0 : 1) : std::nullopt;
  }

  Types infer(const ops::Inference& in) const override {
    std::vector<Types> sides;
    std::string error;
    for (size_t side = 0; side < 2; ++side) {
      try {
        sides.push_back(retype(typed(side), operands(in, first_input(side), typed(side).inputs.size()), in));
      } catch (const Error& failure) {
        error = failure.what();
      }
    }
    if (sides.empty()) throw Error(ErrorKind::value, error);
    for (size_t index = 0; index < sides[0].size(); ++index) {
      Lengths& shape = sides[0][index].shape;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] != sides.back()[index].shape[axis]) shape[axis] = in.unknown();
      }
    }
    return sides[0];
  }

  std::optional<ValueIds> unfold(Builder& graph, const ValueIds& inputs) const override {
    const std::optional<double> condition = graph[inputs[0]].scalar();
    if (!condition) return std::nullopt;
    const size_t side = *condition != 0 ? 0 : 1;
    return graph.splice(typed(side), std::span(inputs).subspan(first_input(side), typed(side).inputs.size()));
  }

  size_t first_input(size_t side) const override { return 1 + side * bodies()[0].graph.inputs.size(); }

 private:
  const Graph& typed(size_t side) const {
    if (!bodies()[side].error.empty()) throw Error(ErrorKind::value, bodies()[side].error);
    return bodies()[side].graph;
  }
};

class Loop : public Control {
 public:
  Loop(std::vector<Body> bodies, LoopForm form) : Control("loop", std::move(bodies)), form_(form) {}

  ops::OperatorPointer with(std::vector<Body> others) const override {
    return std::make_shared<Loop>(std::move(others), form_);
  }
  size_t first_input(size_t /*body*/) const override { return 0; }
  std::optional<LoopForm> loop_form() const override { return form_; }

  Types infer(const ops::Inference& in) const override {
    std::vector<ops::Operand> inputs = operands(in, 0, in.size());
    for (size_t index = 0; index < 2 + form_.carried; ++index) inputs[index].contents.reset();
    // A length that the body changes becomes unknown. That can make another one change, so repeat until none does.
    std::set<Expr, ByForm> opened;
    Types results;
    for (size_t before = SIZE_MAX; std::exchange(before, opened.size()) != opened.size();) {
      results = retype(body(), inputs, in);
      for (size_t index = 0; index < form_.carried; ++index) {
        Lengths& shape = inputs[2 + index].shape;
        for (size_t axis = 0; axis < shape.size(); ++axis) {
          if (shape[axis] == results[1 + index].shape[axis] || opened.contains(shape[axis])) continue;
          shape[axis] = *opened.insert(in.unknown()).first;
        }
      }
    }
    Types types(inputs.begin() + 2, inputs.begin() + 2 + static_cast<int64_t>(form_.carried));
    const Expr iterations = count_iterations(in);
    for (size_t index = 1 + form_.carried; index < results.size(); ++index) {
      Lengths& shape = types.emplace_back(results[index]).shape;
      for (Expr& length : shape) length = opened.contains(length) ? in.unknown() : length;
      if (index + form_.joined < results.size()) {
        shape.insert(shape.begin(), iterations);
      } else {
        shape[0] = shape[0].is_closed() && iterations.is_closed() ? iterations * shape[0] : in.unknown();
      }
    }
    return types;
  }

 private:
  const Graph& body() const { return bodies()[0].graph; }

  Expr count_iterations(const ops::Inference& in) const {
    const ValueId goes_on = body().outputs[0].value;
    const bool never_stops =
        in[1].scalar() == 1.0 && (goes_on == body().inputs[1].value || body()[goes_on].scalar() == 1.0);
    const std::optional<Lengths> most = in[0].integers();
    if (!never_stops || !most || (*most)[0].known().value_or(0) > symbolic::longest) return in.unknown();
    return max((*most)[0], 0);
  }

  LoopForm form_;
};

}  // namespace

Control::Control(std::string_view name, std::vector<Body> bodies)
    : Operator(name, {{"bodies", std::make_shared<const Held>(std::move(bodies))}}), bodies_(held_by(*this).bodies) {}

void Control::evaluate(const ops::Call& /*call*/) const { throw std::logic_error("a body needs a runner"); }

ops::OperatorPointer branch(Body then, Body otherwise) {
  std::vector<Body> bodies(2);
  bodies[0] = std::move(then);
  bodies[1] = std::move(otherwise);
  return std::make_shared<Branch>(std::move(bodies));
}

ops::OperatorPointer loop(Graph body, LoopForm form) {
  std::vector<Body> bodies(1);
  bodies[0].graph = std::move(body);
  return std::make_shared<Loop>(std::move(bodies), form);
}

}  // namespace serrate::graph
