#pragma once

// Operators that hold graphs of their own.

#include <optional>
#include <string>
#include <vector>

#include "graph/builder.h"

namespace serrate::graph {

struct Body {
  /// It reads nothing but its inputs, and has symbols of its own.
  Graph graph;
  /// Why it could not be typed, if it could not. That is an error only when it is run.
  std::string error;
};

/// What runs the bodies of one node for one sample.
class BodyRunner {
 public:
  BodyRunner() = default;
  BodyRunner(const BodyRunner&) = delete;
  BodyRunner& operator=(const BodyRunner&) = delete;
  virtual ~BodyRunner() = default;

  /// The results share memory with nothing else.
  virtual std::vector<ops::Constant> run(size_t body, std::span<const Strided> inputs) = 0;
  /// The shape that its type gives a result of the node, with 0 for each length that only the data decides.
  virtual Dims typed_shape(size_t output) const = 0;
};

class Control : public ops::Operator {
 public:
  const std::vector<Body>& bodies() const { return bodies_; }
  /// A copy of the operator with other bodies, which must compute what the old ones do.
  virtual ops::OperatorPointer with(std::vector<Body> bodies) const = 0;
  /// Builds the node's results without the node, where what is known of its inputs allows that.
  virtual std::optional<ValueIds> unfold(Builder& /*graph*/, const ValueIds& /*inputs*/) const { return std::nullopt; }
  /// The one body that runs, if input 0 is known and chooses it.
  virtual std::optional<size_t> chosen_body(const ops::Operand& /*first*/) const { return std::nullopt; }

  virtual std::vector<ops::Constant> run(std::span<const Strided> inputs, BodyRunner& runner) const = 0;
  void evaluate(const ops::Call& call) const final;

 protected:
  Control(std::string_view name, std::vector<Body> bodies);

 private:
  const std::vector<Body>& bodies_;
};

/// The inputs are a bool, those of `then`, and those of `otherwise`. Their results have the same types and ranks.
ops::OperatorPointer branch(Body then, Body otherwise);

/// The node's inputs are: the most iterations, whether to take the first, the `carried` values, and values that never
/// change. The body has the same inputs, except that the first is the number of the iteration. Its outputs are: whether
/// to go on, the new carried values, and values to stack over all iterations.
ops::OperatorPointer loop(Graph body, size_t carried);

}  // namespace serrate::graph
