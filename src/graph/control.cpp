#include "graph/control.h"

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>

#include "base/fail.h"

namespace serrate::graph {
namespace {

using ops::Constant;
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

int64_t only_integer(const Strided& block) { return ops::read_integers(block)[0]; }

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

  std::vector<Constant> run(std::span<const Strided> inputs, BodyRunner& runner) const override {
    const size_t side = only_integer(inputs[0]) != 0 ? 0 : 1;
    return runner.run(side, inputs.subspan(first_input(side), typed(side).inputs.size()));
  }

 private:
  size_t first_input(size_t side) const { return 1 + side * bodies()[0].graph.inputs.size(); }

  const Graph& typed(size_t side) const {
    if (!bodies()[side].error.empty()) throw Error(ErrorKind::value, bodies()[side].error);
    return bodies()[side].graph;
  }
};

/// The pieces one after the other, which have this many elements together.
Constant join(const std::vector<Constant>& pieces, const Dims& shape) {
  const Constant whole = Constant::empty(pieces[0].dtype, shape);
  std::byte* place = whole.data.get();
  for (const Constant& piece : pieces) {
    ops::copy(contiguous(place, piece.dtype, piece.shape), piece.block());
    place += piece.bytes();
  }
  return whole;
}

Constant stack(const std::vector<Constant>& iterations) {
  for (const Constant& iteration : iterations) {
    if (iteration.shape == iterations[0].shape) continue;
    fail(ErrorKind::value, "cannot stack the results of its iterations, of shapes {} and {}",
         shape_text(iterations[0].shape), shape_text(iteration.shape));
  }
  Dims shape{std::ssize(iterations)};
  for (const int64_t length : iterations[0].shape) shape.push_back(length);
  return join(iterations, shape);
}

Constant concatenate(const std::vector<Constant>& pieces) {
  Dims shape = pieces[0].shape;
  for (size_t index = 1; index < pieces.size(); ++index) shape[0] = checked_add(shape[0], pieces[index].shape[0]);
  return join(pieces, shape);
}

class Loop : public Control {
 public:
  Loop(std::vector<Body> bodies, size_t carried) : Control("loop", std::move(bodies)), carried_(carried) {
    for (size_t index = 0; index < carried; ++index) only_grows_.push_back(only_grows(index));
  }

  ops::OperatorPointer with(std::vector<Body> others) const override {
    return std::make_shared<Loop>(std::move(others), carried_);
  }

  Types infer(const ops::Inference& in) const override {
    std::vector<ops::Operand> inputs = operands(in, 0, in.size());
    for (size_t index = 0; index < 2 + carried_; ++index) inputs[index].contents.reset();
    // A length that the body changes becomes unknown. That can make another one change, so repeat until none does.
    std::set<Expr, ByForm> opened;
    Types results;
    for (size_t before = SIZE_MAX; std::exchange(before, opened.size()) != opened.size();) {
      results = retype(body(), inputs, in);
      for (size_t index = 0; index < carried_; ++index) {
        Lengths& shape = inputs[2 + index].shape;
        for (size_t axis = 0; axis < shape.size(); ++axis) {
          if (shape[axis] == results[1 + index].shape[axis] || opened.contains(shape[axis])) continue;
          shape[axis] = *opened.insert(in.unknown()).first;
        }
      }
    }
    Types types(inputs.begin() + 2, inputs.begin() + 2 + static_cast<int64_t>(carried_));
    const Expr iterations = count_iterations(in);
    for (size_t index = 1 + carried_; index < results.size(); ++index) {
      Lengths& shape = types.emplace_back(results[index]).shape;
      for (Expr& length : shape) length = opened.contains(length) ? in.unknown() : length;
      shape.insert(shape.begin(), iterations);
    }
    return types;
  }

  std::vector<Constant> run(std::span<const Strided> given, BodyRunner& runner) const override {
    const int64_t most = only_integer(given[0]);
    int64_t iteration = 0;
    std::vector<Strided> inputs(given.begin(), given.end());
    inputs[0] = contiguous(&iteration, DType::int64, {});
    // What each iteration gave for a result. Of a carried value only the last is kept, unless it only grows.
    std::vector<std::vector<Constant>> kept(body().outputs.size() - 1);
    for (std::vector<Constant> last; iteration < most && only_integer(inputs[1]) != 0; ++iteration) {
      try {
        last = runner.run(0, inputs);
      } catch (...) {
        rethrow_at(fmt::format("iteration {}", iteration));
      }
      for (size_t index = 0; index <= carried_; ++index) inputs[1 + index] = last[index].block();
      for (size_t index = 0; index < kept.size(); ++index) {
        if (index < carried_ && only_grows_[index]) inputs[2 + index].shape[0] = 0;
        if (index < carried_ && !only_grows_[index]) kept[index].clear();
        kept[index].push_back(last[1 + index]);
      }
    }
    std::vector<Constant> results;
    for (size_t index = 0; index < kept.size(); ++index) {
      const DType dtype = body()[body().outputs[1 + index].value].dtype;
      if (index >= carried_) {
        results.push_back(iteration > 0 ? stack(kept[index]) : Constant::empty(dtype, runner.typed_shape(index)));
      } else if (iteration > 0) {
        results.push_back(kept[index].size() > 1 ? concatenate(kept[index]) : kept[index][0]);
      } else {
        ops::copy(results.emplace_back(Constant::empty(dtype, given[2 + index].shape)).block(), given[2 + index]);
      }
    }
    return results;
  }

 private:
  const Graph& body() const { return bodies()[0].graph; }

  /// Whether the body only appends to a carried value. It is then given an empty one each time, and the pieces are
  /// joined at the end, so that the loop does not copy the whole value in every iteration.
  bool only_grows(size_t index) const {
    const ValueId before = body().inputs[2 + index].value;
    const ValueId after = body().outputs[1 + index].value;
    const Node* node = body().producer(after);
    return node != nullptr && node->op->appends_inputs() && node->inputs[0] == before && body()[before].uses == 1 &&
           body()[after].uses == 1 && !body()[before].shape[0].is_constant();
  }

  Expr count_iterations(const ops::Inference& in) const {
    const ValueId goes_on = body().outputs[0].value;
    const bool never_stops =
        in[1].scalar() == 1.0 && (goes_on == body().inputs[1].value || body()[goes_on].scalar() == 1.0);
    const std::optional<Lengths> most = in[0].integers();
    if (!never_stops || !most || (*most)[0].known().value_or(0) > symbolic::longest) return in.unknown();
    return max((*most)[0], 0);
  }

  size_t carried_;
  std::vector<bool> only_grows_;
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

ops::OperatorPointer loop(Graph body, size_t carried) {
  std::vector<Body> bodies(1);
  bodies[0].graph = std::move(body);
  return std::make_shared<Loop>(std::move(bodies), carried);
}

}  // namespace serrate::graph
