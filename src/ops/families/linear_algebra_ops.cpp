// Operators on the matrices in the last two axes.

#include "kernels/products/grouped_matmul.h"
#include "kernels/products/linear_algebra.h"
#include "kernels/products/triangular.h"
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

/// Inputs: triangular matrices, and the right sides as columns.
class SolveTriangular : public Operator {
 public:
  explicit SolveTriangular(const Attributes& attributes)
      : is_upper_(attributes.flag("upper")), has_unit_diagonal_(attributes.flag("unit_diagonal")) {}

  Types infer(const Inference& in) const override {
    const Matrices a(in);
    in.expect_rank(1, 2);
    const std::span<const Expr> b = in[1].shape;
    Lengths shape = in.broadcast(a.batch.shape, b.first(b.size() - 2));
    shape.push_back(in.same(a.side(in), b[b.size() - 2], "the numbers of rows on the two sides"));
    shape.push_back(b.back());
    return {{in.common_dtype(0, 1), shape}};
  }
  void evaluate(const Call& call) const override {
    kernels::solve_triangular(call.out(), call[0], call[1], is_upper_, has_unit_diagonal_);
  }

  double cost(const Inference& in, const Types& out) const override { return quadratic_cost(in, out); }

 private:
  bool is_upper_;
  bool has_unit_diagonal_;
};

/// Inputs: rows, a stack of matrices, and for each row the int64 numbers of the matrices that it is multiplied by.
class GroupedMatmul : public Operator {
 public:
  Types infer(const Inference& in) const override {
    in.expect_floats(0);
    for (const size_t index : {0, 2}) in.expect_rank(index, 2, 2);
    in.expect_rank(1, 3, 3);
    in.same(in[0].shape[1], in[1].shape[1], "the lengths that a matrix product sums over");
    const Expr count = in.same(in[0].shape[0], in[2].shape[0], "the numbers of rows and of their lists of groups");
    return {{in.common_dtype(0, 1), {count, in[2].shape[1], in[1].shape[2]}}};
  }
  void evaluate(const Call& call) const override { kernels::grouped_matmul(call.out(), call[0], call[1], call[2]); }
  std::vector<Rows> rows(const Inference& /*in*/, const Type& /*out*/) const override {
    return {{{1, Rows::whole, 1}, 2}};
  }

  double cost(const Inference& in, const Types& out) const override { return quadratic_cost(in, out); }
};

}  // namespace

Family linear_algebra_operators() {
  return {
      {"det", 1, 1, create<Determinant>},
      {"grouped_matmul", 3, 3, create<GroupedMatmul>},
      {"inverse", 1, 1, create<Inverse>},
      {"qr", 1, 1, create<Qr>},
      {"solve_triangular", 2, 2, create<SolveTriangular>},
      {"svd", 1, 1, create<Svd>},
  };
}

}  // namespace serrate::ops
