// Operators that rescale each row by a statistic of that row.

#include "kernels/reductions/normalize.h"
#include "kernels/reductions/short_softmax.h"
#include "ops/axis_link.h"
#include "ops/operator.h"
#include "ops/parts.h"

namespace serrate::ops {
namespace {

/// Along `axis`, or with `flatten` along all the axes from there on, as before opset 13.
class Softmax : public Operator {
 public:
  Softmax(bool logarithm, const Attributes& attributes)
      : axis_(attributes.get<int64_t>("axis")), flattens_(attributes.flag("flatten")), logarithm_(logarithm) {}

  Types infer(const Inference& in) const override {
    in.expect_floats(0);
    normalize_axis(axis_, in[0].rank());
    return {in[0]};
  }

  void evaluate(const Call& call) const override {
    const size_t rank = call[0].shape.size();
    const size_t axis = normalize_axis(axis_, rank);
    const size_t last = flattens_ ? rank - 1 : axis;
    if (const Strided x = around_axes(call[0], axis, last);
        x.dtype == DType::float32 && x.shape[2] > 1 && !logarithm_) {
      return kernels::softmax_of_columns(call.out().as<float>(), x);
    }
    kernels::softmax(lines_along(call.out(), axis, last), lines_along(call[0], axis, last), logarithm_);
  }

  std::vector<Rows> rows(const Inference& in, const Type& out) const override {
    return rows_before(normalize_axis(axis_, out.rank()), in, out);
  }

  std::optional<AxisLink> link(const AxisQuery& query) const override {
    return query.kept(flattens_ ? query.axis >= normalize_axis(axis_, query.rank()) : query.is(axis_));
  }

 private:
  int64_t axis_;
  bool flattens_;
  bool logarithm_;
};

/// Over the axes from `axis` on. Inputs: the data, and optionally a scale and then a shift of one row each.
class LayerNorm : public Operator {
 public:
  LayerNorm(bool centres, const Attributes& attributes)
      : centres_(centres),
        axis_(attributes.get<int64_t>("axis")),
        epsilon_(static_cast<float>(attributes.get<double>("epsilon"))) {}

  Types infer(const Inference& in) const override {
    in.expect_floats(0);
    const Expr row = product(std::span(in[0].shape).subspan(normalize_axis(axis_, in[0].rank())));
    for (size_t k = 1; k < in.size(); ++k) in.same(row, in[k].count(), "the sizes of a row and of its scale or shift");
    return {{in.common_dtype(0, in.size() - 1), in[0].shape}};
  }

  void evaluate(const Call& call) const override {
    const size_t rank = call[0].shape.size();
    const auto optional = [&](size_t index) { return call.has(index) ? call[index].data : nullptr; };
    kernels::layer_norm(call.out(), around_axes(call[0], normalize_axis(axis_, rank), rank - 1), optional(1),
                        optional(2), epsilon_, centres_);
  }

  std::vector<Rows> rows(const Inference& in, const Type& out) const override {
    return rows_before(normalize_axis(axis_, out.rank()), in, out);
  }

  std::optional<AxisLink> link(const AxisQuery& query) const override {
    return query.kept(query.axis >= normalize_axis(axis_, query.rank()));
  }

 private:
  bool centres_;
  int64_t axis_;
  float epsilon_;
};

}  // namespace

Family norm_operators() {
  return {
      {"softmax", 1, 1, create<Softmax, false>},
      {"log_softmax", 1, 1, create<Softmax, true>},
      {"layer_norm", 1, 3, create<LayerNorm, true>},
      {"rms_norm", 1, 2, create<LayerNorm, false>},
  };
}

}  // namespace serrate::ops
