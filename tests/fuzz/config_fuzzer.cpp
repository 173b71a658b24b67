// The file behind --config, through to the checked options of `run` and `bench`.

#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "base/plain_text.h"
#include "command_line.h"

namespace {

void parse(std::vector<std::string> words) {
  try {
    // A file must not turn a job into something else, such as printing the help.
    if (std::holds_alternative<serrate::cli::Notice>(serrate::cli::parse_command_line(std::move(words)))) std::abort();
  } catch (const serrate::cli::UsageError& error) {
    if (serrate::plain_text(error.what()).empty()) std::abort();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  // The extension chooses the format, and the first byte chooses the extension.
  constexpr std::array extensions = {".flags", ".json", ".toml", ".yaml"};
  const std::string path = std::filesystem::temp_directory_path() /
                           ("serrate-config-" + std::to_string(getpid()) + extensions.at(data[0] % extensions.size()));
  if (!std::ofstream(path).write(reinterpret_cast<const char*>(data) + 1, static_cast<int64_t>(size) - 1)) std::abort();
  // Setting up the parser takes most of the time, so each input gets one command.
  if (size % 8 == 0) {
    parse({"bench", "model.onnx", "in", "--config", path});
  } else {
    parse({"run", "model.onnx", "in", "--output-dir", "out", "--config", path});
  }
  std::filesystem::remove(path);
  return 0;
}
