// Operators that give positions in the order of a line.

#include "kernels/reductions/ordering.h"
#include "ops/operator.h"
#include "ops/parts.h"

namespace serrate::ops {
namespace {

/// Inputs: the sorted rows, and the values to find places for.
class SearchSorted : public Operator {
 public:
  explicit SearchSorted(const Attributes& attributes) : right_(attributes.flag("right")) {}

  Types infer(const Inference& in) const override {
    in.common_dtype(0, 1);
    in.expect_rank(0, 1);
    if (in[0].rank() > 1) in.expect_rank(1, in[0].rank(), in[0].rank());
    for (size_t axis = 0; axis + 1 < in[0].rank(); ++axis) {
      in.same(in[0].shape[axis], in[1].shape[axis], "the leading lengths of the sorted rows and of the values");
    }
    return {{DType::int64, in[1].shape}};
  }

  void evaluate(const Call& call) const override {
    kernels::search_sorted(call.out().as<int64_t>(), call[0], call[1], right_);
  }

  std::vector<Rows> rows(const Inference& in, const Type& /*out*/) const override {
    return in[0].rank() == 1 ? std::vector<Rows>{{{Rows::whole, 0}, 0}} : std::vector<Rows>();
  }

 private:
  bool right_;
};

/// Gives for each element where the extreme so far lies.
class RunningExtreme : public Operator {
 public:
  RunningExtreme(bool largest, const Attributes& attributes)
      : axis_(attributes.get<int64_t>("axis")), largest_(largest) {}

  Types infer(const Inference& in) const override {
    normalize_axis(axis_, in[0].rank());
    return {{DType::int64, in[0].shape}};
  }

  void evaluate(const Call& call) const override {
    const size_t axis = normalize_axis(axis_, call[0].shape.size());
    kernels::running_extreme(lines_along(call.out(), axis, axis), lines_along(call[0], axis, axis), largest_);
  }

  std::vector<Rows> rows(const Inference& in, const Type& out) const override {
    return rows_before(normalize_axis(axis_, out.rank()), in, out);
  }

 private:
  int64_t axis_;
  bool largest_;
};

}  // namespace

Family ordering_operators() {
  return {
      {"running_argmax", 1, 1, create<RunningExtreme, true>},
      {"running_argmin", 1, 1, create<RunningExtreme, false>},
      {"search_sorted", 2, 2, create<SearchSorted>},
  };
}

}  // namespace serrate::ops
