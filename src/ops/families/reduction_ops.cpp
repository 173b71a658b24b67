// Operators that combine the elements along axes. As in ONNX, results keep the input's type.

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "kernels/reductions/lines.h"
#include "kernels/reductions/log_sums.h"
#include "kernels/reductions/reduce.h"
#include "ops/axis_link.h"
#include "ops/operator.h"
#include "ops/parts.h"

namespace serrate::ops {
namespace {

using kernels::Reduction;

Lengths reduced_shape(const Lengths& shape, const Dims& axes, bool keeps_axes) {
  Lengths result;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!contains(axes, axis)) {
      result.push_back(shape[axis]);
    } else if (keeps_axes) {
      result.emplace_back(1);
    }
  }
  return result;
}

/// Inputs: the data and its axes.
class Reduce : public Operator {
 public:
  Reduce(Reduction reduction, const Attributes& attributes)
      : reduction_(reduction), keeps_axes_(attributes.flag("keepdims", true)) {}

  Types infer(const Inference& in) const override {
    if (reduction_ != Reduction::min && reduction_ != Reduction::max) in.expect_numbers(0);
    in.expect_rank(0, in.list_size(1));
    const std::optional<Dims> axes = in.axes(1, in[0].rank());
    if (!axes) return {{in[0].dtype, in.unknown_shape(in[0].rank() - (keeps_axes_ ? 0 : in.list_size(1)))}};
    return {{in[0].dtype, reduced_shape(in[0].shape, *axes, keeps_axes_)}};
  }

  void evaluate(const Call& call) const override {
    Dims kept = call[0].shape;
    for (const int64_t axis : read_integers(call[1])) kept[normalize_axis(axis, kept.size())] = 1;
    kernels::reduce(reduction_, contiguous(call.out().data, call.out().dtype, kept), call[0]);
  }

  std::vector<Rows> rows(const Inference& in, const Type& out) const override {
    const std::optional<Dims> axes = in.axes(1, in[0].rank());
    if (!axes || axes->empty()) return {};
    return rows_before(*std::min_element(axes->begin(), axes->end()), in, out);
  }

  std::optional<Lengths> contents(const Inference& in, const Type& out) const override {
    const std::optional<Lengths> elements = in[0].integers();
    if (!elements || out.count() != 1 || out.dtype != DType::int64) return std::nullopt;
    if (reduction_ == Reduction::product) return Lengths{product(*elements)};
    if (reduction_ == Reduction::sum) return Lengths{std::accumulate(elements->begin(), elements->end(), Expr(0))};
    return std::nullopt;
  }

  std::optional<AxisLink> link(const AxisQuery& query) const override {
    const std::optional<Dims> axes = query.in.axes(1, query.rank());
    return axes ? std::optional(query.reducing(*axes)) : std::nullopt;
  }
  bool shape_reads(size_t input) const override { return input == 1; }
  bool computes_lengths(size_t input) const override { return input == 0 && reduction_ == Reduction::product; }
  AxisSetting axis_setting() const override { return AxisSetting::reduced; }

  Labels labels() const override { return reduction_ == Reduction::mean ? Labels::mixes : Labels::keeps; }

 private:
  Reduction reduction_;
  bool keeps_axes_;
};

class PositionOfExtreme : public Operator {
 public:
  PositionOfExtreme(bool largest, const Attributes& attributes)
      : axis_(attributes.integer("axis", 0)),
        largest_(largest),
        keeps_axis_(attributes.flag("keepdims", true)),
        takes_last_(attributes.flag("select_last_index")) {}

  Types infer(const Inference& in) const override {
    in.expect_numbers(0);
    return {{DType::int64, reduced_shape(in[0].shape, {normalize_axis(axis_, in[0].rank())}, keeps_axis_)}};
  }

  void evaluate(const Call& call) const override {
    const size_t axis = normalize_axis(axis_, call[0].shape.size());
    kernels::position_of_extreme(call.out().as<int64_t>(), lines_along(call[0], axis, axis), largest_, takes_last_);
  }

  std::vector<Rows> rows(const Inference& in, const Type& out) const override {
    return rows_before(normalize_axis(axis_, in[0].rank()), in, out);
  }

  std::optional<AxisLink> link(const AxisQuery& query) const override {
    return query.reducing({normalize_axis(axis_, query.rank())});
  }

  Labels labels() const override { return Labels::makes; }

 private:
  int64_t axis_;
  bool largest_;
  bool keeps_axis_;
  bool takes_last_;
};

/// Inputs: the data and its axis.
class Running : public Operator {
 public:
  using Kernel = decltype(&kernels::cumsum);

  Running(Kernel kernel, const Attributes& attributes)
      : kernel_(kernel), exclusive_(attributes.flag("exclusive")), reverse_(attributes.flag("reverse")) {}

  Types infer(const Inference& in) const override {
    in.expect_numbers(0);
    in.same(Expr(in.list_size(1)), 1, "the number of axes and 1");
    in.axes(1, in[0].rank());
    return {in[0]};
  }

  void evaluate(const Call& call) const override {
    const size_t axis = normalize_axis(read_integers(call[1])[0], call[0].shape.size());
    kernel_(lines_along(call.out(), axis, axis), lines_along(call[0], axis, axis), exclusive_, reverse_);
  }

  std::vector<Rows> rows(const Inference& in, const Type& out) const override {
    const std::optional<Dims> axes = in.axes(1, in[0].rank());
    return axes ? rows_before((*axes)[0], in, out) : std::vector<Rows>();
  }

  std::optional<AxisLink> link(const AxisQuery& query) const override {
    const std::optional<Dims> axes = query.in.axes(1, query.rank());
    return query.kept(!axes || query.index_in(*axes));
  }
  bool shape_reads(size_t input) const override { return input == 1; }

 private:
  Kernel kernel_;
  bool exclusive_;
  bool reverse_;
};

class LogCumSumExp : public Operator {
 public:
  explicit LogCumSumExp(const Attributes& attributes) : axis_(attributes.integer("axis", 0)) {}

  Types infer(const Inference& in) const override {
    in.expect_floats(0);
    normalize_axis(axis_, in[0].rank());
    return {in[0]};
  }

  void evaluate(const Call& call) const override {
    const size_t axis = normalize_axis(axis_, call[0].shape.size());
    kernels::log_cumsum_exp(lines_along(call.out(), axis, axis), lines_along(call[0], axis, axis));
  }

  std::vector<Rows> rows(const Inference& in, const Type& out) const override {
    return rows_before(normalize_axis(axis_, in[0].rank()), in, out);
  }

  std::optional<AxisLink> link(const AxisQuery& query) const override { return query.kept(query.is(axis_)); }

 private:
  int64_t axis_;
};

}  // namespace

Family reduction_operators() {
  return {
      {"reduce_sum", 2, 2, create<Reduce, Reduction::sum>},      {"reduce_mean", 2, 2, create<Reduce, Reduction::mean>},
      {"reduce_prod", 2, 2, create<Reduce, Reduction::product>}, {"reduce_min", 2, 2, create<Reduce, Reduction::min>},
      {"reduce_max", 2, 2, create<Reduce, Reduction::max>},      {"argmax", 1, 1, create<PositionOfExtreme, true>},
      {"argmin", 1, 1, create<PositionOfExtreme, false>},        {"cumsum", 2, 2, create<Running, kernels::cumsum>},
      {"cumprod", 2, 2, create<Running, kernels::cumprod>},      {"log_cumsum_exp", 1, 1, create<LogCumSumExp>},
  };
}

}  // namespace serrate::ops
