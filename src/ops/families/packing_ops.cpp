// Between numbers and the few bits that stand for them.

#include "base/fail.h"
#include "base/plain_text.h"
#include "kernels/packed/digits.h"
#include "kernels/packed/gguf.h"
#include "kernels/packed/narrow_codes.h"
#include "ops/operator.h"

namespace serrate::ops {
namespace {

/// The uint8 code of each float32 or float64 in the narrow type that ONNX numbers so.
class NarrowCodes : public Operator {
 public:
  explicit NarrowCodes(const Attributes& attributes)
      : cast_{narrow_type(attributes.get<int64_t>("number")), attributes.flag("saturate", true),
              static_cast<NarrowType::Rounding>(attributes.choice("round_mode", {"up", "down", "nearest"})),
              attributes.flag("keeps_bits")} {}

  Types infer(const Inference& in) const override { return {{DType::uint8, in[0].shape}}; }
  void evaluate(const Call& call) const override { kernels::encode_narrow(call.out().as<uint8_t>(), call[0], cast_); }
  std::vector<Rows> rows(const Inference& /*in*/, const Type& /*out*/) const override { return {{{0}, 0}}; }

 private:
  kernels::NarrowCast cast_;
};

kernels::DigitPacking digit_packing(const Attributes& attributes) {
  const bool has_bits = attributes.has("bits");
  if (attributes.has("radix") == has_bits || attributes.has("group_size") == has_bits)
    fail(ErrorKind::value, R"(expected either "bits", or both "radix" and "group_size")");
  if (!has_bits) return {attributes.get<int64_t>("radix"), attributes.get<int64_t>("group_size")};
  const int64_t bits = attributes.get<int64_t>("bits");
  if (bits < 1 || bits > 8) fail(ErrorKind::value, "expected 1 to 8 bits, got {}", bits);
  return {int64_t{1} << bits, 1};
}

/// Packs codes into words of the type `to`, or unpacks as many as input 1 says.
class DigitConversion : public Operator {
 public:
  DigitConversion(bool packs, const Attributes& attributes)
      : packs_(packs),
        packing_(digit_packing(attributes)),
        axis_(attributes.integer("axis", -1)),
        result_(packs ? attributes.get<DType>("to") : DType::uint8) {}

  Types infer(const Inference& in) const override {
    const DType words = packs_ ? result_ : in[0].dtype;
    if (packs_ && in[0].dtype != DType::uint8) fail(ErrorKind::type, "expected uint8 codes, got {}", in[0].text());
    if (words != DType::uint8 && words != DType::uint32)
      fail(ErrorKind::type, "expected words of uint8 or uint32, got {}", serrate::name(words));
    Type out{result_, in[0].shape};
    Expr& length = out.shape[normalize_axis(axis_, out.rank())];
    const Expr given = length;
    length = packs_ ? word_count(given, words) : code_count(in);
    if (!packs_) in.same(given, word_count(length, words), "the number of words and what the count needs");
    return {out};
  }

  void evaluate(const Call& call) const override {
    const size_t axis = normalize_axis(axis_, call[0].shape.size());
    (packs_ ? kernels::pack_digits : kernels::unpack_digits)(around_axes(call.out(), axis, axis),
                                                             around_axes(call[0], axis, axis), packing_);
  }

  bool shape_reads(size_t input) const override { return input == 1; }
  std::vector<Rows> rows(const Inference& in, const Type& out) const override {
    return rows_before(normalize_axis(axis_, out.rank()), in, out);
  }
  bool widens_weights(const Inference& in) const override {
    return !packs_ && in[0].data != nullptr && in[0].count().constant() > most_contents;
  }

 private:
  Expr word_count(const Expr& codes, DType words) const {
    const int64_t word_bits = 8 * itemsize(words);
    return floor_divide(floor_divide(codes + (packing_.group - 1), packing_.group) * packing_.width + (word_bits - 1),
                        word_bits);
  }

  static Expr code_count(const Inference& in) {
    if (in[1].dtype != DType::int64 || in[1].rank() != 0)
      fail(ErrorKind::type, "expected one int64 as the count, got {}", in[1].text());
    const std::optional<Lengths> count = in[1].integers();
    if (!count) return in.unknown();
    if (!symbolic::Range{0, symbolic::longest}.contains((*count)[0].known().value_or(0)))
      fail(ErrorKind::value, "cannot unpack {} codes", (*count)[0].text());
    return (*count)[0];
  }

  bool packs_;
  kernels::DigitPacking packing_;
  int64_t axis_;
  DType result_;
};

/// Float32 of the `shape` from a vector of GGUF's blocks.
class GgufDequantize : public Operator {
 public:
  explicit GgufDequantize(const Attributes& attributes)
      : format_(kernels::gguf_format(attributes.get<std::string>("format"))), shape_(attributes.get<Dims>("shape")) {
    if (format_ == nullptr)
      fail(ErrorKind::value, "the format \"{}\" is not supported", shown(attributes.get<std::string>("format")));
    if (shape_.empty() || std::ranges::min(shape_) < 0 || shape_.back() % format_->elements != 0) {
      fail(ErrorKind::value, "expected a shape that ends in a multiple of {}, got {}", format_->elements,
           shape_text(shape_));
    }
    blocks_ = element_count(shape_) / format_->elements;
  }

  Types infer(const Inference& in) const override {
    if (in[0].dtype != DType::uint8) fail(ErrorKind::type, "expected uint8, got {}", in[0].text());
    in.expect_rank(0, 1, 1);
    in.same(in[0].shape[0], checked_multiply(blocks_, format_->bytes), "the number of bytes and what the shape needs");
    return {{DType::float32, to_lengths(shape_)}};
  }
  void evaluate(const Call& call) const override { format_->decode(call.out().as<float>(), call[0].data, blocks_); }
  bool widens_weights(const Inference& in) const override {
    return in[0].data != nullptr && blocks_ * format_->elements > most_contents;
  }

 private:
  const kernels::GgufFormat* format_;
  Dims shape_;
  int64_t blocks_ = 0;
};

}  // namespace

Family packing_operators() {
  return {
      {"gguf_dequantize", 1, 1, create<GgufDequantize>},
      {"narrow_codes", 1, 1, create<NarrowCodes>},
      {"pack", 1, 1, create<DigitConversion, true>},
      {"unpack", 2, 2, create<DigitConversion, false>},
  };
}

}  // namespace serrate::ops
