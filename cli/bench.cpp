#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "base/plain_text.h"
#include "commands.h"
#include "job/option_list.h"
#include "runtime/profile.h"
#include "serrate/threads.h"
#include "timing.h"

namespace serrate::cli {
namespace {

/// Times the groups that `serrate run` would form, one after the other.
class Bench {
 public:
  Bench(const job::Options& options, int repeat) : repeat_(repeat), job_(options, console_) {}

  bool execute(const std::vector<std::string>& inputs) {
    const int64_t failures = for_each_group(
        job_, inputs, console_, [&](const job::Sample& sample) { return job_.compute(sample); },
        [&](const job::Batch& batch) { measure(batch); });
    fmt::print("{} in {:.3f} ms on {}: {:.1f} samples/s (the fastest of {})\n", counted(samples_, "sample"),
               seconds_ * 1e3, place_text(job_.options()), static_cast<double>(samples_) / seconds_,
               counted(repeat_, "run"));
    print_operators();
    return failures == 0;
  }

 private:
  void measure(const job::Batch& batch) {
    samples_ += std::ssize(batch.members);
    double fastest = std::numeric_limits<double>::infinity();
    for (int round = 0; round < repeat_; ++round) fastest = std::min(fastest, seconds_to_map(job_.model(), batch));
    seconds_ += fastest;
    for (const runtime::OperatorTime& time : runtime::profile(job_.model(), batch.inputs, batch.options)) add(time);
  }

  void add(const runtime::OperatorTime& time) {
    const auto known =
        std::find_if(operators_.begin(), operators_.end(), [&](const auto& other) { return other.name == time.name; });
    if (known == operators_.end()) return operators_.push_back(time);
    known->nodes = std::max(known->nodes, time.nodes);
    known->seconds += time.seconds;
  }

  void print_operators() {
    std::sort(operators_.begin(), operators_.end(), [](const auto& a, const auto& b) { return a.seconds > b.seconds; });
    double total = std::numeric_limits<double>::min();
    size_t width = std::string_view("operator").size();
    for (const runtime::OperatorTime& time : operators_) {
      total += time.seconds;
      width = std::max(width, time.name.size());
    }
    fmt::print("\n{:<{}}  {:>6}  {:>10}  {:>6}\n", "operator", width, "nodes", "thread ms", "share");
    for (const runtime::OperatorTime& time : operators_) {
      fmt::print("{:<{}}  {:>6}  {:>10.3f}  {:>5.1f}%\n", plain_text(time.name), width, time.nodes, time.seconds * 1e3,
                 100 * time.seconds / total);
    }
  }

  int repeat_;
  Console console_;
  job::Job job_;
  int64_t samples_ = 0;
  double seconds_ = 0;
  std::vector<runtime::OperatorTime> operators_;
};

}  // namespace

bool bench(const BenchArguments& arguments) {
  const job::Options options = job::make_options(arguments.model, arguments.options);
  if (options.threads) set_threads(*options.threads);
  return arguments.compare ? compare_precisions(arguments, options)
                           : Bench(options, arguments.repeat).execute(arguments.inputs);
}

}  // namespace serrate::cli
