#pragma once

// The subcommands. Each returns whether everything succeeded, and throws what ends the whole job.

#include <optional>
#include <string>
#include <vector>

#include "job/options.h"

namespace serrate::cli {

using job::UsageError;

struct JobArguments {
  std::string model;
  std::vector<std::string> inputs;
  std::vector<JobOption> options;
};

struct RunArguments : JobArguments {
  std::string folder;
};

struct BenchArguments : JobArguments {
  int repeat = 5;
  bool compare = false;
};

struct ShowArguments {
  std::string path;
  bool json = false;
  bool explain = false;
  bool strict = false;
  std::string device = "cpu";
  std::string precision = "float32";
};

struct ConvertArguments {
  std::string model;
  std::string output;
  bool external_weights = false;
  /// A file of flags for the model's pipeline.
  std::optional<std::string> config;
};

bool run(const RunArguments& arguments);
bool bench(const BenchArguments& arguments);
/// What `bench` does under --compare.
bool compare_precisions(const BenchArguments& arguments, const job::Options& options);
bool show(const ShowArguments& arguments);
bool convert(const ConvertArguments& arguments);

}  // namespace serrate::cli
