#include "kernels/convolution/word_tile.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/word_tile.cpp"
#include <hwy/foreach_target.h>

#include "kernels/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t tile_words = word_tile_vectors * lanes;

/// A vector of bytes that lie `Step` apart.
template <int Step>
HWY_INLINE Words load_bytes(const uint8_t* from) {
  if constexpr (Step == 1) {
    return hn::PromoteTo(IntegerTag(), hn::LoadU(hn::Rebind<uint8_t, IntegerTag>(), from));
  } else {
    std::array<uint16_t, lanes> pairs;
    std::memcpy(pairs.data(), from, sizeof(pairs));
    const Words words = hn::PromoteTo(IntegerTag(), hn::LoadU(hn::Rebind<uint16_t, IntegerTag>(), pairs.data()));
    return hn::And(words, repeated(255));
  }
}

/// Joins the channels of `count` places into words, and returns how many it could reach with whole vectors.
template <int Bits, int Step>
HWY_INLINE int64_t join_vectors(int32_t* out, const uint8_t* x, int64_t count, const WordChannels& channels,
                                int32_t flips) {
  const int64_t room = channels.limit - x - (channels.count - 1) * channels.stride;
  int64_t done = 0;
  for (; done < count && (done + lanes) * Step <= room; done += lanes) {
    Words words = repeated(0);
    for (int64_t channel = channels.count; channel-- > 0;) {
      words = hn::Or(hn::ShiftLeft<Bits>(words), load_bytes<Step>(x + channel * channels.stride + done * Step));
    }
    const Floats bits = hn::BitCast(FloatTag(), hn::Xor(words, repeated(flips)));
    auto* to = reinterpret_cast<float*>(out + done);
    count - done >= lanes ? store(bits, to) : store_first(bits, to, count - done);
  }
  return done;
}

template <class Way>
void fill_plane(int32_t* out, const Phase& phase, const WordChannels& given) {
  constexpr int bits = 32 / Way::group;
  constexpr uint32_t each = Way::group == 4 ? 0x01010101 : 0x00010001;
  const WordChannels channels = given;
  const auto [depth, height, width] = phase;
  const auto flips = static_cast<int32_t>(channels.flip * each);
  const int64_t size = depth.length * height.length * width.length;
  const int64_t count = width.inside.size();
  if (depth.inside.size() * height.inside.size() * count < size) {
    const Words padding = repeated(static_cast<int32_t>(channels.padding * each) ^ flips);
    for (int64_t done = 0; done < size; done += lanes) hn::StoreU(padding, IntegerTag(), out + done);
  }
  for (int64_t z = depth.inside.begin; z < depth.inside.end && count > 0; ++z) {
    for (int64_t y = height.inside.begin; y < height.inside.end; ++y) {
      const int64_t line = (depth.start + z * depth.step) * height.in + height.start + y * height.step;
      const uint8_t* x = channels.first + line * width.in + (width.start + width.inside.begin * width.step);
      int32_t* words = out + (z * height.length + y) * width.length + width.inside.begin;
      int64_t done = 0;
      if (width.step == 1) done = join_vectors<bits, 1>(words, x, count, channels, flips);
      if (width.step == 2) done = join_vectors<bits, 2>(words, x, count, channels, flips);
      for (; done < count; ++done) {
        uint32_t word = 0;
        for (int64_t channel = channels.count; channel-- > 0;) {
          word = word << bits | x[channel * channels.stride + done * width.step];
        }
        words[done] = static_cast<int32_t>(word) ^ flips;
      }
    }
  }
}

template <class Way, int Rows, int Vectors>
void multiply_tile(const int32_t* image, std::span<const int64_t> offsets, const int32_t* weights, int32_t* out) {
  const auto words = std::ssize(offsets);
  WordSums<Rows, Vectors> sums;
  for (int64_t word = 0; word < words; ++word) {
    sums.template add<Way, false>(image + offsets[word], [&](int row) { return weights[row * words + word]; });
  }
  sums.store_to(out);
}

template <class Way, int Rows, size_t... Vectors>
constexpr auto tile_table(std::index_sequence<Vectors...>) {
  return std::array{multiply_tile<Way, Rows, Vectors + 1>...};
}

/// Turns one filter's sums into int32 or bytes at `out`, which may be `sums`.
HWY_INLINE void requantize_row(const WordProduct& product, int64_t filter, std::byte* out, const int32_t* sums,
                               const int32_t* image_sums) {
  const int64_t width = product.panel.vectors * lanes;
  const Words addend = repeated(product.addends[filter]);
  const int32_t zero = product.weight_zeros != nullptr ? product.weight_zeros[filter] : 0;
  const auto exact = [&](int64_t lane) HWY_ATTR {
    const Words sum = hn::Add(load_words(sums + lane), addend);
    return zero == 0 ? sum : hn::Sub(sum, hn::Mul(repeated(zero), load_words(image_sums + lane)));
  };
  if (product.factors == nullptr) {
    for (int64_t lane = 0; lane < width; lane += lanes) {
      hn::StoreU(exact(lane), IntegerTag(), reinterpret_cast<int32_t*>(out) + lane);
    }
    return;
  }
  const ByteRange range(product.zero, product.lowest);
  const Floats factor = splat(product.factors[filter]);
  for (int64_t lane = 0; lane < width; lane += lanes) {
    range.store(hn::Mul(hn::ConvertTo(FloatTag(), exact(lane)), factor), reinterpret_cast<uint8_t*>(out) + lane);
  }
}

/// Requantises the sums of some filters, which lie a tile's width apart, and writes those that are results.
void write_results(const WordProduct& given, Interval filters, int32_t* sums, const int32_t* image_sums) {
  const WordProduct product = given;
  const int64_t size = product.factors != nullptr ? 1 : sizeof(int32_t);
  const int64_t stride = product.places * size;
  std::byte* out = product.out + filters.begin * stride;
  const ResultRun first = product.panel.runs[0];
  const bool is_whole = first.count == product.panel.vectors * lanes;
  const auto row_of = [sums](int64_t row) { return reinterpret_cast<std::byte*>(sums + row * tile_words); };
  for (int64_t row = 0; row < filters.size(); ++row) {
    requantize_row(product, filters.begin + row, is_whole ? out + row * stride + first.out * size : row_of(row),
                   sums + row * tile_words, image_sums);
  }
  if (is_whole) return;
  for (const ResultRun run : product.panel.runs) {
    for (int64_t row = 0; row < filters.size(); ++row) {
      std::memcpy(out + row * stride + run.out * size, row_of(row) + run.lane * size, run.count * size);
    }
  }
}

template <class Way>
void multiply_panel(const WordProduct& product) {
  static constexpr auto tall = tile_table<Way, word_tile_rows>(std::make_index_sequence<word_tile_vectors>());
  static constexpr auto flat = tile_table<Way, 1>(std::make_index_sequence<word_tile_vectors>());
  if (product.panel.runs.empty()) return;
  const int64_t variant = product.panel.vectors - 1;
  const int32_t* image = product.image + product.panel.first;
  HWY_ALIGN std::array<int32_t, tile_words> image_sums;
  HWY_ALIGN std::array<int32_t, word_tile_rows * tile_words> sums;
  if (product.weight_zeros != nullptr) flat[variant](image, product.offsets, product.ones, image_sums.data());
  for (int64_t first = product.filters.begin; first < product.filters.end;) {
    const int64_t left = product.filters.end - first;
    const int64_t rows = left < 3 ? 1 : std::min<int64_t>(left, word_tile_rows);
    (rows == 1 ? flat : tall)[variant](image, product.offsets, product.weights + first * std::ssize(product.offsets),
                                       sums.data());
    write_results(product, {first, first + rows}, sums.data(), image_sums.data());
    first += rows;
  }
}

template <class Way>
constexpr WordKernel kernel_on{Way::group,        lanes,           word_tile_rows,
                               word_tile_vectors, fill_plane<Way>, multiply_panel<Way>};

}  // namespace

const WordKernel* find_word_kernel(bool pairs) {
  if (!pairs && has_quads()) return &kernel_on<Quads>;
  return &kernel_on<Pairs>;
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(find_word_kernel);

const WordKernel& word_kernel(bool pairs) { return *HWY_DYNAMIC_DISPATCH(find_word_kernel)(pairs); }

}  // namespace serrate::kernels
#endif
