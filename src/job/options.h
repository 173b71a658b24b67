#pragma once

// A job is a model applied to files of samples. The command runs one, and so can any other front end: nothing in this
// layer knows a command line or a terminal.

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "serrate/model.h"

namespace serrate::job {

/// The options are wrong, which may show only once the model is open. Nothing has been done.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A step before the model, as it is typed: {"spacing", "1,1,2"}. job/steps.h lists them.
struct StepOption {
  std::string flag;
  std::string value;
};

/// What happens to each output, in this order.
struct Finishing {
  bool softmax = false;
  bool sigmoid = false;
  bool restore = true;
  bool argmax = false;
  std::optional<double> threshold;
  bool largest_component = false;

  bool changes_values() const { return softmax || sigmoid || argmax || threshold || largest_component; }
};

struct Options {
  std::string model;
  /// Empty for all.
  std::vector<std::string> outputs;
  std::optional<int> threads;
  std::string precision = "float32";
  bool strict = false;
  /// The endings of the names of one sample's files.
  std::vector<std::string> channels;
  std::vector<StepOption> steps;
  std::optional<Window> window;
  Finishing finishing;
  bool preview = false;
  /// Each file is a whole batch.
  bool batch = false;
};

/// Throws a `UsageError` for all that is wrong whatever the model.
void check(const Options& options);

/// Where a job's messages go. Calls may come from any thread, but one at a time.
class Reporter {
 public:
  virtual ~Reporter() = default;

  virtual void warn(std::string_view message) = 0;
  /// The message names the sample or folder, which is at `path`.
  virtual void fail(const std::string& path, std::string_view message) = 0;
  /// Work starts on this many samples. Each then advances once, whether it succeeds or fails.
  virtual void begin(int64_t /*samples*/) {}
  virtual void advance() {}

  /// Names the sample, unless the error does.
  void fail_with(const std::string& path, const std::exception& error);
};

std::string describe(const std::exception& error);

}  // namespace serrate::job
