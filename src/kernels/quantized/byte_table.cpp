#include "kernels/quantized/byte_table.h"

#include "base/parallel.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantized/byte_table.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

// Each of these does whole vectors, and returns how many bytes that was.

#if HWY_TARGET == HWY_AVX3
/// VBMI picks from 128 bytes at once. Highway's target does not let the compiler emit it.
int64_t permute_bytes(uint8_t* out, const uint8_t* x, int64_t count, const uint8_t* table) {
  const auto quarter = [&](int64_t index) HWY_ATTR { return _mm512_loadu_si512(table + 64 * index); };
  const __m512i quarters[] = {quarter(0), quarter(1), quarter(2), quarter(3)};  // NOLINT(modernize-avoid-c-arrays)
  int64_t done = 0;
  for (; done + 64 <= count; done += 64) {
    const __m512i indices = _mm512_loadu_si512(x + done);
    __m512i lower = indices;
    __m512i upper = indices;
    asm("vpermi2b %2, %1, %0" : "+v"(lower) : "v"(quarters[0]), "v"(quarters[1]));
    asm("vpermi2b %2, %1, %0" : "+v"(upper) : "v"(quarters[2]), "v"(quarters[3]));
    _mm512_storeu_si512(out + done, _mm512_mask_blend_epi8(_mm512_movepi8_mask(indices), lower, upper));
  }
  return done;
}
#endif

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
/// Any shuffle picks from 16 bytes, so the table is 16 rows. With narrower vectors that is no quicker than a plain
/// loop.
int64_t shuffle_bytes(uint8_t* out, const uint8_t* x, int64_t count, const uint8_t* table) {
  const hn::ScalableTag<uint8_t> bytes;
  constexpr int64_t width = 4 * lanes;
  int64_t done = 0;
  for (; done + width <= count; done += width) {
    const auto indices = hn::LoadU(bytes, x + done);
    const auto columns = hn::And(indices, hn::Set(bytes, 15));
    const auto rows = hn::Xor(indices, columns);
    auto found = hn::Zero(bytes);
    for (int row = 0; row < 256; row += 16) {
      const auto is_here = hn::Eq(rows, hn::Set(bytes, static_cast<uint8_t>(row)));
      found = hn::IfThenElse(is_here, hn::TableLookupBytes(hn::LoadDup128(bytes, table + row), columns), found);
    }
    hn::StoreU(found, bytes, out + done);
  }
  return done;
}
#endif

}  // namespace

void look_up_run(uint8_t* out, const uint8_t* x, int64_t count, const uint8_t* table) {
  int64_t done = 0;
#if HWY_TARGET == HWY_AVX3
  done = (__builtin_cpu_supports("avx512vbmi") != 0 ? permute_bytes : shuffle_bytes)(out, x, count, table);
#elif HWY_TARGET == HWY_AVX2
  done = shuffle_bytes(out, x, count, table);
#endif
  for (; done < count; ++done) out[done] = table[x[done]];
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(look_up_run);

void look_up_bytes(uint8_t* out, const uint8_t* x, int64_t count, std::span<const uint8_t, 256> table) {
  constexpr int64_t grain = 1 << 17;
  parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(look_up_run)(out + begin, x + begin, end - begin, table.data());
  });
}

}  // namespace serrate::kernels
#endif
