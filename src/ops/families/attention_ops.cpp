// Scaled dot-product attention, which fusion makes of the nodes that exporters write, and rotary positions.

#include <algorithm>
#include <array>
#include <map>

#include "base/fail.h"
#include "kernels/sequences/attention.h"
#include "kernels/sequences/rotary.h"
#include "ops/chunk.h"
#include "ops/operator.h"

namespace serrate::ops {
namespace {

using kernels::Pairing;
using kernels::ScoreEdit;

/// Inputs: queries, keys and values of (batch, length, heads, width), and then for each of the `edits` its mask and its
/// ends, either of which may be omitted. Those of the first three that `heads_first` lists have heads before length.
/// A back end that gives it the `precision` bfloat16 may hold those three and the result in that type.
/// `roundings` has three numbers for each `kernels::Rounding`: those of the edits, and then those of the weights.
class Attention : public Operator {
 public:
  explicit Attention(const Attributes& attributes)
      : scale_(static_cast<float>(attributes.get<double>("scale"))),
        guard_(static_cast<kernels::Guard>(attributes.choice("guard", {"none", "all_hidden", "any_nan"}))),
        heads_first_(attributes.integers("heads_first", {})),
        rounds_factors_(attributes.has("precision")) {
    if (const auto* numbers = attributes.find<std::vector<double>>("roundings")) {
      const std::vector<float> floats(numbers->begin(), numbers->end());
      for (size_t k = 0; k + 2 < floats.size(); k += 3) roundings_.push_back({floats[k], floats[k + 1], floats[k + 2]});
    }
    if (!attributes.has("edits")) return;
    static const std::map<std::string, ScoreEdit::Kind> kinds = {
        {"add", ScoreEdit::Kind::add},         {"cap", ScoreEdit::Kind::cap},     {"fill", ScoreEdit::Kind::fill},
        {"penalty", ScoreEdit::Kind::penalty}, {"round", ScoreEdit::Kind::round}, {"scale", ScoreEdit::Kind::scale}};
    for (const std::string& kind : attributes.get<std::vector<std::string>>("edits")) {
      const double value = attributes.get<std::vector<double>>("amounts").at(edits_.size());
      edits_.push_back({kinds.at(kind), static_cast<float>(value)});
      if (kind != "round") continue;
      edits_.back().rounding = roundings_.at(0);
      roundings_.erase(roundings_.begin());
    }
  }

  Types infer(const Inference& in) const override {
    const Lengths queries = ordered(0, in[0].shape);
    const Lengths keys = ordered(1, in[1].shape);
    const Lengths values = ordered(2, in[2].shape);
    for (const size_t axis : {0, 3}) in.same(queries[axis], keys[axis], "the lengths of queries and keys");
    for (const size_t axis : {0, 1}) in.same(keys[axis], values[axis], "the lengths of keys and values");
    for (const Expr& heads : {keys[2], values[2]}) {
      if (heads == queries[2] || !heads.is_constant() || !queries[2].is_constant()) continue;
      if (heads == 0 || queries[2].constant() % heads.constant() != 0) {
        fail(ErrorKind::value, "{} heads of queries cannot share {}", queries[2].text(), heads.text());
      }
    }
    const std::array<Expr, 4> scores = {keys[0], queries[2], keys[1], queries[1]};
    for (size_t k = first_mask; k < in.size(); ++k) {
      for (size_t axis = 0; axis < scores.size() && in.has(k); ++axis) {
        if (in[k].shape[axis] != 1) in.same(in[k].shape[axis], scores[axis], "the lengths of a mask and the scores");
      }
    }
    return {{DType::float32, {queries[0], queries[1], queries[2], values[3]}}};
  }

  void evaluate(const Call& call) const override {
    for_each_sample(call, [&](const Call& sample) { attend(sample); });
  }

  bool takes_offsets() const override { return true; }
  std::vector<Rows> rows(const Inference& in, const Type& /*out*/) const override {
    return {{Dims(in.size(), 3), 3, false}};
  }

 private:
  static constexpr size_t first_mask = 3;

  void attend(const Call& call) const {
    const auto operand = [&](size_t index) {
      return Strided{call[index].data, call[index].dtype, ordered(index, call[index].shape),
                     ordered(index, call[index].strides)};
    };
    std::vector<ScoreEdit> edits = edits_;
    for (size_t index = first_mask; index < call.inputs.size(); ++index) {
      ScoreEdit& edit = edits[(index - first_mask) / 2];
      ((index - first_mask) % 2 == 0 ? edit.mask : edit.ends) = call[index];
    }
    kernels::AttentionOptions options{
        .scale = scale_, .edits = edits, .guard = guard_, .rounds_factors = rounds_factors_, .roundings = roundings_};
    if (call.context != nullptr) options.scratch = [&](int64_t size) { return call.context->scratch(size); };
    kernels::attention(call.out(), operand(0), operand(1), operand(2), options);
  }

  template <class Numbers>
  Numbers ordered(size_t input, Numbers numbers) const {
    if (contains(heads_first_, input)) std::swap(numbers[1], numbers[2]);
    return numbers;
  }

  float scale_;
  kernels::Guard guard_;
  Dims heads_first_;
  bool rounds_factors_;
  /// The edits of the scores. Their masks are inputs, which each call fills in.
  std::vector<ScoreEdit> edits_;
  /// Of the weights.
  std::vector<kernels::Rounding> roundings_;
};

/// Inputs: (batch, length, heads, width), and the cosines and sines of (batch or 1, length, pairs). With
/// `per_element` these have an entry for each element of a head, and not for each pair.
class RotatePairs : public Operator {
 public:
  explicit RotatePairs(const Attributes& attributes)
      : rotated_(attributes.integer("rotary_embedding_dim", 0)),
        pairing_(attributes.flag("interleaved")   ? Pairing::neighbours
                 : attributes.flag("per_element") ? Pairing::halves_with_own_angles
                                                  : Pairing::halves) {}

  Types infer(const Inference& in) const override {
    const Lengths& shape = in[0].shape;
    if (rotated_ < 0 || provably_less(shape[3], rotated_)) {
      fail(ErrorKind::value, "cannot rotate {} elements of a head of {}", rotated_, shape[3].text());
    }
    for (const size_t index : {1, 2}) {
      in.expect_rank(index, 3, 3);
      if (in[1].shape[0] != 1 || in[2].shape[0] != 1)
        in.same(shape[0], in[index].shape[0], "the numbers of tokens and angles");
      in.same(shape[1], in[index].shape[1], "the numbers of tokens and angles");
      in.same(in[index].shape[2] * (pairing_ == Pairing::halves_with_own_angles ? 1 : 2),
              rotated_ > 0 ? rotated_ : shape[3], "twice the angles and the elements to rotate");
    }
    return {in[0]};
  }

  void evaluate(const Call& call) const override {
    kernels::rotate_pairs(call.out(), call[0], call[1], call[2], pairing_);
  }

  std::vector<Rows> rows(const Inference& /*in*/, const Type& /*out*/) const override { return {{{2, 1, 1}, 2}}; }

 private:
  int64_t rotated_;
  Pairing pairing_;
};

}  // namespace

Family attention_operators() {
  return {
      {"attention", 3, 15, create<Attention>},
      {"rotate_pairs", 3, 3, create<RotatePairs>},
  };
}

}  // namespace serrate::ops
