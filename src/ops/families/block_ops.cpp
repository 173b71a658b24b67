// Operators on weights that are quantised block by block, and that stay so. See ops/block_weights.h.

#include "base/fail.h"
#include "kernels/packed/block_matrix.h"
#include "ops/block_weights.h"
#include "ops/layer.h"

namespace serrate::ops {
namespace {

/// The weights of one operator, which are its inputs from `first` on.
class BlockOperand {
 public:
  BlockOperand(const Attributes& attributes, size_t first) : format_(BlockFormat::of(attributes)), first_(first) {}

  int64_t lines() const { return format_.lines; }
  int64_t length() const { return format_.length; }

  void check(const Inference& in) const {
    const int bits = static_cast<int>(format_.bits);
    const int64_t weights = lines() * length();
    const bool is_continuous = format_.line_bytes == 0;
    const int64_t blocks = is_continuous ? kernels::divide_up(weights, format_.block) : lines() * format_.blocks();
    const int64_t bytes = is_continuous ? packed_bytes(weights, bits) : lines() * format_.line_bytes;
    expect(in, block_codes, DType::uint8, bytes, "bytes of weights");
    expect(in, block_scales, DType::float32, blocks, "scales");
    if (in.has(first_ + block_zeros) && in[first_ + block_zeros].dtype == DType::uint8) {
      expect(in, block_zeros, DType::uint8, lines() * packed_bytes(format_.blocks(), bits), "bytes of zero points");
    } else {
      expect(in, block_zeros, DType::float32, blocks, "zero points");
    }
    expect(in, block_groups, DType::int32, length(), "group indices");
    expect(in, block_levels, DType::float32, int64_t{1} << bits, "levels");
  }

  kernels::BlockMatrix matrix(const Call& call) const {
    const auto data = [&](BlockInput input) { return call.has(first_ + input) ? call[first_ + input].data : nullptr; };
    const bool has_float_zeros = data(block_zeros) != nullptr && call[first_ + block_zeros].dtype == DType::float32;
    const kernels::BlockMatrix matrix{
        .lines = lines(),
        .length = length(),
        .block = format_.block,
        .bits = static_cast<int>(format_.bits),
        .is_signed = format_.is_signed,
        .is_high_first = format_.is_high_first,
        .is_continuous = format_.line_bytes == 0,
        .zero = static_cast<int>(format_.zero),
        .codes = data(block_codes),
        .line_bytes = format_.line_bytes,
        .scales = reinterpret_cast<const float*>(data(block_scales)),
        .packed_zeros = has_float_zeros ? nullptr : data(block_zeros),
        .float_zeros = has_float_zeros ? reinterpret_cast<const float*>(data(block_zeros)) : nullptr,
        .groups = reinterpret_cast<const int32_t*>(data(block_groups)),
        .levels = reinterpret_cast<const float*>(data(block_levels))};
    kernels::check_groups(matrix);
    return matrix;
  }

 private:
  void expect(const Inference& in, BlockInput input, DType dtype, int64_t count, std::string_view what) const {
    if (!in.has(first_ + input)) return;
    const Operand& given = in[first_ + input];
    if (given.dtype != dtype) fail(ErrorKind::type, "expected {} as {}, got {}", what, name(dtype), given.text());
    if (given.count().known().value_or(count) != count) {
      fail(ErrorKind::value, "expected {} {} for {} lines of {} in blocks of {}, got {}", count, what, lines(),
           length(), format_.block, given.text());
    }
    in.same(given.count(), count, "the sizes of quantised weights and of what they stand for");
  }

  BlockFormat format_;
  size_t first_;
};

/// The weights as float32 of (lines, length).
class BlockDequantize : public Operator {
 public:
  explicit BlockDequantize(const Attributes& attributes) : weights_(attributes, 0) {}

  Types infer(const Inference& in) const override {
    weights_.check(in);
    return {{DType::float32, {weights_.lines(), weights_.length()}}};
  }
  void evaluate(const Call& call) const override {
    kernels::decode_matrix(weights_.matrix(call), call.out().as<float>());
  }
  bool widens_weights(const Inference& in) const override {
    return in[0].data != nullptr && weights_.lines() * weights_.length() > most_contents;
  }

 private:
  BlockOperand weights_;
};

/// As `gather` on that matrix. The indices come first. With `fills_zeros`, one that is out of range gives zeros.
class BlockGather : public Operator {
 public:
  explicit BlockGather(const Attributes& attributes)
      : weights_(attributes, 1),
        axis_(normalize_axis(attributes.integer("axis", 0), 2)),
        fills_zeros_(attributes.flag("fills_zeros")) {}

  Types infer(const Inference& in) const override {
    in.expect_integers(0);
    weights_.check(in);
    Lengths shape = in[0].shape;
    shape.insert(axis_ == 0 ? shape.end() : shape.begin(), axis_ == 0 ? weights_.length() : weights_.lines());
    return {{DType::float32, shape}};
  }
  void evaluate(const Call& call) const override {
    kernels::gather_decoded(call.out().as<float>(), weights_.matrix(call), call[0], axis_, fills_zeros_);
  }
  std::vector<Rows> rows(const Inference& /*in*/, const Type& /*out*/) const override {
    return axis_ == 0 ? std::vector<Rows>{{{0}, 1}} : std::vector<Rows>();
  }

 private:
  BlockOperand weights_;
  int axis_;
  bool fills_zeros_;
};

/// The data times the weights, whose lines are the columns or, with `lines_as_rows`, the rows. With `int8` the data may
/// be rounded. A residual may follow the weights.
class BlockLinear : public Layer {
 public:
  explicit BlockLinear(const Attributes& attributes)
      : Layer(attributes),
        weights_(attributes, 1),
        product_{.has_lines_as_rows = attributes.flag("lines_as_rows"), .allows_int8 = attributes.flag("int8")} {}

  Types infer(const Inference& in) const override {
    if (in[0].dtype != DType::float32) fail(ErrorKind::type, "expected float32, got {}", in[0].text());
    in.expect_rank(0, 1);
    weights_.check(in);
    in.same(in[0].shape.back(), depth(), "the lengths that a matrix product sums over");
    Lengths shape = in[0].shape;
    shape.back() = product_.has_lines_as_rows ? weights_.length() : weights_.lines();
    return with_residual(in, shape);
  }
  void evaluate(const Call& call) const override {
    kernels::multiply_blocks(weights_.matrix(call), product_,
                             {call.out().as<float>(), call[0].as<float>(), residual(call)},
                             element_count(call[0].shape) / depth(), epilogue());
  }

  size_t residual_input() const override { return 1 + block_inputs; }
  std::vector<Rows> rows(const Inference& /*in*/, const Type& /*out*/) const override {
    Dims inputs(residual_input() + 1, Rows::whole);
    inputs[0] = inputs.back() = 1;
    return {{inputs, 1}};
  }
  double cost(const Inference& in, const Types& out) const override {
    return Operator::cost(in, out) + extent(out[0]) * static_cast<double>(depth());
  }

 private:
  int64_t depth() const { return product_.has_lines_as_rows ? weights_.lines() : weights_.length(); }

  BlockOperand weights_;
  kernels::BlockProduct product_;
};

}  // namespace

Family block_operators() {
  return {
      {"block_dequantize", 1, block_inputs, create<BlockDequantize>},
      {"block_gather", 2, 1 + block_inputs, create<BlockGather>},
      {"block_linear", 2, 2 + block_inputs, create<BlockLinear>},
  };
}

}  // namespace serrate::ops
