#include "job/run.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <exception>
#include <thread>

#include "base/fail.h"
#include "base/parallel.h"
#include "base/plain_text.h"
#include "base/warnings.h"
#include "job/group.h"
#include "job/handover.h"

namespace serrate::job {
namespace {

/// What may wait between two stages: this many bytes, this many samples, or one scan.
constexpr int64_t waiting_bytes = 8 << 20;
constexpr int64_t waiting_samples = 256;

/// One sample on its way from stage to stage. Its messages go with it, so that they come out in order.
struct Work {
  size_t file = 0;
  Sample sample;
  Result result;
  std::vector<std::string> warnings;
  std::exception_ptr failure;

  /// Does the next part, unless an earlier one failed.
  template <class Part>
  void attempt(const Part& part) {
    if (failure) return;
    Warnings collected;
    try {
      part();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    warnings.insert(warnings.end(), collected.messages().begin(), collected.messages().end());
  }

  int64_t weight(int64_t bytes) const {
    return sample.goes_alone() ? waiting_bytes : std::max(bytes, waiting_bytes / waiting_samples);
  }
};

class Pipeline {
 public:
  Pipeline(Job& job, ResultFolder& results, std::span<const SampleFile> samples, Reporter& reporter, Summary& summary)
      : job_(job), results_(results), samples_(samples), reporter_(reporter), summary_(summary) {}

  void run(std::span<const size_t> pending, const std::stop_token& stop) {
    const std::stop_callback pass_on(stop, [&] { stop_.request_stop(); });
    job_.stop_with(stop_.get_token());
    const int64_t done_before = summary_.saved + summary_.failed;
    std::array<std::exception_ptr, 3> faults;
    {
      const std::jthread reader([&] { faults[0] = run_stage([&] { read(pending); }, read_); });
      const std::jthread writer([&] { faults[1] = run_stage([&] { write(); }, computed_); });
      faults[2] = run_stage([&] { compute(); }, computed_);
      read_.close();
    }
    for (const std::exception_ptr& fault : faults) {
      if (fault) std::rethrow_exception(fault);
    }
    const bool is_complete = summary_.saved + summary_.failed - done_before == std::ssize(pending);
    if (!is_complete && summary_.ending.empty()) summary_.ending = "interrupted";
  }

 private:
  /// What is no sample's fault stops all stages, and comes back.
  std::exception_ptr run_stage(FunctionRef<void()> stage, Handover<Work>& own) {
    std::exception_ptr fault;
    try {
      stage();
    } catch (...) {
      fault = std::current_exception();
      stop_.request_stop();
    }
    own.close();
    return fault;
  }

  void read(std::span<const size_t> pending) {
    // The cores belong to the model.
    const ThreadScope alone(1);
    for (const size_t file : pending) {
      if (stop_.stop_requested()) return;
      Work work{.file = file};
      work.attempt([&] { work.sample = job_.read(samples_[file]); });
      const int64_t weight = work.weight(work.sample.bytes);
      if (!read_.give(std::move(work), weight)) return;
    }
  }

  void compute() {
    while (std::optional<Work> work = read_.take()) {
      if (stop_.stop_requested()) return;
      work->attempt([&] { job_.prepare(work->sample); });
      if (!work->failure && !work->sample.goes_alone()) group_.add(work->sample);
      const bool hands_on = work->sample.goes_alone() || group_.samples().empty() || group_.full();
      held_.push_back(*std::exchange(work, std::nullopt));
      if (hands_on || std::ssize(held_) >= waiting_samples) finish_held();
    }
    if (!stop_.stop_requested()) finish_held();
  }

  /// Empty where the samples fail together, which does not say which of them are bad.
  std::vector<std::optional<NamedTensors>> compute_group() const {
    std::vector<std::optional<NamedTensors>> results(group_.samples().size());
    Work group;
    group.attempt([&] {
      for (const Batch& batch : job_.collate(group_.samples())) {
        std::vector<NamedTensors> computed = job_.compute(batch);
        for (size_t row = 0; row < computed.size(); ++row) results[batch.members[row]] = std::move(computed[row]);
      }
    });
    return results;
  }

  void finish_held() {
    std::vector<std::optional<NamedTensors>> together = compute_group();
    group_.clear();
    auto next = together.begin();
    for (Work& work : held_) {
      int64_t bytes = 0;
      work.attempt([&] {
        std::optional<NamedTensors> outputs =
            work.sample.goes_alone() ? std::nullopt : std::exchange(*next++, std::nullopt);
        if (!outputs) outputs = job_.compute(work.sample);
        if (!work.sample.goes_alone()) group_.observe(work.sample, *outputs);
        bytes = bytes_in(*outputs);
        work.result = job_.finish(work.sample, *outputs);
      });
      const int64_t weight = work.weight(bytes);
      work.sample = {};
      computed_.give(std::move(work), weight);
    }
    held_.clear();
  }

  void write() {
    const ThreadScope alone(1);
    while (std::optional<Work> work = computed_.take()) {
      const SampleFile& file = samples_[work->file];
      work->attempt([&] { results_.save(file, work->result); });
      for (const std::string& warning : work->warnings) {
        reporter_.warn(warning.find(plain_text(file.path)) == std::string::npos ? file.path + ": " + warning : warning);
      }
      if (!settle(*work)) return static_cast<void>(stop_.request_stop());
      reporter_.advance();
    }
  }

  /// Counts the sample. Says whether others can fare any better.
  bool settle(const Work& work) {
    try {
      if (work.failure) std::rethrow_exception(work.failure);
      ++summary_.saved;
    } catch (const std::exception& thrown) {
      const auto* error = dynamic_cast<const Error*>(&thrown);
      if (error != nullptr && error->kind() == ErrorKind::stopped) return false;
      if (error != nullptr && (error->os_code() == ENOSPC || error->os_code() == EDQUOT)) {
        summary_.ending = error->what();
        return false;
      }
      reporter_.fail_with(samples_[work.file].path, thrown);
      ++summary_.failed;
    }
    return true;
  }

  Job& job_;
  ResultFolder& results_;
  std::span<const SampleFile> samples_;
  Reporter& reporter_;
  Summary& summary_;
  std::stop_source stop_;
  Handover<Work> read_{waiting_bytes};
  Handover<Work> computed_{waiting_bytes};
  /// The samples of the group, and among them those that failed or go alone.
  std::vector<Work> held_;
  Group group_;
};

}  // namespace

std::vector<size_t> claim_results(ResultFolder& results, std::span<const SampleFile> samples, bool resume,
                                  Reporter& reporter, Summary& summary) {
  std::vector<size_t> pending;
  for (size_t file = 0; file < samples.size(); ++file) {
    try {
      const ResultFolder::Claim claim = results.claim(samples[file]);
      if (claim == ResultFolder::Claim::exists && resume) {
        ++summary.skipped;
      } else if (claim != ResultFolder::Claim::repeated) {
        pending.push_back(file);
      }
    } catch (const Error& error) {
      reporter.fail_with(samples[file].path, error);
      ++summary.failed;
    }
  }
  return pending;
}

void run_samples(Job& job, ResultFolder& results, std::span<const SampleFile> samples, std::span<const size_t> pending,
                 const std::stop_token& stop, Reporter& reporter, Summary& summary) {
  reporter.begin(std::ssize(pending));
  Pipeline(job, results, samples, reporter, summary).run(pending, stop);
}

}  // namespace serrate::job
