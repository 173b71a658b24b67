// Operators that make elements from a few numbers.

#include <cmath>

#include "base/fail.h"
#include "base/types.h"
#include "kernels/indexing/patterns.h"
#include "ops/shape_rules/given.h"

namespace serrate::ops {
namespace {

/// Inputs: start, limit and step.
class Range : public Operator {
 public:
  Types infer(const Inference& in) const override {
    in.expect_numbers(0);
    for (size_t k = 0; k < 3; ++k) in.same(in[k].count(), 1, "the number of elements in a bound and 1");
    const DType dtype = in.common_dtype(0, 2);
    if (in[2].scalar() == 0.0) fail(ErrorKind::value, "the step cannot be 0");
    const std::optional<Expr> count = is_float(dtype) ? float_count(in) : integer_count(in);
    return {{dtype, {count ? *count : in.unknown()}}};
  }

  void evaluate(const Call& call) const override { kernels::fill_range(call.out(), call[0], call[2]); }

  bool shape_reads(size_t /*input*/) const override { return true; }

 private:
  static std::optional<Expr> integer_count(const Inference& in) {
    const std::optional<Lengths> start = in[0].integers();
    const std::optional<Lengths> limit = in[1].integers();
    const std::optional<Dims> step = in[2].known_integers();
    if (!start || !limit || !step) return std::nullopt;
    const int64_t direction = (*step)[0] > 0 ? 1 : -1;
    const Expr stride = Expr((*step)[0]) * direction;
    return floor_divide(max(((*limit)[0] - (*start)[0]) * direction, 0) - 1, stride) + 1;
  }

  static std::optional<Expr> float_count(const Inference& in) {
    const std::optional<double> start = in[0].scalar();
    const std::optional<double> limit = in[1].scalar();
    const std::optional<double> step = in[2].scalar();
    if (!start || !limit || !step) return std::nullopt;
    const double count = std::ceil((*limit - *start) / *step);
    if (!(count <= symbolic::longest))
      fail(ErrorKind::value, "cannot count from {} to {} by {}", *start, *limit, *step);
    return static_cast<int64_t>(std::max(count, 0.0));
  }
};

/// The positions on an axis of the given length, which unlike the limit of a range may not be negative.
class CountUp : public Operator {
 public:
  explicit CountUp(const Attributes& attributes) : what_(attributes.get<std::string>("to")) {}

  Types infer(const Inference& in) const override { return {{DType::int64, {given_length(in, 0, what_)}}}; }
  void evaluate(const Call& call) const override {
    const std::array<int64_t, 2> numbers = {0, 1};
    kernels::fill_range(call.out(), contiguous(numbers.data(), DType::int64, {}),
                        contiguous(&numbers[1], DType::int64, {}));
  }

  bool shape_reads(size_t /*input*/) const override { return true; }

 private:
  std::string what_;
};

}  // namespace

Family creation_operators() { return {{"count_up", 1, 1, create<CountUp>}, {"range", 3, 3, create<Range>}}; }

}  // namespace serrate::ops
