// An x86-64 processor's own rate of multiply-adds: a loop of nothing else, on registers alone. hardware.py calls it.

#include <cstdint>
#include <string_view>

namespace {

/// Independent sums, which are enough to hide the instruction's latency.
constexpr int64_t sums = 14;

#define SERRATE_EACH_SUM(line) ".irp sum,0,1,2,3,4,5,6,7,8,9,10,11,12,13\n" line "\n.endr\n"
#define SERRATE_REPEAT(instruction, width)                                                                      \
  asm volatile("vzeroall\n1:\n" SERRATE_EACH_SUM(instruction " %%" width "14, %%" width "15, %%" width          \
                                                             "\\sum") "dec %0\njnz 1b\nvzeroupper"              \
               : "+r"(turns)                                                                                    \
               :                                                                                                \
               : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", \
                 "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

}  // namespace

/// Runs the instruction that goes with a flag of /proc/cpuinfo, and gives the number of products that it has added.
extern "C" __attribute__((visibility("default"))) int64_t multiply_add(const char* flag, int64_t turns) {
  const std::string_view feature = flag;
  const int64_t instructions = turns * sums;
  if (feature == "avx512f") {
    SERRATE_REPEAT("vfmadd231ps", "zmm");
    return 16 * instructions;
  }
  if (feature == "fma") {
    SERRATE_REPEAT("vfmadd231ps", "ymm");
    return 8 * instructions;
  }
  if (feature == "avx512_bf16") {
    SERRATE_REPEAT("vdpbf16ps", "zmm");
    return 32 * instructions;
  }
  if (feature == "avx512_vnni") {
    SERRATE_REPEAT("vpdpbusd", "zmm");
    return 64 * instructions;
  }
  if (feature == "avx_vnni") {
    SERRATE_REPEAT("%{vex%} vpdpbusd", "ymm");
    return 32 * instructions;
  }
  return 0;
}
