// The file behind --config, through to the checked options of `run` and `bench`.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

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
  static const int file = memfd_create("config", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != static_cast<ssize_t>(size)) std::abort();
  const std::string path = "/proc/self/fd/" + std::to_string(file);
  // Setting up the parser takes most of the time, so each input gets one command.
  if (size % 8 == 0) {
    parse({"bench", "model.onnx", "in", "--config", path});
  } else {
    parse({"run", "model.onnx", "in", "--output-dir", "out", "--config", path});
  }
  return 0;
}
