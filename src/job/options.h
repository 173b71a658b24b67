#pragma once

// A job is a model applied to files of samples. The command runs one, and so can any other front end: nothing in this
// layer knows a command line or a terminal.

#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "serrate/error.h"
#include "serrate/model.h"
#include "serrate/run.h"

namespace serrate::job {

/// The options are wrong, which may show only once the model is open. Nothing has been done.
class UsageError : public Error {
 public:
  explicit UsageError(const std::string& message, ErrorKind error_kind = ErrorKind::value)
      : Error(error_kind, message) {}
};

/// A step before the model, as it is typed: {"spacing", "1,1,2"}. job/steps.h lists them.
struct StepOption {
  std::string flag;
  std::string value;
};

/// A step after the model.
struct PostStep {
  enum class Kind { softmax, sigmoid, argmax, threshold, regions, cleaning, graph, restore };

  Kind kind;
  double threshold = 0;
  /// As it is typed. job/post_steps.h lists them.
  StepOption option = {};
  /// For `regions`.
  std::vector<int64_t> labels = {};
  /// For `cleaning` and `graph`, which need the whole scan.
  std::function<Tensor(const Tensor&)> apply = {};
};

/// `make_options` fills these in from the table in job/option_table.cpp, which says what each one does.
struct Options {
  std::string model;
  /// Empty for all.
  std::vector<std::string> outputs;
  std::vector<std::string> images;
  std::vector<std::string> labels;
  std::optional<int> threads;
  std::string precision = "float32";
  std::string device = "cpu";
  bool strict = false;
  std::optional<uint64_t> seed;
  /// The endings of the names of one sample's files.
  std::vector<std::string> channels;
  /// If not 0, and there are no such endings: a case is this many files, named CASE_0000, CASE_0001 as in nnU-Net.
  int64_t numbered_channels = 0;
  /// If there are any, each channel is an image, however few values it has.
  std::vector<std::string> channel_names;
  std::vector<StepOption> steps;
  std::optional<Window> window;
  /// In the order in which they apply.
  std::vector<PostStep> postprocessing;
  bool restore = true;
  bool same_grid = false;
  bool allow_nan = false;
  std::optional<int> class_axis;
  bool preview = false;
  /// Each file is a whole batch.
  bool batch = false;
  bool resume = false;
  bool overwrite = false;
  /// The options that affect the results, as text that is the same however they were given.
  std::string recipe;

  bool has(PostStep::Kind kind) const;
};

/// Throws a `UsageError` for all that is wrong whatever the model.
void check(const Options& options);

/// Reports that the sample at `path` has failed. The message names the sample, unless the error does.
void report_failure(Reporter& reporter, const std::string& path, const std::exception& error);

std::string describe(const std::exception& error);

}  // namespace serrate::job
