#include <algorithm>
#include <chrono>
#include <limits>

#include "base/fail.h"
#include "base/plain_text.h"
#include "base/warnings.h"
#include "commands.h"
#include "console.h"
#include "job/group.h"
#include "job/job.h"
#include "job/option_list.h"
#include "job/saved_batch.h"
#include "runtime/profile.h"
#include "serrate/threads.h"

namespace serrate::cli {
namespace {

using job::Batch;

double fastest_seconds(const Model& model, const Batch& batch, int repeat) {
  double fastest = std::numeric_limits<double>::infinity();
  for (int round = 0; round < repeat; ++round) {
    const auto start = std::chrono::steady_clock::now();
    model.map(batch.inputs, batch.options);
    fastest = std::min(fastest, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return fastest;
}

/// Times the groups that `serrate run` would form, one after the other.
class Bench {
 public:
  Bench(const BenchArguments& arguments, const job::Options& options)
      : repeat_(arguments.repeat), job_(options, console_), found_(find_samples(arguments.inputs, options, console_)) {}

  bool execute() {
    measure_all();
    if (samples_ == 0) fail(ErrorKind::value, "no sample could be run");
    print_throughput();
    print_operators();
    return found_.failures == 0;
  }

 private:
  void measure_all() {
    Progress progress(static_cast<int64_t>(found_.files.size()));
    for (size_t file = 0; file < found_.files.size(); ++file) {
      admit(file);
      if (is_complete()) measure_group();
      progress.advance();
    }
    measure_group();
  }

  bool is_complete() const {
    return group_.full() || (!group_.samples().empty() && group_.samples().back().goes_alone());
  }

  /// Running the sample once keeps a bad one out of the timings, and warms the model up.
  void admit(size_t file) {
    Warnings warnings;
    try {
      const job::Sample whole = job_.read(found_.files[file]);
      for (int64_t index = 0; index < (whole.is_batch ? job::count_samples(whole.inputs) : 1); ++index) {
        job::Sample sample = whole.is_batch ? job::sample_of_batch(whole, index) : whole;
        job_.prepare(sample);
        group_.observe(sample, job_.compute(sample));
        group_.add(std::move(sample));
      }
    } catch (const std::exception& error) {
      job::report_failure(console_, found_.files[file].path, error);
      ++found_.failures;
    }
    for (const std::string& warning : warnings.messages()) console_.warn(warning);
  }

  void measure_group() {
    for (const Batch& batch : job_.collate(group_.samples())) {
      samples_ += static_cast<int64_t>(batch.members.size());
      seconds_ += fastest_seconds(job_.model(), batch, repeat_);
      for (const runtime::OperatorTime& time : runtime::profile(job_.model(), batch.inputs, batch.options)) add(time);
    }
    group_.clear();
  }

  void add(const runtime::OperatorTime& time) {
    const auto known =
        std::find_if(operators_.begin(), operators_.end(), [&](const auto& other) { return other.name == time.name; });
    if (known == operators_.end()) return operators_.push_back(time);
    known->nodes = std::max(known->nodes, time.nodes);
    known->seconds += time.seconds;
  }

  void print_throughput() const {
    const std::string& device = job_.options().device;
    const std::string place = device == "cpu" ? counted(get_threads(), "thread") : device;
    fmt::print("{} in {:.3f} ms on {}: {:.1f} samples/s (the fastest of {})\n", counted(samples_, "sample"),
               seconds_ * 1e3, place, static_cast<double>(samples_) / seconds_, counted(repeat_, "run"));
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
  job::FoundSamples found_;
  job::Group group_;
  int64_t samples_ = 0;
  double seconds_ = 0;
  std::vector<runtime::OperatorTime> operators_;
};

}  // namespace

bool bench(const BenchArguments& arguments) {
  const job::Options options = job::make_options(arguments.model, arguments.options);
  if (options.threads) set_threads(*options.threads);
  return Bench(arguments, options).execute();
}

}  // namespace serrate::cli
