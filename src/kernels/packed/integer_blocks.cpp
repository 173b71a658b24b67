// Products with a `BlockMatrix` in int8, on x86. Each row of the data is cut into *steps*, which are the weights'
// blocks or parts of them, and each step is rounded to bytes with a scale of its own. A step's products add up exactly.

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/packed/integer_blocks.cpp"
#include <hwy/foreach_target.h>

#include "kernels/packed/staging-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {

#if defined(__x86_64__) && (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2)
namespace {

constexpr int64_t shortest_step = 16;
constexpr int64_t longest_step = 256;
/// The staged bytes of a slab stay in the first-level cache.
constexpr int64_t byte_slab = 256;
/// A step's sums fill the registers, so the totals stay in memory.
constexpr int step_tile_rows = word_tile_rows;

/// As `Quads`, without VNNI. Two products are added in 16 bits, which codes of 8 bits could overflow.
struct SmallQuads {
  static HWY_INLINE Words add_products(Words sums, Words a, Words b) {
#if HWY_TARGET == HWY_AVX3
    const Words pairs{_mm512_maddubs_epi16(a.raw, b.raw)};
#else
    const Words pairs{_mm256_maddubs_epi16(a.raw, b.raw)};
#endif
    return Pairs::add_products(sums, pairs, repeated(0x00010001));
  }
};

struct RoundedStep {
  float scale;
  /// Minus the sum of its bytes. Times the zero point, if the weights have only one.
  int32_t correction;
};

HWY_INLINE RoundedStep round_step(int8_t* out, const float* x, int64_t count) {
  // As integers, NaN and infinity are the largest magnitudes, so they reach the scale and from there the results.
  Words largest = repeated(0);
  for (int64_t place = 0; place < count; place += lanes)
    largest = hn::Max(largest, hn::BitCast(IntegerTag(), hn::Abs(load(x + place))));
  const Floats magnitude = hn::BitCast(FloatTag(), hn::MaxOfLanes(IntegerTag(), largest));
  const Floats factor = hn::Div(splat(127), hn::Max(magnitude, splat(1e-36F)));
  const hn::Rebind<int8_t, IntegerTag> bytes;
  Words sum = repeated(0);
  for (int64_t place = 0; place < count; place += lanes) {
    const Words whole = hn::NearestInt(hn::Mul(load(x + place), factor));
    hn::StoreU(hn::DemoteTo(bytes, whole), bytes, out + place);
    sum = hn::Sub(sum, whole);
  }
  return {std::max(hn::GetLane(magnitude), 1e-36F) * (1.0F / 127), hn::GetLane(hn::SumOfLanes(IntegerTag(), sum))};
}

/// Staging takes one code from each byte of a word at a time. This puts the data in that order.
void interleave_as_codes(int8_t* bytes, int64_t count, int bits) {
  const int per_byte = 8 / bits;
  const int per_word = 4 * per_byte;
  const hn::Full128<int8_t> tag;
  std::array<int8_t, 16> order{};
  for (int place = 0; place < 16; ++place)
    order[place] = static_cast<int8_t>(place / per_word * per_word + place % 4 * per_byte + place % per_word / 4);
  const auto shuffle = hn::LoadU(tag, order.data());
  for (int64_t place = 0; place < count; place += 16)
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(tag, bytes + place), shuffle), tag, bytes + place);
}

/// Writes each code as an unsigned byte, four of one column to a word.
template <int Bits>
void stage_bytes(int32_t* out, const BlockMatrix& matrix, int64_t first_line, Interval slab, PanelFetcher& given) {
  constexpr int per_byte = 8 / Bits;
  constexpr int64_t per_word = 32 / Bits;
  const Words flips = sign_flips(matrix);
  const Words mask = repeated(static_cast<int32_t>(0x01010101U * ((1U << Bits) - 1)));
  PanelFetcher fetcher = given;
  transpose_words(
      {matrix.codes, matrix.line_bytes, matrix.lines}, first_line, {slab.begin / per_word, slab.end / per_word},
      [&](int64_t word, int64_t column, Words codes) HWY_ATTR {
        if (word % unit_words == 0) fetcher.advance();
        SERRATE_UNROLL for (int part = 0; part < per_byte; ++part) {
          store_staged(hn::And(hn::Xor(codes, flips), mask), out + (word * per_byte + part) * staged_width + column);
          codes = hn::ShiftRight<Bits>(codes);
        }
      });
  given = fetcher;
}

/// Some rows of the data and one slab of a panel.
struct StepProduct {
  /// Rows of a panel's width, which each step adds to.
  float* totals;
  /// Rows of a slab's length.
  const int8_t* bytes;
  /// Those of all rows for the first step, then for the next.
  const RoundedStep* steps;
  int64_t all_rows;
  const int32_t* codes;
  const float* scales;
  /// Null if the weights have only one.
  const int32_t* zeros;
  Interval slab;
  /// The binary logarithms of the sizes.
  int step_shift;
  int block_shift;
};

HWY_INLINE Words repeated_quad(const int8_t* bytes) {
  int32_t quad = 0;
  std::memcpy(&quad, bytes, sizeof(quad));
  return repeated(quad);
}

/// Both fit 16 bits, in which x86 multiplies faster.
HWY_INLINE Words times_zeros(Words correction, const int32_t* zeros) {
  return Pairs::add_products(repeated(0), correction, load_words(zeros));
}

HWY_INLINE Floats plus_step(Floats total, Words sums, Floats step_scale, Floats block_scales) {
  return hn::MulAdd(hn::ConvertTo(FloatTag(), sums), hn::Mul(step_scale, block_scales), total);
}

template <class Way, bool HasZeros, int Rows>
void multiply_steps(const StepProduct& product) {
  const int32_t* codes = product.codes;
  const int8_t* bytes = product.bytes;
  const RoundedStep* steps = product.steps + (product.slab.begin >> product.step_shift) * product.all_rows;
  const int64_t size = int64_t{1} << product.step_shift;
  for (int64_t place = product.slab.begin; place < product.slab.end; place += size, steps += product.all_rows) {
    const int64_t block = (place >> product.block_shift) * staged_width;
    Words sums[Rows][staged_vectors];
    SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
      const Words correction = repeated(steps[row].correction);
      SERRATE_UNROLL for (int vector = 0; vector < staged_vectors; ++vector) {
        sums[row][vector] = HasZeros ? times_zeros(correction, product.zeros + block + vector * lanes) : correction;
      }
    }
    const int8_t* end = bytes + std::min(size, product.slab.end - place);
#pragma GCC unroll 1
    do {
      Words columns[staged_vectors];
      SERRATE_UNROLL for (int vector = 0; vector < staged_vectors; ++vector) {
        columns[vector] = load_words(codes + vector * lanes);
      }
      SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
        const Words quad = repeated_quad(bytes + row * byte_slab);
        SERRATE_UNROLL for (int vector = 0; vector < staged_vectors; ++vector) {
          sums[row][vector] = Way::add_products(sums[row][vector], columns[vector], quad);
        }
      }
      codes += staged_width;
      bytes += 4;
    } while (bytes < end);
    float* totals = product.totals;
    Floats scales[staged_vectors];
    SERRATE_UNROLL for (int vector = 0; vector < staged_vectors; ++vector) {
      scales[vector] = load(product.scales + block + vector * lanes);
    }
    SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
      const Floats scale = splat(steps[row].scale);
      SERRATE_UNROLL for (int vector = 0; vector < staged_vectors; ++vector) {
        float* total = totals + row * staged_width + vector * lanes;
        store(plus_step(load(total), sums[row][vector], scale, scales[vector]), total);
      }
    }
  }
}

/// The same sums for one row and the whole depth, with no codes staged. Those have 4 bits, and a step is whole units.
template <class Way>
void multiply_one_row(const StepProduct& given, const BlockMatrix& matrix, int64_t first_line) {
  constexpr int64_t per_word = 8;
  const StepProduct product = given;
  const Words flips = sign_flips(matrix);
  const Words mask = repeated(0x0F0F0F0F);
  const int64_t within_step = (int64_t{1} << product.step_shift) - 1;
  const int64_t depth = round_up(matrix.length, unit_words * per_word);
  PanelFetcher fetcher(matrix, first_line + staged_width);
  Words sums[2] = {repeated(0), repeated(0)};
  Floats total = splat(0);
  transpose_words({matrix.codes, matrix.line_bytes, matrix.lines}, first_line, {0, depth / per_word},
                  [&](int64_t word, int64_t column, Words codes) HWY_ATTR {
                    const int64_t place = word * per_word;
                    SERRATE_UNROLL for (int part = 0; part < 2; ++part) {
                      sums[part] = Way::add_products(sums[part], hn::And(hn::Xor(codes, flips), mask),
                                                     repeated_quad(product.bytes + place + 4 * part));
                      codes = hn::ShiftRight<4>(codes);
                    }
                    if (word % unit_words != unit_words - 1) return;
                    fetcher.advance();
                    const bool is_last = place + per_word == depth;
                    if (((place + per_word) & within_step) != 0 && !is_last) return;
                    const RoundedStep step = product.steps[place >> product.step_shift];
                    const int64_t block = (place >> product.block_shift) * staged_width + column;
                    Words correction = repeated(step.correction);
                    if (product.zeros != nullptr) correction = times_zeros(correction, product.zeros + block);
                    total = plus_step(total, hn::Add(hn::Add(sums[0], correction), sums[1]), splat(step.scale),
                                      load(product.scales + block));
                    sums[0] = sums[1] = repeated(0);
                    if (is_last) store(total, product.totals + column);
                    if (is_last) total = splat(0);
                  });
}

struct StepKernels {
  std::array<void (*)(const StepProduct&), step_tile_rows> by_rows;
  void (*one_row)(const StepProduct&, const BlockMatrix&, int64_t);
};

template <class Way, size_t... Rows>
StepKernels step_kernels(const BlockMatrix& matrix, std::index_sequence<Rows...> /*rows*/) {
  return {{(matrix.packed_zeros != nullptr ? multiply_steps<Way, true, Rows + 1>
                                           : multiply_steps<Way, false, Rows + 1>)...},
          multiply_one_row<Way>};
}

/// The size of a block as a power of two, which one that covers the whole line can always be.
int64_t block_size(const BlockMatrix& matrix) {
  if (matrix.blocks() > 1) return matrix.block;
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max(matrix.length, shortest_step))));
}

/// One thread's share of a layer.
class IntegerBlockWorker {
 public:
  IntegerBlockWorker(const BlockLayer& layer, Interval rows)
      : layer_(layer),
        matrix_(layer.weights),
        rows_(rows),
        step_(std::min(block_size(matrix_), longest_step)),
        steps_(divide_up(layer.depth, step_)),
        kernels_(has_quads() ? step_kernels<Quads>(matrix_, std::make_index_sequence<step_tile_rows>())
                             : step_kernels<SmallQuads>(matrix_, std::make_index_sequence<step_tile_rows>())),
        memory_({rows.size() * staged_width, rows.size() * round_up(layer.depth, byte_slab) / 4,
                 rows.size() * steps_ * 2, byte_slab / 4 * staged_width, staged_blocks(matrix_) * staged_width,
                 staged_blocks(matrix_) * staged_width}) {
    for (int64_t row = 0; row < rows.size(); ++row) round_row(row);
    if (matrix_.bits < 8)
      interleave_as_codes(memory_.part<int8_t>(bytes), rows.size() * round_up(layer.depth, byte_slab), matrix_.bits);
  }

  void multiply_panel(int64_t column) const {
    const bool has_zeros = matrix_.packed_zeros != nullptr;
    stage_floats(memory_.part<float>(scales), matrix_.scales, matrix_, column);
    if (has_zeros) stage_packed_zeros(memory_.part<int32_t>(zeros), matrix_, column);
    const StepProduct product{.totals = memory_.part<float>(totals),
                              .bytes = memory_.part<int8_t>(bytes),
                              .steps = memory_.part<RoundedStep>(steps),
                              .all_rows = rows_.size(),
                              .codes = memory_.part<int32_t>(codes),
                              .scales = memory_.part<float>(scales),
                              .zeros = has_zeros ? memory_.part<int32_t>(zeros) : nullptr,
                              .step_shift = std::countr_zero(static_cast<uint64_t>(step_)),
                              .block_shift = std::countr_zero(static_cast<uint64_t>(block_size(matrix_)))};
    if (rows_.size() > 1 || matrix_.bits != 4 || step_ < 2 * unit_bytes) return multiply_slabs(product, column);
    kernels_.one_row(product, matrix_, column);
    write_row(0, column, RowActivation(layer_.epilogue, column));
  }

 private:
  enum Part : uint8_t { totals, bytes, steps, codes, scales, zeros };

  /// The bytes of all rows lie slab by slab.
  int8_t* bytes_at(int64_t row, int64_t place) const {
    return memory_.part<int8_t>(bytes) + (place / byte_slab * rows_.size() + row) * byte_slab + place % byte_slab;
  }

  void multiply_slabs(StepProduct product, int64_t column) const {
    const auto stage = matrix_.bits == 4 ? stage_bytes<4> : matrix_.bits == 2 ? stage_bytes<2> : stage_bytes<8>;
    PanelFetcher fetcher(matrix_, column + staged_width);
    const RowActivation activation(layer_.epilogue, column);
    // The data is padded with zeros, so the codes past the depth do not count.
    const int64_t depth = round_up(layer_.depth, shortest_step);
    for (int64_t first = 0; first < depth; first += byte_slab) {
      product.slab = {first, std::min(first + byte_slab, depth)};
      stage(memory_.part<int32_t>(codes), matrix_, column, product.slab, fetcher);
      for (int64_t row = 0; row < rows_.size();) {
        const int64_t end = row + next_tile(rows_.size() - row, step_tile_rows);
        product.totals = memory_.part<float>(totals) + row * staged_width;
        product.bytes = bytes_at(row, first);
        product.steps = memory_.part<RoundedStep>(steps) + row;
        if (first == 0) std::fill_n(product.totals, (end - row) * staged_width, 0.0F);
        kernels_.by_rows[end - row - 1](product);
        for (; product.slab.end == depth && row < end; ++row) write_row(row, column, activation);
        row = end;
      }
    }
  }

  void round_row(int64_t row) const {
    const float* x = layer_.data.x + (rows_.begin + row) * layer_.depth;
    RoundedStep* rounded = memory_.part<RoundedStep>(steps) + row;
    // The sum of a step with NaN in it may be anything, so this wraps.
    const auto zero = static_cast<uint32_t>(matrix_.packed_zeros != nullptr ? 1 : unsigned_zero(matrix_));
    const auto round = [&](int64_t place, const float* from) HWY_ATTR {
      *rounded = round_step(bytes_at(row, place), from, step_);
      rounded->correction = static_cast<int32_t>(static_cast<uint32_t>(rounded->correction) * zero);
    };
    int64_t place = 0;
    for (; place + step_ <= layer_.depth; place += step_, rounded += rows_.size()) round(place, x + place);
    if (place == layer_.depth) return;
    std::array<float, longest_step> padded{};
    std::copy(x + place, x + layer_.depth, padded.data());
    round(place, padded.data());
  }

  HWY_INLINE void write_row(int64_t row, int64_t column, const RowActivation& activation) const {
    const int64_t count = std::min(staged_width, layer_.columns - column);
    const int64_t start = (rows_.begin + row) * layer_.columns + column;
    const float* sums = memory_.part<float>(totals) + row * staged_width;
    const float* bias = layer_.epilogue.shift.empty() ? nullptr : &layer_.epilogue.shift[column];
    const float* residual = layer_.data.residual != nullptr ? layer_.data.residual + start : nullptr;
    float* out = layer_.data.out + start;
    for (int64_t place = 0; place < count; place += lanes) {
      const int64_t left = count - place;
      const auto read = [&](const float* from)
                            HWY_ATTR { return left >= lanes ? load(from + place) : load_first(from + place, left); };
      Floats value = load(sums + place);
      if (bias != nullptr) value = hn::Add(value, read(bias));
      if (residual != nullptr) value = hn::Add(value, read(residual));
      left >= lanes ? store(value, out + place) : store_first(value, out + place, left);
    }
    activation(out, count);
  }

  const BlockLayer& layer_;
  const BlockMatrix& matrix_;
  Interval rows_;
  int64_t step_;
  int64_t steps_;
  StepKernels kernels_;
  StagingMemory<6> memory_;
};

}  // namespace

bool multiply_integer_blocks(const BlockLayer& layer) {
  const BlockMatrix& matrix = layer.weights;
  const bool is_plain = layer.is_staged && matrix.levels == nullptr && matrix.groups == nullptr &&
                        matrix.float_zeros == nullptr && !matrix.is_high_first;
  const int64_t block = block_size(matrix);
  if (!is_plain || block < shortest_step || !std::has_single_bit(static_cast<uint64_t>(block))) return false;
  if (matrix.bits == 8 && !has_quads()) return false;
  for_each_part(layer, step_tile_rows, [&](Interval rows, Interval panels) HWY_ATTR {
    const IntegerBlockWorker worker(layer, rows);
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) worker.multiply_panel(panel * staged_width);
  });
  return true;
}
#else
bool multiply_integer_blocks(const BlockLayer& /*layer*/) { return false; }
#endif

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(multiply_integer_blocks);

bool multiply_blocks_in_int8(const BlockLayer& layer) { return HWY_DYNAMIC_DISPATCH(multiply_integer_blocks)(layer); }

}  // namespace serrate::kernels
#endif
