// Operators that pick elements by their values.

#include "base/fail.h"
#include "kernels/indexing/gather.h"
#include "kernels/reductions/lines.h"
#include "kernels/reductions/select.h"
#include "ops/axis_link.h"
#include "ops/operator.h"
#include "ops/parts.h"
#include "ops/shape_rules/given.h"

namespace serrate::ops {
namespace {

/// Inputs: the data, and how many to take. The results are the values, always in order, and their positions.
class TopK : public Operator {
 public:
  explicit TopK(const Attributes& attributes)
      : axis_(attributes.integer("axis", -1)), largest_(attributes.flag("largest", true)) {}

  Types infer(const Inference& in) const override {
    in.expect_numbers(0);
    Lengths shape = in[0].shape;
    Expr& length = shape[normalize_axis(axis_, shape.size())];
    const Expr count = given_length(in, 1, "k");
    if (provably_less(length, count)) {
      fail(ErrorKind::value, "cannot take {} elements from an axis of length {}", count.text(), length.text());
    }
    length = count;
    return {{in[0].dtype, shape}, {DType::int64, shape}};
  }

  void evaluate(const Call& call) const override {
    if (element_count(call.out().shape) == 0) return;
    const size_t axis = normalize_axis(axis_, call[0].shape.size());
    const kernels::Blocks values = lines_along(call.outputs[0], axis, axis);
    const kernels::Blocks positions = lines_along(call.outputs[1], axis, axis);
    kernels::sort(&values, &positions, lines_along(call[0], axis, axis), largest_);
  }

  std::vector<Rows> rows(const Inference& in, const Type& out) const override {
    return rows_before(normalize_axis(axis_, out.rank()), in, out);
  }

  std::optional<AxisLink> link(const AxisQuery& query) const override {
    return query.reducing({normalize_axis(axis_, query.rank())});
  }
  bool shape_reads(size_t input) const override { return input == 1; }

  Labels labels() const override { return Labels::makes; }

 private:
  int64_t axis_;
  bool largest_;
};

/// The result has a row for each axis, and a column for each element other than zero.
class NonZero : public Producer {
 public:
  Types infer(const Inference& in) const override { return {{DType::int64, {std::ssize(in[0].shape), in.unknown()}}}; }

  std::vector<Constant> produce(const Call& call) const override {
    const std::vector<int64_t> places = kernels::find_nonzero(call[0]);
    const Constant positions = Constant::empty(DType::int64, {std::ssize(call[0].shape), std::ssize(places)});
    kernels::unravel(positions.block(), places, call[0].shape);
    return {positions};
  }

  double cost(const Inference& in, const Types& out) const override {
    return Operator::cost(in, out) + extent(in[0]) * static_cast<double>(in[0].rank() * sizeof(int64_t));
  }
};

/// The results are the different slices along an axis, where each first occurs, which of them each slice is, and how
/// often each occurs.
class Unique : public Producer {
 public:
  explicit Unique(const Attributes& attributes)
      : axis_(attributes.get<int64_t>("axis")), sorted_(attributes.flag("sorted", true)) {}

  Types infer(const Inference& in) const override {
    const size_t axis = normalize_axis(axis_, in[0].rank());
    Type slices = in[0];
    slices.shape[axis] = in.unknown();
    const Type per_group{DType::int64, {slices.shape[axis]}};
    return {slices, per_group, {DType::int64, {in[0].shape[axis]}}, per_group};
  }

  std::vector<Constant> produce(const Call& call) const override {
    const int axis = normalize_axis(axis_, call[0].shape.size());
    const kernels::Groups groups = kernels::group_equal(around_axes(call[0], axis, axis), sorted_);
    const Constant firsts = Constant::integers(groups.firsts);
    Dims shape = call[0].shape;
    shape[axis] = firsts.shape[0];
    const Constant slices = Constant::empty(call[0].dtype, shape);
    kernels::gather(slices.block(), call[0], firsts.block(), axis);
    return {slices, firsts, Constant::integers(groups.of_slice), Constant::integers(groups.counts)};
  }

 private:
  int64_t axis_;
  bool sorted_;
};

/// Inputs: boxes, scores, and optionally the most for each class, the most overlap and the score to exceed.
class NonMaxSuppression : public Producer {
 public:
  explicit NonMaxSuppression(const Attributes& attributes) : centred_(attributes.flag("center_point_box")) {}

  Types infer(const Inference& in) const override {
    if (in.common_dtype(0, 1) != DType::float32) fail(ErrorKind::type, "expected float32 boxes, got {}", in[0].text());
    in.expect_rank(0, 3, 3);
    in.expect_rank(1, 3, 3);
    if (in.has(2)) in.expect_integers(2);
    return {{DType::int64, {in.unknown(), 3}}};
  }

  std::vector<Constant> produce(const Call& call) const override {
    const Dims& scores = call[1].shape;
    if (call[0].shape != Dims{scores[0], scores[2], 4}) {
      fail(ErrorKind::value, "expected boxes (batch, count, 4) and scores (batch, classes, count), got {} and {}",
           shape_text(call[0].shape), shape_text(scores));
    }
    kernels::Suppression options{.centred = centred_};
    options.most_per_class = static_cast<int64_t>(std::min<double>(setting(call, 2).value_or(0), symbolic::longest));
    options.most_overlap = static_cast<float>(setting(call, 3).value_or(0));
    options.score_threshold = setting(call, 4);
    if (!(options.most_overlap >= 0 && options.most_overlap <= 1)) {
      fail(ErrorKind::value, "expected an iou_threshold from 0 to 1, got {}", options.most_overlap);
    }
    Constant chosen = Constant::integers(kernels::suppress_overlaps(call[0], call[1], options));
    chosen.shape = {chosen.shape[0] / 3, 3};
    return {chosen};
  }

  double cost(const Inference& in, const Types& out) const override { return quadratic_cost(in, out); }

 private:
  static std::optional<double> setting(const Call& call, size_t index) {
    return call.has(index) ? std::optional(given_number(call, index)) : std::nullopt;
  }

  bool centred_;
};

}  // namespace

Family selection_operators() {
  return {
      {"non_max_suppression", 2, 5, create<NonMaxSuppression>},
      {"nonzero", 1, 1, create<NonZero>},
      {"topk", 2, 2, create<TopK>},
      {"unique", 1, 1, create<Unique>},
  };
}

}  // namespace serrate::ops
