// Operators that read or write through index arrays, and those that make and check indices.

#include <algorithm>
#include <functional>

#include "base/fail.h"
#include "kernels/copy.h"
#include "kernels/indexing/indexed.h"
#include "kernels/indexing/mask.h"
#include "ops/operator.h"
#include "ops/shape_rules/indexing.h"

namespace serrate::ops {
namespace {

using kernels::AxisIndex;
using kernels::Selection;

size_t place_of(const Dims& axes, bool first) {
  return first || axes.empty() || axes.back() - axes[0] >= std::ssize(axes) ? 0 : axes[0];
}

kernels::Update update_of(const Attributes& attributes) {
  return static_cast<kernels::Update>(attributes.choice("reduction", {"none", "add", "mul", "min", "max"}));
}

/// The selection of a call whose inputs are the data and one index for each of these axes.
Selection select(const Call& call, const Dims& axes) {
  std::vector<AxisIndex> indices;
  size_t rank = 0;
  for (size_t k = 0; k < axes.size(); ++k) {
    rank = std::max(rank, indices.emplace_back(AxisIndex{axes[k], call[k + 1]}).positions.shape.size());
  }
  Dims points(rank, 1);
  for (const AxisIndex& index : indices) {
    const Dims& shape = index.positions.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != 1) points[rank - shape.size() + axis] = shape[axis];
    }
  }
  return {call[0].shape, indices, points};
}

/// Whether a shape can broadcast to another. As in PyTorch, it may have more axes if those have length 1.
bool can_broadcast(const Lengths& from, const Lengths& to) {
  for (size_t back = 1; back <= from.size(); ++back) {
    const Expr& length = from[from.size() - back];
    const Expr target = back <= to.size() ? to[to.size() - back] : 1;
    if (length != 1 && length != target && length.is_constant() && target.is_constant()) return false;
  }
  return true;
}

void expect_shape(const Inference& in, const Lengths& got, const Lengths& expected) {
  const auto differs = [](const Expr& a, const Expr& b) { return a.is_constant() && b.is_constant() && a != b; };
  if (!std::equal(got.begin(), got.end(), expected.begin(), expected.end(), std::not_fn(differs))) {
    fail(ErrorKind::value, "expected values of shape {}, got {}", lengths_text(expected), lengths_text(got));
  }
  for (size_t axis = 0; axis < got.size(); ++axis) in.same(got[axis], expected[axis], "lengths");
}

void expect_same_dtype(const Inference& in, size_t values) {
  if (in[values].dtype == in[0].dtype) return;
  fail(ErrorKind::type, "expected values of the data's type, {}, got {}", name(in[0].dtype), name(in[values].dtype));
}

/// Inputs: the data, and an index for each of `axes`.
class Index : public Operator {
 public:
  explicit Index(const Attributes& attributes) : axes_(attributes.get<Dims>("axes")) {}

  Types infer(const Inference& in) const override { return {{in[0].dtype, selected(in, axes_).shape}}; }
  void evaluate(const Call& call) const override {
    select(call, axes_).take(call.out(), call[0], place_of(axes_, false));
  }
  bool moves(size_t input) const override { return input == 0; }

 private:
  Dims axes_;
};

/// Inputs: the data, an index for each of `axes`, and the values. `fit` says what shapes those may have.
class IndexPut : public Operator {
 public:
  explicit IndexPut(const Attributes& attributes)
      : axes_(attributes.get<Dims>("axes")),
        first_(attributes.flag("points_first")),
        fit_(static_cast<Fit>(attributes.choice("fit", {"broadcast", "exact", "reshape"}))),
        update_(update_of(attributes)) {}

  Types infer(const Inference& in) const override {
    const Lengths shape = selected(in, axes_, first_).shape;
    const Operand& values = in[axes_.size() + 1];
    expect_same_dtype(in, axes_.size() + 1);
    if (fit_ == Fit::exact) {
      expect_shape(in, values.shape, shape);
    } else if (!can_broadcast(values.shape, shape) &&
               (fit_ == Fit::broadcast || provably_different(values.count(), product(shape)))) {
      fail(ErrorKind::value, "values of shape {} do not broadcast to the indexed shape {}", lengths_text(values.shape),
           lengths_text(shape));
    }
    return {in[0]};
  }

  void evaluate(const Call& call) const override {
    const Selection selection = select(call, axes_);
    const size_t place = place_of(axes_, first_);
    const Dims shape = selection.selected_shape(place);
    const Strided& given = call.inputs.back();
    std::span<const int64_t> fitted = shape;
    if (can_broadcast(to_lengths(given.shape), to_lengths(shape))) {
      fitted = std::span(given.shape).last(std::min(given.shape.size(), shape.size()));
    }
    selection.put(call.out(), call[0], contiguous(given.data, given.dtype, fitted), place, update_);
  }

 private:
  enum class Fit { broadcast, exact, reshape };

  Dims axes_;
  bool first_;
  Fit fit_;
  kernels::Update update_;
};

/// Inputs: the data, indices whose last axis holds positions on its first axes, and the values.
class ScatterPoints : public Operator {
 public:
  explicit ScatterPoints(const Attributes& attributes) : update_(update_of(attributes)) {}

  Types infer(const Inference& in) const override {
    in.expect_integers(1);
    in.expect_rank(1, 1);
    expect_same_dtype(in, 2);
    // The ranks tell the depth even where the types leave that length open.
    const auto ranks = static_cast<int64_t>(in[0].rank() + in[1].rank()) - 1 - std::ssize(in[2].shape);
    const int64_t depth = in[1].shape.back().known().value_or(ranks);
    if (depth < 0 || depth > std::ssize(in[0].shape)) {
      fail(ErrorKind::value, "indices {} name more axes than {} has", in[1].text(), in[0].text());
    }
    Lengths shape(in[1].shape.begin(), in[1].shape.end() - 1);
    shape.insert(shape.end(), in[0].shape.begin() + depth, in[0].shape.end());
    expect_shape(in, in[2].shape, shape);
    return {in[0]};
  }

  void evaluate(const Call& call) const override {
    Strided column = call[1];
    column.shape.pop_back();
    column.strides.pop_back();
    std::vector<AxisIndex> indices;
    for (int64_t axis = 0; axis < call[1].shape.back(); ++axis) {
      indices.push_back({axis, column});
      if (element_count(column.shape) > 0) column.data += itemsize(column.dtype);
    }
    Selection(call[0].shape, indices, column.shape).put(call.out(), call[0], call[2], 0, update_);
  }

 private:
  kernels::Update update_;
};

/// `out[indices[i, j], j] = values[i, j]`, with the index on `axis`.
class ScatterElements : public Operator {
 public:
  explicit ScatterElements(const Attributes& attributes)
      : axis_(attributes.integer("axis", 0)), update_(update_of(attributes)) {}

  Types infer(const Inference& in) const override {
    expect_element_indices(in, axis_);
    expect_same_dtype(in, 2);
    expect_shape(in, in[2].shape, in[1].shape);
    return {in[0]};
  }

  void evaluate(const Call& call) const override {
    const AxisIndex index{normalize_axis(axis_, call[0].shape.size()), call[1]};
    Selection(call[0].shape, index).put(call.out(), call[0], call[2], 0, update_);
  }

 private:
  int64_t axis_;
  kernels::Update update_;
};

/// Inputs: data, and a mask over its axes from `axis` on. Gives for each of those the positions where the mask holds.
class MaskPositions : public Producer {
 public:
  explicit MaskPositions(const Attributes& attributes) : axis_(attributes.get<int64_t>("axis")) {}

  Types infer(const Inference& in) const override {
    in.expect_bools(1);
    in.expect_rank(1, 1);
    in.expect_rank(0, axis_ + in[1].rank());
    for (size_t axis = 0; axis < in[1].rank(); ++axis) {
      in.same(in[1].shape[axis], in[0].shape[axis_ + axis], "the lengths of a mask and of the axis that it indexes");
    }
    return Types(in[1].rank(), {DType::int64, {in.unknown()}});
  }

  std::vector<Constant> produce(const Call& call) const override {
    const Dims& shape = call[1].shape;
    if (!std::equal(shape.begin(), shape.end(), call[0].shape.begin() + axis_)) {
      fail(ErrorKind::index, "a mask of shape {} does not fit shape {} at axis {}", shape_text(shape),
           shape_text(call[0].shape), axis_);
    }
    const int64_t total = element_count(shape);
    std::vector<int64_t> flat = kernels::find_true({call[1].data, static_cast<size_t>(total)}, Dims{total}).positions;
    std::vector<Constant> results(shape.size());
    for (size_t axis = shape.size(); axis-- > 1;) {
      results[axis] = Constant::empty(DType::int64, {std::ssize(flat)});
      auto* out = results[axis].block().as<int64_t>();
      for (int64_t& position : flat) *out++ = std::exchange(position, position / shape[axis]) % shape[axis];
    }
    results[0] = Constant::integers(flat);
    return results;
  }

 private:
  int64_t axis_;
};

/// Turns floats that stand for indices into int64.
class WholeNumbers : public Operator {
 public:
  Types infer(const Inference& in) const override {
    in.expect_floats(0);
    return {{DType::int64, in[0].shape}};
  }
  void evaluate(const Call& call) const override { kernels::whole_numbers(call.out(), call[0]); }
  std::vector<Rows> rows(const Inference& /*in*/, const Type& /*out*/) const override { return {{{0}, 0}}; }
};

/// Gives its first input, if all of its second lies within `least` and `most`. An error says what was `expected`.
class Guard : public Operator {
 public:
  explicit Guard(const Attributes& attributes)
      : range_{attributes.get<int64_t>("least"), attributes.integer("most", INT64_MAX)},
        expected_(attributes.get<std::string>("expected")) {}

  Types infer(const Inference& in) const override {
    in.expect_integers(1);
    return {in[0]};
  }

  void evaluate(const Call& call) const override {
    for (const int64_t number : read_integers(call[1])) {
      if (!range_.contains(number)) fail(ErrorKind::value, "expected {}, got {}", expected_, number);
    }
    kernels::copy(call.out(), call[0]);
  }

  bool is_reshape() const override { return true; }

 private:
  symbolic::Range range_;
  std::string expected_;
};

}  // namespace

Selected selected(const Inference& in, const Dims& axes, bool first) {
  if (!axes.empty()) in.expect_rank(0, axes.back() + 1);
  Selected result{.place = place_of(axes, first)};
  for (size_t k = 1; k <= axes.size(); ++k) {
    in.expect_integers(k);
    result.points = in.broadcast(result.points, in[k].shape);
  }
  for (size_t axis = 0; axis < in[0].rank(); ++axis) {
    if (!contains(axes, axis)) result.shape.push_back(in[0].shape[axis]);
  }
  result.shape.insert(result.shape.begin() + static_cast<int64_t>(result.place), result.points.begin(),
                      result.points.end());
  return result;
}

Selected selected_at_load(std::span<const Operand* const> inputs, const Dims& axes, bool first) {
  Findings findings;
  return selected(Inference(inputs, findings), axes, first);
}

void expect_element_indices(const Inference& in, int64_t axis) {
  in.expect_integers(1);
  in.expect_rank(1, in[0].rank(), in[0].rank());
  const size_t indexed = normalize_axis(axis, in[0].rank());
  for (size_t other = 0; other < in[0].rank(); ++other) {
    const std::optional<int64_t> excess = (in[1].shape[other] - in[0].shape[other]).known();
    if (other != indexed && excess.value_or(0) > 0) {
      fail(ErrorKind::value, "indices {} are longer than data {} on axis {}", in[1].text(), in[0].text(), other);
    }
  }
}

Family index_operators() {
  return {
      {"guard", 2, 2, create<Guard>},
      {"index", 1, Registration::any_number, create<Index>},
      {"index_put", 2, Registration::any_number, create<IndexPut>},
      {"mask_positions", 2, 2, create<MaskPositions>},
      {"scatter_elements", 3, 3, create<ScatterElements>},
      {"scatter_nd", 3, 3, create<ScatterPoints>},
      {"whole_numbers", 1, 1, create<WholeNumbers>},
  };
}

}  // namespace serrate::ops
