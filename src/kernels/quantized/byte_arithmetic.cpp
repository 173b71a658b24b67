#include "kernels/quantized/byte_arithmetic.h"

#include <utility>

#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantized/byte_arithmetic.cpp"
#include <hwy/foreach_target.h>

#include "kernels/quantized/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

using Function = ByteArithmetic::Function;

/// Reads the runs of one operand.
class OperandReader {
 public:
  HWY_INLINE OperandReader(const Quantization& stored, int64_t step)
      : has_bytes_(is_byte(stored.dtype)),
        is_repeated_(step == 0),
        bits_(repeated(bits_of_2_to_23 | flip(stored))),
        origin_(splat(0x1p23F + static_cast<float>(stored.zero + flip(stored)))),
        scale_(splat(stored.scale)) {}

  /// Bytes less their zero point. Under the exponent of 2^23 a byte counts whole numbers, which spares a conversion.
  HWY_INLINE Floats steps(const std::byte* run, int64_t place, int64_t count) const {
    const auto* bytes = reinterpret_cast<const uint8_t*>(run);
    const Words words = is_repeated_ ? repeated(*bytes) : widen_bytes(bytes + place, count);
    return hn::Sub(hn::BitCast(FloatTag(), hn::Xor(words, bits_)), origin_);
  }

  HWY_INLINE Floats values(const std::byte* run, int64_t place, int64_t count) const {
    // The compiler might join a plain product with the next sum in one loop and not in another.
    if (has_bytes_) return hn::MulAdd(steps(run, place, count), scale_, splat(0));
    const auto* floats = reinterpret_cast<const float*>(run);
    if (is_repeated_) return splat(*floats);
    return count == lanes ? load(floats + place) : load_first(floats + place, count);
  }

 private:
  static constexpr int32_t bits_of_2_to_23 = 0x4B000000;
  static int flip(const Quantization& stored) { return stored.dtype == DType::int8 ? top_bit : 0; }

  bool has_bytes_;
  bool is_repeated_;
  Words bits_;
  Floats origin_;
  Floats scale_;
};

/// Calls `body(out, a, b, place, count)` for each vector of each run.
template <class Body>
HWY_INLINE void for_each_vector(const Tile& given, const Body& body) {
  const Tile tile = given;
  for (int64_t run = 0; run < tile.runs; ++run) {
    const auto start = [&](size_t operand) { return tile.data[operand] + run * tile.jumps[operand]; };
    int64_t place = 0;
    for (; place + lanes <= tile.length; place += lanes) body(start(0), start(1), start(2), place, lanes);
    if (place < tile.length) body(start(0), start(1), start(2), place, tile.length - place);
  }
}

/// From bytes to bytes a sum is two multiply-adds and no division. They come in the order that ONNX Runtime has them,
/// so that a residual network gets the very same bytes from both.
void add_bytes(const ByteArithmetic& sum, const Tile& tile) {
  const auto [a, b] = sum.operands;
  const OperandReader first({a.dtype}, tile.steps[1]);
  const OperandReader second({b.dtype}, tile.steps[2]);
  const auto zero = static_cast<float>(sum.result.zero);
  const float a_ratio = a.scale / sum.result.scale;
  const float b_ratio = b.scale / sum.result.scale;
  const float offset = zero - std::fma(a_ratio, static_cast<float>(a.zero), b_ratio * static_cast<float>(b.zero));
  const Floats low = splat(sum.result.steps_to(sum.low) + zero);
  const Floats high = splat(sum.result.steps_to(sum.high) + zero);
  for_each_vector(
      tile, [&](std::byte * out, const std::byte* x, const std::byte* y, int64_t place, int64_t count) HWY_ATTR
      __attribute__((always_inline)) {
        const Floats rest = hn::MulAdd(second.steps(y, place, count), splat(b_ratio), splat(offset));
        const Floats total = hn::MulAdd(first.steps(x, place, count), splat(a_ratio), rest);
        const Words bytes = hn::BitCast(IntegerTag(), offset_within(total, low, high));
        store_low_bytes(bytes, reinterpret_cast<uint8_t*>(out) + place, count);
      });
}

template <Function What>
void compute_as(const ByteArithmetic& arithmetic, const Tile& tile) {
  const OperandReader first(arithmetic.operands[0], tile.steps[1]);
  const OperandReader second(arithmetic.operands[1], tile.steps[2]);
  const ByteArithmetic copy = arithmetic;
  const Quantization& result = copy.result;
  const bool clamps = copy.clamps();
  const Floats lowest = splat(result.lowest());
  const Floats highest = splat(result.highest());
  for_each_vector(
      tile, [&](std::byte * out, const std::byte* x, const std::byte* y, int64_t place, int64_t count) HWY_ATTR
      __attribute__((always_inline)) {
        Floats value = first.values(x, place, count);
        if constexpr (What == Function::add) value = hn::Add(value, second.values(y, place, count));
        if constexpr (What == Function::subtract) value = hn::Sub(value, second.values(y, place, count));
        if constexpr (What == Function::multiply) value = hn::Mul(value, second.values(y, place, count));
        if constexpr (What == Function::divide) value = hn::Div(value, second.values(y, place, count));
        if (clamps) value = held_within(value, splat(copy.low), splat(copy.high));
        if (is_byte(copy.result_type())) {
          const Words bytes =
              rounded_to_bytes(hn::Div(value, splat(result.scale)), lowest, highest, repeated(result.zero));
          return store_low_bytes(bytes, reinterpret_cast<uint8_t*>(out) + place, count);
        }
        if (copy.restores) value = rounded_to_steps(value, splat(result.scale), lowest, highest);
        float* floats = reinterpret_cast<float*>(out) + place;
        count == lanes ? store(value, floats) : store_first(value, floats, count);
      });
}

/// Whether the terms of `add_bytes` stay so small that their rounding is far below a step.
bool is_sum_of_bytes(const ByteArithmetic& sum) {
  const auto suits = [&](const Quantization& x) { return is_byte(x.dtype) && x.scale < 256 * sum.result.scale; };
  return is_byte(sum.result_type()) && suits(sum.operands[0]) && suits(sum.operands[1]);
}

}  // namespace

void compute_on_bytes(const ByteArithmetic& arithmetic, const Tile& tile) {
  switch (arithmetic.function) {
    case Function::copy: return compute_as<Function::copy>(arithmetic, tile);
    case Function::add:
      return is_sum_of_bytes(arithmetic) ? add_bytes(arithmetic, tile) : compute_as<Function::add>(arithmetic, tile);
    case Function::subtract: return compute_as<Function::subtract>(arithmetic, tile);
    case Function::multiply: return compute_as<Function::multiply>(arithmetic, tile);
    case Function::divide: return compute_as<Function::divide>(arithmetic, tile);
  }
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "base/types.h"

namespace serrate::kernels {

HWY_EXPORT(compute_on_bytes);

void ByteArithmetic::operator()(const Tile& tile) const { HWY_DYNAMIC_DISPATCH(compute_on_bytes)(*this, tile); }

void ByteArithmetic::operator()(const Strided& out, const Strided& a, const Strided& b) const {
  const std::array blocks = {&out, &a, &b};
  for_each_tile(blocks, [&](Tile tile) {
    // Across a very short last axis the loop offers runs with gaps, which vectors cannot read.
    if (tile.steps[0] != 1) {
      std::swap(tile.length, tile.runs);
      for (size_t k = 0; k < blocks.size(); ++k) {
        const int64_t size = itemsize(blocks[k]->dtype);
        tile.steps[k] = std::exchange(tile.jumps[k], tile.steps[k] * size) / size;
      }
    }
    (*this)(tile);
  });
}

}  // namespace serrate::kernels
#endif
