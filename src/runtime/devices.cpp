#include "runtime/devices.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "backends/cpu/cpu_backend.h"
#include "backends/cuda/cuda_backend.h"
#include "base/fail.h"
#include "base/plain_text.h"
#include "base/types.h"
#include "serrate/model.h"

namespace serrate {
namespace runtime {
namespace {

/// Nothing for the CPU.
std::optional<int> gpu_number(std::string_view device) {
  constexpr std::string_view prefix = "cuda:";
  if (device == "cpu") return std::nullopt;
  if (device == "cuda") return 0;
  if (int number = 0; device.starts_with(prefix)) {
    const char* end = device.data() + device.size();
    const auto [stop, error] = std::from_chars(device.data() + prefix.size(), end, number);
    if (error == std::errc() && stop == end && number >= 0) return number;
  }
  fail(ErrorKind::model, R"(expected device "cpu", "cuda" or "cuda:N", got "{}")", plain_text(device));
}

}  // namespace

void check_device(std::string_view device, std::string_view precision) {
  const bool is_gpu = gpu_number(device).has_value();
  if (std::ranges::find(precisions, precision) != precisions.end() && (is_gpu || precision != "float16")) return;
  fail(ErrorKind::model, R"(expected precision "float32"{}, "bfloat16" or "int8", got "{}"{})",
       is_gpu ? R"(, "float16")" : "", plain_text(precision),
       precision == "float16" ? R"(, which needs the device "cuda")" : "");
}

std::optional<std::string> why_lacking(std::string_view device, std::string_view precision) {
  if (gpu_number(device)) {
    if (precision == "int8") return R"(int8 needs the device "cpu" (on a GPU, float16 is the fast precision))";
  } else if (precision == "float16") {
    return R"(float16 needs the device "cuda")";
  } else if (precision == "bfloat16" && !backends::cpu::has_bfloat16()) {
    return "bfloat16 needs a processor with AVX-512 BF16 or AMX";
  } else if (precision == "int8" && !backends::cpu::has_int8()) {
    return "int8 needs a processor with AVX2 or with Arm's dot products";
  }
  return std::nullopt;
}

std::unique_ptr<const backends::Backend> make_backend(std::string_view device, std::string_view precision) {
  check_device(device, precision);
  const DType dtype = why_lacking(device, precision) ? DType::float32 : *dtype_named(precision);
  if (const std::optional<int> number = gpu_number(device)) return backends::cuda::make_backend(*number, dtype);
  return backends::cpu::make_backend(dtype);
}

void add_package_folder(const std::filesystem::path& folder) { backends::cuda::add_package_folder(folder); }

}  // namespace runtime

std::vector<std::string> devices() {
  std::vector<std::string> names = {"cpu"};
  for (const int number : backends::cuda::usable_gpus()) names.push_back(fmt::format("cuda:{}", number));
  return names;
}

}  // namespace serrate
