// Products with a `BlockMatrix` in float32. Many rows meet a decoded panel in the float tile. A few rows decode in
// registers, and add the same products in the same order.

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/packed/float_blocks.cpp"
#include <hwy/foreach_target.h>

#include "kernels/packed/staging-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t decoded_slab = 512;
/// The sums, and a word, a scale and an offset for each vector, fill the registers.
constexpr int most_decoding_rows = staged_vectors;

/// Gives the level of the code in the lowest bits of each word.
template <int Bits>
struct IntegerLevels {
  static constexpr int bits = Bits;

  explicit IntegerLevels(const float* /*levels*/) {}
  HWY_INLINE Floats operator()(Words words) const {
    return hn::ConvertTo(FloatTag(), hn::And(words, repeated((1 << Bits) - 1)));
  }
};

class ListedLevels {
 public:
  static constexpr int bits = 4;

#if HWY_TARGET == HWY_AVX3
  HWY_INLINE explicit ListedLevels(const float* levels)
      : levels_(levels != nullptr ? load(levels) : hn::Iota(FloatTag(), 0)) {}
  HWY_INLINE Floats operator()(Words words) const { return Floats{_mm512_permutexvar_ps(words.raw, levels_.raw)}; }

 private:
  Floats levels_;
#elif HWY_TARGET == HWY_AVX2
  HWY_INLINE explicit ListedLevels(const float* levels) : low_(load(levels)), high_(load(levels + lanes)) {}
  HWY_INLINE Floats operator()(Words words) const {
    return Floats{_mm256_blendv_ps(_mm256_permutevar8x32_ps(low_.raw, words.raw),
                                   _mm256_permutevar8x32_ps(high_.raw, words.raw),
                                   hn::BitCast(FloatTag(), hn::ShiftLeft<28>(words)).raw)};
  }

 private:
  Floats low_;
  Floats high_;
#else
  explicit ListedLevels(const float* levels) : levels_(levels) {}
  HWY_INLINE Floats operator()(Words words) const {
    return hn::GatherIndex(FloatTag(), levels_, hn::And(words, repeated(15)));
  }

 private:
  const float* levels_;
#endif
};

/// One panel. A weight is `level * scale + offset`.
struct FloatStage {
  const BlockMatrix& matrix;
  /// Of all blocks.
  float* scales;
  float* offsets;
  /// Of one slab, which starts at place `first`.
  int32_t* words;
  int64_t first = 0;
};

template <class Levels>
void stage_offsets(const FloatStage& stage, int64_t first_line) {
  const BlockMatrix& matrix = stage.matrix;
  const Levels level(matrix.levels);
  auto* codes = reinterpret_cast<int32_t*>(stage.offsets);
  const bool has_codes = matrix.packed_zeros != nullptr;
  const bool has_floats = matrix.float_zeros != nullptr;
  const Floats only_zero = splat(static_cast<float>(unsigned_zero(matrix)));
  stage_floats(stage.scales, matrix.scales, matrix, first_line);
  if (has_codes) stage_packed_zeros(codes, matrix, first_line);
  if (has_floats) stage_floats(stage.offsets, matrix.float_zeros, matrix, first_line);
  const float* scales = stage.scales;
  float* offsets = stage.offsets;
  for (int64_t place = 0, end = matrix.blocks() * staged_width; place < end; place += lanes) {
    Floats zero = has_codes ? level(load_words(codes + place)) : only_zero;
    if (has_floats) zero = hn::Add(zero, load(offsets + place));
    store(hn::Mul(hn::Neg(zero), load(scales + place)), offsets + place);
  }
}

void stage_words(const FloatStage& stage, int64_t first_line, int64_t depth, PanelFetcher& given_fetcher) {
  const BlockMatrix& matrix = stage.matrix;
  const int64_t per_word = 32 / matrix.bits;
  const Words flips = sign_flips(matrix);
  const bool swaps = matrix.is_high_first;
  int32_t* out = stage.words;
  PanelFetcher fetcher = given_fetcher;
  transpose_words({matrix.codes, matrix.line_bytes, matrix.lines}, first_line,
                  {stage.first / per_word, divide_up(stage.first + depth, per_word)},
                  [&](int64_t word, int64_t column, Words codes) HWY_ATTR {
                    if (word % unit_words == 0) fetcher.advance();
                    if (swaps) {
                      const Words low = repeated(0x0F0F0F0F);
                      codes = hn::Or(hn::ShiftLeft<4>(hn::And(codes, low)), hn::And(hn::ShiftRight<4>(codes), low));
                    }
                    store_staged(hn::Xor(codes, flips), out + word * staged_width + column);
                  });
  given_fetcher = fetcher;
}

template <class Levels>
void decode_slab(float* out, const FloatStage& given, int64_t depth) {
  constexpr int per_word = 32 / Levels::bits;
  const FloatStage stage = given;
  const Levels level(stage.matrix.levels);
  const int32_t* groups = stage.matrix.groups;
  const int64_t size = stage.matrix.block;
  Words words[staged_vectors] = {};
  for (int64_t place = 0; place < depth;) {
    const int64_t block = groups != nullptr ? groups[stage.first + place] : (stage.first + place) / size;
    const int64_t end = groups != nullptr ? place + 1 : std::min(depth, (block + 1) * size - stage.first);
    Floats scales[staged_vectors];
    Floats offsets[staged_vectors];
    SERRATE_UNROLL for (int vector = 0; vector < staged_vectors; ++vector) {
      scales[vector] = load(stage.scales + block * staged_width + vector * lanes);
      offsets[vector] = load(stage.offsets + block * staged_width + vector * lanes);
    }
    for (; place < end; ++place, out += staged_width) {
      if (place % per_word == 0) {
        SERRATE_UNROLL for (int vector = 0; vector < staged_vectors; ++vector) {
          words[vector] = load_words(stage.words + place / per_word * staged_width + vector * lanes);
        }
      }
      SERRATE_UNROLL for (int vector = 0; vector < staged_vectors; ++vector) {
        store(hn::MulAdd(level(words[vector]), scales[vector], offsets[vector]), out + vector * lanes);
        words[vector] = hn::ShiftRight<Levels::bits>(words[vector]);
      }
    }
  }
}

/// Adds a slab's products to `totals`, which are rows of a panel's width. Slab and blocks are whole words.
template <class Levels, int Rows>
void decode_and_multiply(float* totals, const PanelProduct& product, const FloatStage& stage, PanelFetcher& given) {
  constexpr int per_word = 32 / Levels::bits;
  const Levels level(stage.matrix.levels);
  const int64_t size = stage.matrix.block;
  const int64_t a_stride = product.a_stride;
  const int32_t* staged = stage.words;
  PanelFetcher fetcher = given;
  Floats sums[Rows][staged_vectors];
  SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
    SERRATE_UNROLL for (int vector = 0; vector < staged_vectors; ++vector) {
      sums[row][vector] = load(totals + vector * lanes);
    }
  }
  for (int64_t place = 0, block = stage.first / size; place < product.depth; ++block) {
    const float* scales = stage.scales + block * staged_width;
    const float* offsets = stage.offsets + block * staged_width;
    const int64_t end = std::min(product.depth, (block + 1) * size - stage.first);
    for (; place < end; place += per_word, staged += staged_width) {
      if (staged_vectors == unit_words || place / per_word % 2 == 0) fetcher.advance();
      Words words[staged_vectors];
      SERRATE_UNROLL for (int vector = 0; vector < staged_vectors; ++vector) {
        words[vector] = load_words(staged + vector * lanes);
      }
      const float* a = product.a + place;
#pragma GCC unroll 4
      for (int code = 0; code < per_word; ++code) {
        SERRATE_UNROLL for (int vector = 0; vector < staged_vectors; ++vector) {
          const Floats weights =
              hn::MulAdd(level(words[vector]), load(scales + vector * lanes), load(offsets + vector * lanes));
          words[vector] = hn::ShiftRight<Levels::bits>(words[vector]);
          SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
            sums[row][vector] = hn::MulAdd(splat(a[row * a_stride + code]), weights, sums[row][vector]);
          }
        }
      }
    }
  }
  SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
    SERRATE_UNROLL for (int vector = 0; vector < staged_vectors; ++vector) {
      store(sums[row][vector], totals + row * staged_width + vector * lanes);
    }
  }
  given = fetcher;
}

/// The functions for one kind of code.
struct FloatDecoder {
  void (*stage_offsets)(const FloatStage&, int64_t);
  void (*decode_slab)(float*, const FloatStage&, int64_t);
  std::array<void (*)(float*, const PanelProduct&, const FloatStage&, PanelFetcher&), most_decoding_rows> by_rows;
};

template <class Levels, size_t... Rows>
constexpr FloatDecoder decoder_with(std::index_sequence<Rows...> /*rows*/) {
  return {stage_offsets<Levels>, decode_slab<Levels>, {decode_and_multiply<Levels, Rows + 1>...}};
}

FloatDecoder decoder_of(const BlockMatrix& matrix) {
  constexpr std::make_index_sequence<most_decoding_rows> rows;
  // AVX-512 looks a level up in one instruction, where masking and converting take two.
  using Nibbles = std::conditional_t<HWY_TARGET == HWY_AVX3, ListedLevels, IntegerLevels<4>>;
  if (matrix.levels != nullptr) return decoder_with<ListedLevels>(rows);
  if (matrix.bits == 4) return decoder_with<Nibbles>(rows);
  return matrix.bits == 2 ? decoder_with<IntegerLevels<2>>(rows) : decoder_with<IntegerLevels<8>>(rows);
}

/// One thread's share of a layer.
class FloatBlockWorker {
 public:
  FloatBlockWorker(const BlockLayer& layer, Interval rows)
      : layer_(layer),
        rows_(rows),
        decoder_(decoder_of(layer.weights)),
        memory_(sizes(layer)),
        stage_{layer.weights, memory_.part<float>(0), memory_.part<float>(1), memory_.part<int32_t>(2)},
        decoded_(memory_.part<float>(3)),
        decodes_in_registers_(layer.is_staged && rows.size() <= most_decoding_rows && layer.weights.groups == nullptr &&
                              layer.weights.block % (32 / layer.weights.bits) == 0) {}

  void multiply_panel(int64_t column) {
    PanelFetcher fetcher;
    if (layer_.is_staged) {
      fetcher = PanelFetcher(layer_.weights, column + staged_width);
      decoder_.stage_offsets(stage_, column);
    }
    for (stage_.first = 0; stage_.first < layer_.depth; stage_.first += decoded_slab) {
      const int64_t depth = std::min(decoded_slab, layer_.depth - stage_.first);
      if (decodes_in_registers_ && depth % (32 / layer_.weights.bits) == 0) {
        PanelFetcher idle;
        stage_words(stage_, column, depth, idle);
        multiply_few_rows(product_for(column, staged_width, depth), fetcher);
        continue;
      }
      if (layer_.is_staged) {
        stage_words(stage_, column, depth, fetcher);
        decoder_.decode_slab(decoded_, stage_, depth);
      } else {
        decode_one_by_one(column, depth);
      }
      const PanelKernel& tile = panel_kernel();
      for (int64_t skipped = 0; skipped < staged_width && column + skipped < layer_.columns; skipped += tile.width) {
        PanelProduct product = product_for(column + skipped, std::min(tile.width, staged_width - skipped), depth);
        product.b += skipped;
        tile.multiply(product);
      }
    }
  }

 private:
  static std::array<int64_t, 4> sizes(const BlockLayer& layer) {
    const int64_t per_block = layer.is_staged ? staged_blocks(layer.weights) * staged_width : 0;
    const int64_t per_weight = std::min(decoded_slab, round_up(layer.depth, unit_bytes * 4)) * staged_width;
    return {per_block, per_block, per_weight / 4, per_weight};
  }

  /// The first slab starts from the bias and adds the residual. The others add to its result.
  PanelProduct product_for(int64_t column, int64_t width, int64_t depth) const {
    const LayerData& data = layer_.data;
    const int64_t place = rows_.begin * layer_.columns + column;
    PanelProduct product{.rows = rows_.size(),
                         .columns = std::min(width, layer_.columns - column),
                         .depth = depth,
                         .a = data.x + rows_.begin * layer_.depth + stage_.first,
                         .a_stride = layer_.depth,
                         .b = decoded_,
                         .b_stride = staged_width,
                         .out = data.out + place,
                         .out_stride = layer_.columns,
                         .addend = data.out + place};
    if (stage_.first + depth == layer_.depth) product.activation = RowActivation(layer_.epilogue, column);
    if (stage_.first == 0) {
      product.bias = layer_.epilogue.shift.empty() ? nullptr : &layer_.epilogue.shift[column];
      product.addend = data.residual != nullptr ? data.residual + place : nullptr;
    }
    return product;
  }

  void multiply_few_rows(const PanelProduct& product, PanelFetcher& fetcher) const {
    HWY_ALIGN std::array<float, most_decoding_rows * staged_width> sums;
    std::fill_n(sums.data(), staged_width, 0.0F);
    if (product.bias != nullptr) std::copy_n(product.bias, product.columns, sums.data());
    decoder_.by_rows[product.rows - 1](sums.data(), product, stage_, fetcher);
    for (int64_t row = 0; row < product.rows; ++row) {
      float* out = product.out + row * product.out_stride;
      const float* sum = &sums[row * staged_width];
      if (product.addend != nullptr) {
        transform(
            out, product.columns, [](Floats a, Floats b) HWY_ATTR { return hn::Add(a, b); }, sum,
            product.addend + row * product.out_stride);
      } else {
        std::copy_n(sum, product.columns, out);
      }
      product.activation(out, product.columns);
    }
  }

  void decode_one_by_one(int64_t column, int64_t depth) const {
    const Interval columns{column, std::min(column + staged_width, layer_.columns)};
    const Interval slab{stage_.first, stage_.first + depth};
    if (columns.size() < staged_width) std::fill_n(decoded_, depth * staged_width, 0.0F);
    if (layer_.has_lines_as_rows) {
      for (int64_t line = slab.begin; line < slab.end; ++line)
        decode_line(layer_.weights, line, columns, decoded_ + (line - slab.begin) * staged_width);
    } else {
      for (int64_t line = columns.begin; line < columns.end; ++line)
        decode_line(layer_.weights, line, slab, decoded_ + (line - column), staged_width);
    }
  }

  const BlockLayer& layer_;
  Interval rows_;
  FloatDecoder decoder_;
  StagingMemory<4> memory_;
  FloatStage stage_;
  float* decoded_;
  bool decodes_in_registers_;
};

}  // namespace

void multiply_float_blocks(const BlockLayer& layer) {
  for_each_part(layer, panel_kernel().rows, [&](Interval rows, Interval panels) HWY_ATTR {
    FloatBlockWorker worker(layer, rows);
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) worker.multiply_panel(panel * staged_width);
  });
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(multiply_float_blocks);

void multiply_blocks_in_floats(const BlockLayer& layer) { HWY_DYNAMIC_DISPATCH(multiply_float_blocks)(layer); }

}  // namespace serrate::kernels
#endif
