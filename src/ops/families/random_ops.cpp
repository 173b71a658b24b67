// Random numbers. ops/draw.h says where they come from.

#include <stdexcept>

#include "base/fail.h"
#include "kernels/elementwise/random.h"
#include "ops/draw.h"
#include "ops/shape_rules/listed_lengths.h"

namespace serrate::ops {
namespace {

class DrawSource final : public Operator {
 public:
  Types infer(const Inference& /*in*/) const override { return {{DType::uint64, {2}}}; }
  void evaluate(const Call& /*call*/) const override { throw std::logic_error("a draw comes from the runtime"); }
};

/// Inputs: the shape, the draw, and the iteration of each loop around the node. Gives float32 or float64.
template <bool IsNormal>
class Random : public Operator {
 public:
  explicit Random(const Attributes& attributes)
      : dtype_(attributes.get<DType>("type")),
        site_(attributes.get<int64_t>("site")),
        first_(attributes.number(IsNormal ? "mean" : "low", 0)),
        second_(attributes.number(IsNormal ? "scale" : "high", 1)) {
    if (attributes.has("seed")) seed_ = attributes.get<int64_t>("seed");
  }

  Types infer(const Inference& in) const override { return {{dtype_, listed_lengths(in, 0)}}; }

  void evaluate(const Call& call) const override {
    const uint64_t* keys = call[1].as<uint64_t>();
    uint64_t key = derived_key(seed_ ? derived_key(keys[1], *seed_) : keys[0], site_);
    for (const Strided& iteration : call.inputs.subspan(2)) key = derived_key(key, *iteration.as<int64_t>());
    (IsNormal ? kernels::fill_normal : kernels::fill_uniform)(call.out(), key, first_, second_);
  }

  bool shape_reads(size_t input) const override { return input == 0; }

 private:
  DType dtype_;
  int64_t site_;
  std::optional<int64_t> seed_;
  double first_;
  double second_;
};

/// Inputs: log-probabilities (rows, classes), and uniform numbers (rows, count). Both are float64.
class ChooseClasses : public Operator {
 public:
  Types infer(const Inference& in) const override {
    for (const size_t index : {0, 1}) in.expect_rank(index, 2, 2);
    return {{DType::int64, {in.same(in[0].shape[0], in[1].shape[0], "the numbers of rows"), in[1].shape[1]}}};
  }

  void evaluate(const Call& call) const override { kernels::choose_classes(call.out(), call[0], call[1]); }
};

}  // namespace

bool is_draw(const Operator& op) { return dynamic_cast<const DrawSource*>(&op) != nullptr; }

Family random_operators() {
  return {{"choose_classes", 2, 2, create<ChooseClasses>},
          {"draw", 0, 0, create<DrawSource>},
          {"random_normal", 2, Registration::any_number, create<Random<true>>},
          {"random_uniform", 2, Registration::any_number, create<Random<false>>}};
}

}  // namespace serrate::ops
