// Operators on the matrices in the last two axes.

#include "kernels/products/linear_algebra.h"
#include "ops/operator.h"

namespace serrate::ops {
namespace {

/// The type of the one input, taken apart.
struct Matrices {
  explicit Matrices(const Inference& in) : batch(in[0]) {
    in.expect_floats(0);
    in.expect_rank(0, 2);
    rows = batch.shape[batch.rank() - 2];
    columns = batch.shape.back();
    batch.shape.resize(batch.rank() - 2);
  }

  /// The type of a result that has these lengths for each matrix.
  Type each(std::initializer_list<Expr> lengths) const {
    Type type = batch;
    type.shape.insert(type.shape.end(), lengths);
    return type;
  }
  Expr side(const Inference& in) const { return in.same(rows, columns, "the numbers of rows and columns"); }

  Type batch;
  Expr rows;
  Expr columns;
};

class Determinant : public Operator {
 public:
  Types infer(const Inference& in) const override {
    const Matrices x(in);
    x.side(in);
    return {x.batch};
  }
  void evaluate(const Call& call) const override { kernels::determinant(call.out(), call[0]); }
  std::vector<Rows> rows(const Inference& /*in*/, const Type& /*out*/) const override { return {{{2}, 0}}; }

  double cost(const Inference& in, const Types& out) const override { return quadratic_cost(in, out); }
};

class Inverse : public Operator {
 public:
  Types infer(const Inference& in) const override {
    const Matrices x(in);
    const Expr side = x.side(in);
    return {x.each({side, side})};
  }
  void evaluate(const Call& call) const override { kernels::inverse(call.out(), call[0]); }
  std::vector<Rows> rows(const Inference& /*in*/, const Type& /*out*/) const override { return {{{2}, 2}}; }

  double cost(const Inference& in, const Types& out) const override { return quadratic_cost(in, out); }
};

class Qr : public Operator {
 public:
  explicit Qr(const Attributes& attributes) : complete_(attributes.flag("complete")) {}

  Types infer(const Inference& in) const override {
    const Matrices x(in);
    const Expr inner = complete_ ? x.rows : min(x.rows, x.columns);
    return {x.each({x.rows, inner}), x.each({inner, x.columns})};
  }
  void evaluate(const Call& call) const override { kernels::qr(call.outputs[0], call.outputs[1], call[0]); }

  double cost(const Inference& in, const Types& out) const override { return quadratic_cost(in, out); }

 private:
  bool complete_;
};

/// Gives U, the singular values and the transpose of V.
class Svd : public Operator {
 public:
  explicit Svd(const Attributes& attributes) : complete_(attributes.flag("complete")) {}

  Types infer(const Inference& in) const override {
    const Matrices x(in);
    const Expr count = min(x.rows, x.columns);
    return {x.each({x.rows, complete_ ? x.rows : count}), x.each({count}),
            x.each({complete_ ? x.columns : count, x.columns})};
  }
  void evaluate(const Call& call) const override {
    kernels::svd(call.outputs[0], call.outputs[1], call.outputs[2], call[0]);
  }

  double cost(const Inference& in, const Types& out) const override { return quadratic_cost(in, out); }

 private:
  bool complete_;
};

}  // namespace

Family linear_algebra_operators() {
  return {
      {"det", 1, 1, create<Determinant>},
      {"inverse", 1, 1, create<Inverse>},
      {"qr", 1, 1, create<Qr>},
      {"svd", 1, 1, create<Svd>},
  };
}

}  // namespace serrate::ops
