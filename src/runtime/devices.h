#pragma once

// From the names of a device and a precision to a back end.

#include <array>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "backends/backend.h"

namespace serrate::runtime {

/// Those that some device has, the most exact first.
constexpr std::array<std::string_view, 4> precisions = {"float32", "float16", "bfloat16", "int8"};

/// Throws unless the names are known, and go together. It does not look for the device.
void check_device(std::string_view device, std::string_view precision);

/// Why the device cannot compute in one of the `precisions`, or would gain nothing by it. Nothing if it has it.
std::optional<std::string> why_lacking(std::string_view device, std::string_view precision);

/// Throws, with the remedy, if the device cannot be used. If it lacks the precision, the back end has float32.
std::unique_ptr<const backends::Backend> make_backend(std::string_view device, std::string_view precision);

/// Names a folder of Python packages, among which a device's libraries may be. It loads nothing.
void add_package_folder(const std::filesystem::path& folder);

}  // namespace serrate::runtime
