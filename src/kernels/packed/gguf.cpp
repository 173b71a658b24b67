#include "kernels/packed/gguf.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/narrow_types.h"
#include "base/parallel.h"

namespace serrate::kernels {
namespace gguf {
namespace {

using Block = const uint8_t*;

template <class T>
float number_at(Block at) {
  T number;
  std::memcpy(&number, at, sizeof(number));
  return static_cast<float>(number);
}

float half(Block at) { return number_at<Float16>(at); }
float times(float scale, int level) { return scale * static_cast<float>(level); }

/// Codes lie in runs of `run` bytes. A run holds its first codes in the lowest bits of all its bytes, and so on up.
int code(Block at, int index, int bits, int run) {
  const int per_run = run * 8 / bits;
  return at[index / per_run * run + index % run] >> (index % per_run / run * bits) & ((1 << bits) - 1);
}

int five_bits(Block at, int index) { return code(at + 4, index, 4, 16) | code(at, index, 1, 1) << 4; }

int uneven_level(int nibble) {
  static constexpr std::array levels = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  return levels.at(nibble);
}

/// Twice the float4e2m1, with no negative zero.
int doubled_float4(int nibble) {
  static constexpr std::array magnitudes = {0, 1, 2, 3, 4, 6, 8, 12};
  return nibble < 8 ? magnitudes.at(nibble) : -magnitudes.at(nibble - 8);
}

/// Each 32 elements have a scale and a minimum of 6 bits, which share 12 bytes.
float with_scale_and_minimum(Block at, int index, int level) {
  const int part = index / 32;
  const auto six_bits = [&](int which) {
    const Block low = at + 4 + 4 * which;
    return part < 4 ? low[part] & 63 : (at[8 + part] >> (4 * which) & 15) | low[part - 4] >> 6 << 4;
  };
  return times(times(half(at), six_bits(0)), level) - times(half(at + 2), six_bits(1));
}

float q2_k(Block at, int index) {
  const int both = at[index / 16];
  return times(times(half(at + 80), both & 15), code(at + 16, index, 2, 32)) - times(half(at + 82), both >> 4);
}

float q3_k(Block at, int index) {
  const int scale = (code(at + 96, index / 16, 4, 8) | code(at + 104, index / 16, 2, 4) << 4) - 32;
  return times(times(half(at + 108), scale), (code(at + 32, index, 2, 32) | code(at, index, 1, 32) << 2) - 4);
}

float q6_k(Block at, int index) {
  const float scale = half(at + 208) * number_at<int8_t>(at + 192 + index / 16);
  return times(scale, (code(at, index, 4, 64) | code(at + 128, index, 2, 32) << 4) - 32);
}

float iq4_xs(Block at, int index) {
  const int scale = (code(at + 4, index / 32, 4, 1) | code(at + 2, index / 32, 2, 1) << 4) - 32;
  return times(times(half(at), scale), uneven_level(code(at + 8, index, 4, 16)));
}

/// A byte is a fraction of 256, whose first digits in radix 3 are the codes. The runs have 32, 16 and 4 bytes.
float tq1_0(Block at, int index) {
  static constexpr std::array powers = {1, 3, 9, 27, 81};
  const int run = index < 160 ? 32 : index < 240 ? 16 : 4;
  const int start = index < 160 ? 0 : index < 240 ? 32 : 48;
  const int place = index - 5 * start;
  return times(half(at + 52), (at[start + place % run] * powers.at(place / run) & 255) * 3 / 256 - 1);
}

float nvfp4(Block at, int index) {
  constexpr int64_t float8e4m3fn = 17;
  const uint8_t stored = at[index / 16];
  const int magnitude = stored & 127;
  const float scale = stored == 127 ? 0 : magnitude == 127 ? 480 : narrow_type(float8e4m3fn)->value_of(magnitude);
  return times(scale / 2, doubled_float4(code(at + 4, index, 4, 8)));
}

constexpr std::array<GgufFormat, 20> formats = {{
    {"gguf:q4_0", 32, 18, [](Block at, int k) { return times(half(at), code(at + 2, k, 4, 16) - 8); }},
    {"gguf:q4_1", 32, 20, [](Block at, int k) { return times(half(at), code(at + 4, k, 4, 16)) + half(at + 2); }},
    {"gguf:q5_0", 32, 22, [](Block at, int k) { return times(half(at), five_bits(at + 2, k) - 16); }},
    {"gguf:q5_1", 32, 24, [](Block at, int k) { return times(half(at), five_bits(at + 4, k)) + half(at + 2); }},
    {"gguf:q8_0", 32, 34, [](Block at, int k) { return half(at) * number_at<int8_t>(at + 2 + k); }},
    {"gguf:q8_1", 32, 36, [](Block at, int k) { return half(at) * number_at<int8_t>(at + 4 + k); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, [](Block at, int k) { return with_scale_and_minimum(at, k, code(at + 16, k, 4, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](Block at, int k) {
       return with_scale_and_minimum(at, k, code(at + 48, k, 4, 32) | code(at + 16, k, 1, 32) << 4);
     }},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, [](Block at, int k) { return number_at<float>(at) * number_at<int8_t>(at + 4 + k); }},
    {"gguf:iq4_nl", 32, 18, [](Block at, int k) { return times(half(at), uneven_level(code(at + 2, k, 4, 16))); }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66, [](Block at, int k) { return times(half(at + 64), code(at, k, 2, 32) - 1); }},
    {"gguf:mxfp4", 32, 17,
     [](Block at, int k) { return times(std::ldexp(1.0F, at[0] - 128), doubled_float4(code(at + 1, k, 4, 16))); }},
    {"gguf:nvfp4", 64, 36, nvfp4},
    {"gguf:q1_0", 128, 18, [](Block at, int k) { return times(half(at), 2 * code(at + 2, k, 1, 1) - 1); }},
    {"gguf:q2_0", 64, 18, [](Block at, int k) { return times(half(at), code(at + 2, k, 2, 1) - 1); }},
}};

}  // namespace
}  // namespace gguf

void GgufFormat::decode(float* out, const std::byte* in, int64_t blocks) const {
  parallel_for(blocks, (1 << 14) / elements, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const auto* first = reinterpret_cast<const uint8_t*>(in) + block * bytes;
      for (int index = 0; index < elements; ++index) out[block * elements + index] = element(first, index);
    }
  });
}

const GgufFormat* gguf_format(std::string_view name) {
  const auto* found = std::find_if(gguf::formats.begin(), gguf::formats.end(),
                                   [&](const GgufFormat& format) { return format.name == name; });
  return found != gguf::formats.end() ? found : nullptr;
}

}  // namespace serrate::kernels
