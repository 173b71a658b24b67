#include "job/options.h"

#include <fmt/core.h>

#include <cmath>
#include <new>
#include <set>

#include "base/parallel.h"

namespace serrate::job {
namespace {

/// For a check of the library's own, whose message lacks the flag.
void check_flag(std::string_view flag, FunctionRef<void()> check) {
  try {
    check();
  } catch (const Error& error) {
    throw UsageError(fmt::format("{}: {}", flag, error.what()));
  }
}

void check_finishing(const Finishing& finishing) {
  if (finishing.softmax && finishing.sigmoid) throw UsageError("expected --softmax or --sigmoid, got both");
  if (finishing.argmax && finishing.threshold) throw UsageError("expected --argmax or --threshold, got both");
  if (!std::isfinite(finishing.threshold.value_or(0))) {
    throw UsageError(fmt::format("--threshold: expected a finite number, got {}", *finishing.threshold));
  }
}

}  // namespace

void check(const Options& options) {
  if (options.threads) check_flag("--threads", [&] { check_thread_count(*options.threads); });
  if (options.precision != "float32" && options.precision != "bfloat16") {
    throw UsageError(fmt::format("--precision: expected float32 or bfloat16, got \"{}\"", options.precision));
  }
  if (options.window) check_flag("--window", [&] { options.window->check(); });
  check_finishing(options.finishing);
  if (options.batch && (options.preview || !options.channels.empty())) {
    throw UsageError("--batch: --channels and --preview are for files of one sample");
  }
  const std::set<std::string> endings(options.channels.begin(), options.channels.end());
  if (endings.size() < options.channels.size() || endings.contains("")) {
    throw UsageError("--channels: expected endings that differ and are not empty");
  }
}

std::string describe(const std::exception& error) {
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? "out of memory" : error.what();
}

void report_failure(Reporter& reporter, const std::string& path, const std::exception& error) {
  const auto* own = dynamic_cast<const Error*>(&error);
  reporter.fail(path, own != nullptr && own->path() == path ? own->what() : path + ": " + describe(error));
}

}  // namespace serrate::job
