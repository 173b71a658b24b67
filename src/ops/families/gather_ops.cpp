// Operators that pick elements by index.

#include "base/fail.h"
#include "kernels/indexing/gather.h"
#include "ops/axis_link.h"
#include "ops/operator.h"
#include "ops/shape_rules/indexing.h"

namespace serrate::ops {
namespace {

class Gather : public Operator {
 public:
  explicit Gather(const Attributes& attributes) : axis_(attributes.integer("axis", 0)) {}

  Types infer(const Inference& in) const override {
    in.expect_integers(1);
    Type out = in[0];
    const auto place = out.shape.erase(out.shape.begin() + normalize_axis(axis_, out.rank()));
    out.shape.insert(place, in[1].shape.begin(), in[1].shape.end());
    return {out};
  }

  void evaluate(const Call& call) const override {
    kernels::gather(call.out(), call[0], call[1], normalize_axis(axis_, call[0].shape.size()));
  }

  bool moves(size_t input) const override { return input == 0; }

  std::vector<Rows> rows(const Inference& in, const Type& out) const override {
    const int axis = normalize_axis(axis_, in[0].rank());
    if (axis > 0) return rows_before(axis, in, out);
    // An embedding: each index is a row.
    return {{{Rows::whole, 0}, static_cast<int64_t>(in[0].rank()) - 1}};
  }

  std::optional<AxisLink> link(const AxisQuery& query) const override {
    if (query.axis < normalize_axis(axis_, query.rank())) return query.kept();
    if (!query.is(axis_)) return query.right_aligned();
    // A constant scalar index picks one plane. The axis is gone, but the plane's position along it is still known.
    const std::optional<Dims> index = query.in[1].rank() == 0 ? query.in[1].known_integers() : std::nullopt;
    if (!index) return std::nullopt;
    const int64_t plane = (*index)[0] < 0 ? (*index)[0] + query.length() : (*index)[0];
    return AxisLink{AxisLink::no_axis, query.sliced(plane).map, true};
  }

 private:
  int64_t axis_;
};

class GatherElements : public Operator {
 public:
  explicit GatherElements(const Attributes& attributes) : axis_(attributes.integer("axis", 0)) {}

  Types infer(const Inference& in) const override {
    expect_element_indices(in, axis_);
    return {{in[0].dtype, in[1].shape}};
  }

  void evaluate(const Call& call) const override {
    kernels::gather_elements(call.out(), call[0], call[1], normalize_axis(axis_, call[0].shape.size()));
  }

  bool moves(size_t input) const override { return input == 0; }

 private:
  int64_t axis_;
};

class GatherPoints : public Operator {
 public:
  explicit GatherPoints(const Attributes& attributes) : batch_axes_(attributes.integer("batch_dims", 0)) {
    if (batch_axes_ < 0 || batch_axes_ >= max_rank) fail(ErrorKind::value, "cannot have {} batch axes", batch_axes_);
  }

  Types infer(const Inference& in) const override {
    in.expect_integers(1);
    in.expect_rank(1, batch_axes_ + 1);
    const int64_t depth = in[1].shape.back().known().value_or(0);
    if (depth < 1 || depth > std::ssize(in[0].shape) - batch_axes_) {
      fail(ErrorKind::value, "indices {} do not end in a fixed number of the axes of {}", in[1].text(), in[0].text());
    }
    Type out{in[0].dtype, {in[1].shape.begin(), in[1].shape.end() - 1}};
    for (int64_t axis = 0; axis < batch_axes_; ++axis) {
      out.shape[axis] = in.same(in[0].shape[axis], out.shape[axis], "the lengths of batch axes");
    }
    out.shape.insert(out.shape.end(), in[0].shape.begin() + batch_axes_ + depth, in[0].shape.end());
    return {out};
  }

  void evaluate(const Call& call) const override {
    kernels::gather_nd(call.out(), call[0], call[1], static_cast<int>(batch_axes_));
  }

  bool moves(size_t input) const override { return input == 0; }

 private:
  int64_t batch_axes_;
};

}  // namespace

Family gather_operators() {
  return {
      {"gather", 2, 2, create<Gather>},
      {"gather_elements", 2, 2, create<GatherElements>},
      {"gather_nd", 2, 2, create<GatherPoints>},
  };
}

}  // namespace serrate::ops
