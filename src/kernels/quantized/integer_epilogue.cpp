#include "kernels/quantized/integer_epilogue.h"

#include <cmath>

namespace serrate::kernels {
namespace {

/// Quantisers store a bias as a whole number of the sums' steps, which was dequantised at load. Added as that number
/// again, it costs no rounding, and the results are those that the integer operators define.
std::optional<int32_t> whole_steps(float shift, float scale) {
  const double steps = static_cast<double>(shift) / scale;
  const double whole = std::rint(steps);
  const bool fits =
      std::abs(whole) <= IntegerEpilogue::most_bias && std::abs(steps - whole) <= std::abs(steps) * 0x1p-22;
  return fits ? std::optional(static_cast<int32_t>(whole)) : std::nullopt;
}

}  // namespace

IntegerEpilogue::IntegerEpilogue(const Epilogue& epilogue, std::span<const Quantization> bytes, bool is_static)
    : dtype(bytes.empty() ? DType::float32 : bytes[0].dtype), floats(&epilogue) {
  for (size_t filter = 0; filter < epilogue.scale.size(); ++filter) {
    const Quantization result = bytes.empty() ? Quantization() : bytes[filter % bytes.size()];
    const std::optional<int32_t> bias =
        is_static ? whole_steps(epilogue.shift[filter], epilogue.scale[filter]) : std::nullopt;
    biases.push_back(bias.value_or(0));
    factors.push_back(epilogue.scale[filter] / result.scale);
    shifts.push_back(bias ? 0 : epilogue.shift[filter] / result.scale);
    if (bytes.empty()) continue;
    lows.push_back(result.steps_to(epilogue.low));
    highs.push_back(result.steps_to(epilogue.high));
    zeros.push_back(result.zero);
  }
  for (std::vector<float>* list : {&factors, &shifts, &lows, &highs}) list->resize(list->size() + filter_padding);
  zeros.resize(zeros.size() + filter_padding);
}

}  // namespace serrate::kernels
