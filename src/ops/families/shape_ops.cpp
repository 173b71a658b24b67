// Operators that read a shape, or give the same elements another one.

#include <algorithm>

#include "base/fail.h"
#include "kernels/copy.h"
#include "ops/axis_link.h"
#include "ops/operator.h"

namespace serrate::ops {
namespace {

void write_integers(const Strided& out, std::span<const int64_t> values) {
  kernels::copy(out, contiguous(values.data(), DType::int64, out.shape));
}

class ShapeOf : public Operator {
 public:
  explicit ShapeOf(const Attributes& attributes)
      : start_(attributes.integer("start", 0)), end_(attributes.integer("end", max_rank)) {}

  Types infer(const Inference& in) const override {
    return {{DType::int64, {static_cast<int64_t>(part<Expr>(in[0].shape).size())}}};
  }
  void evaluate(const Call& call) const override { write_integers(call.out(), part<int64_t>(call[0].shape)); }
  std::optional<Lengths> contents(const Inference& in, const Type& /*out*/) const override {
    const std::span<const Expr> lengths = part<Expr>(in[0].shape);
    return Lengths(lengths.begin(), lengths.end());
  }

  bool reads_only_shape() const override { return true; }

 private:
  template <class Length>
  std::span<const Length> part(std::span<const Length> shape) const {
    const auto rank = static_cast<int64_t>(shape.size());
    const auto place = [&](int64_t index) { return std::clamp<int64_t>(index < 0 ? index + rank : index, 0, rank); };
    return shape.subspan(place(start_), std::max<int64_t>(place(end_) - place(start_), 0));
  }

  int64_t start_;
  int64_t end_;
};

/// What a chain of operators on shapes folds to: integers computed from the lengths of the graph's inputs.
class FromLengths : public Operator {
 public:
  explicit FromLengths(const Attributes& attributes)
      : type_{attributes.get<DType>("type"), to_lengths(attributes.get<Dims>("shape"))},
        values_(attributes.get<Lengths>("values")) {}

  Types infer(const Inference& /*in*/) const override { return {type_}; }
  void evaluate(const Call& call) const override {
    Dims numbers;
    for (const Expr& value : values_) numbers.push_back(value.evaluate(call.symbols));
    write_integers(call.out(), numbers);
  }
  std::optional<Lengths> contents(const Inference& /*in*/, const Type& /*out*/) const override { return values_; }

 private:
  Type type_;
  Lengths values_;
};

class Reshaping : public Operator {
 public:
  Types infer(const Inference& in) const override { return {{in[0].dtype, shape(in)}}; }
  void evaluate(const Call& call) const override {
    kernels::copy(call.out(), contiguous(call[0].data, call[0].dtype, call.out().shape));
  }
  bool is_view(const Inference& /*in*/, const Type& /*out*/) const override { return true; }
  bool moves(size_t input) const override { return input == 0; }

  bool is_reshape() const override { return true; }
  bool shape_reads(size_t input) const override { return input > 0; }

 private:
  virtual Lengths shape(const Inference& in) const = 0;
};

/// What any view folds to once its shape is known from the lengths of the graph's inputs.
class View : public Reshaping {
 public:
  explicit View(const Attributes& attributes) : shape_(attributes.get<Lengths>("shape")) {}

  bool is_folded_view() const override { return true; }

 private:
  Lengths shape(const Inference& in) const override {
    Lengths shape = in.resolve(shape_);
    in.same(in[0].count(), product(shape), "the numbers of elements before and after");
    return shape;
  }

  Lengths shape_;
};

class Reshape : public Reshaping {
 public:
  explicit Reshape(const Attributes& attributes) : allows_zero_(attributes.flag("allowzero")) {}

 private:
  Lengths shape(const Inference& in) const override {
    const size_t rank = in.list_size(1);
    const std::optional<Lengths> wanted = in[1].integers();
    if (!wanted) return in.unknown_shape(rank);
    const auto refuse = [&] { fail(ErrorKind::value, "cannot reshape {} to {}", in[0].text(), lengths_text(*wanted)); };

    Lengths shape;
    for (const Expr& length : *wanted) {
      const bool copies = length == 0 && !allows_zero_;
      if (length.known().value_or(0) < -1 || (copies && shape.size() >= in[0].rank())) refuse();
      shape.push_back(copies ? in[0].shape[shape.size()] : meaning(in, length, shape.size()));
    }
    const auto open = std::find(shape.begin(), shape.end(), Expr(-1));
    if (open != shape.end()) {
      if (std::count(open, shape.end(), Expr(-1)) > 1) refuse();
      *open = 1;
      const std::optional<Expr> rest = remaining(in, shape);
      if (!rest) refuse();
      *open = *rest;
    } else if (const Expr count = product(shape); count != in[0].count()) {
      if (count.is_constant() && in[0].count().is_constant()) refuse();
      meet(in, shape);
    }
    return shape;
  }

  /// In a shape, 0 copies a length and -1 takes the rest. A symbol that may be either gives an unknown length.
  Expr meaning(const Inference& in, const Expr& length, size_t axis) const {
    if (length.is_constant()) return length;
    const bool zero_is_zero = allows_zero_ || (axis < in[0].rank() && length == in[0].shape[axis]);
    return provably_at_most(zero_is_zero ? 0 : 1, length) ? length : in.unknown();
  }

  /// Takes out the lengths that both shapes have. Otherwise a shared length of 0 would make any two counts equal.
  static std::pair<Lengths, Lengths> cancel(Lengths before, const Lengths& after) {
    Lengths left;
    for (const Expr& length : after) {
      const auto found = std::find(before.begin(), before.end(), length);
      if (found == before.end()) {
        left.push_back(length);
      } else {
        before.erase(found);
      }
    }
    return {std::move(before), std::move(left)};
  }

  static std::optional<Expr> remaining(const Inference& in, const Lengths& shape) {
    const auto [before, after] = cancel(in[0].shape, shape);
    const Expr total = product(before);
    const Expr others = product(after);
    if (std::optional<Expr> quotient = divide_exactly(total, others)) return quotient;
    if (others == 0 || (total.is_constant() && others.is_constant())) return std::nullopt;
    return bounds(others).low >= 1 ? floor_divide(total, others) : in.unknown();
  }

  /// Notes which lengths would have to be equal for the counts to be.
  static void meet(const Inference& in, const Lengths& shape) {
    auto [before, after] = cancel(in[0].shape, shape);
    for (Lengths* lengths : {&before, &after}) std::erase_if(*lengths, [](const Expr& x) { return x.is_constant(); });
    if (before.size() != after.size()) return;
    for (size_t k = 0; k < before.size(); ++k) in.same(before[k], after[k], "lengths");
  }

  bool allows_zero_;
};

class Flatten : public Reshaping {
 public:
  explicit Flatten(const Attributes& attributes) : axis_(attributes.integer("axis", 1)) {}

 private:
  Lengths shape(const Inference& in) const override {
    const std::span<const Expr> lengths = in[0].shape;
    const size_t split = axis_ == std::ssize(lengths) ? lengths.size() : normalize_axis(axis_, lengths.size());
    return {product(lengths.first(split)), product(lengths.subspan(split))};
  }

  int64_t axis_;
};

class Squeeze : public Reshaping {
 public:
  std::optional<AxisLink> link(const AxisQuery& query) const override {
    const Inference& in = query.in;
    std::optional<Dims> axes = in.has(1) ? in.axes(1, query.rank()) : Dims();
    if (!axes) return std::nullopt;
    const bool is_listed = !axes->empty();
    for (int64_t axis = 0; !is_listed && axis < std::ssize(in[0].shape); ++axis) {
      if (in[0].shape[axis] == 1) axes->push_back(axis);
    }
    return query.index_in(*axes) ? AxisLink{AxisLink::no_axis} : query.reducing(*axes);
  }

 private:
  Lengths shape(const Inference& in) const override {
    const bool listed = in.has(1) && in.list_size(1) > 0;
    if (listed) in.expect_rank(0, in.list_size(1));
    const std::optional<Dims> axes = listed ? in.axes(1, in[0].rank()) : Dims();
    if (!axes) return in.unknown_shape(in[0].rank() - in.list_size(1));
    Lengths shape;
    for (size_t axis = 0; axis < in[0].rank(); ++axis) {
      const Expr& length = in[0].shape[axis];
      if (!listed && length != 1 && bounds(length).contains(1)) {
        fail(ErrorKind::value, "without axes, the rank of the result depends on the lengths of {}", in[0].text());
      }
      if (contains(*axes, axis)) {
        in.same(length, 1, "the length of a squeezed axis and 1");
      } else if (listed || length != 1) {
        shape.push_back(length);
      }
    }
    return shape;
  }
};

class Unsqueeze : public Reshaping {
 public:
  std::optional<AxisLink> link(const AxisQuery& query) const override {
    const std::optional<Dims> axes = query.in.axes(1, query.result().rank());
    if (!axes) return std::nullopt;
    int64_t axis = query.axis;
    for (int64_t added = 0; added <= axis; ++added) axis += contains(*axes, added) ? 1 : 0;
    return AxisLink{axis};
  }

 private:
  Lengths shape(const Inference& in) const override {
    const size_t rank = in[0].rank() + in.list_size(1);
    const std::optional<Dims> axes = in.axes(1, rank);
    if (!axes) return in.unknown_shape(rank);
    Lengths shape;
    auto next = in[0].shape.begin();
    for (size_t axis = 0; axis < rank; ++axis) shape.push_back(contains(*axes, axis) ? 1 : *next++);
    return shape;
  }
};

class Identity : public Reshaping {
  Lengths shape(const Inference& in) const override { return in[0].shape; }
};

}  // namespace

Family shape_operators() {
  return {
      {"shape", 1, 1, create<ShapeOf>},       {"lengths", 0, 0, create<FromLengths>},
      {"view", 1, 1, create<View>},           {"reshape", 2, 2, create<Reshape>},
      {"flatten", 1, 1, create<Flatten>},     {"squeeze", 1, 2, create<Squeeze>},
      {"unsqueeze", 2, 2, create<Unsqueeze>}, {"identity", 1, 1, create<Identity>},
  };
}

}  // namespace serrate::ops
