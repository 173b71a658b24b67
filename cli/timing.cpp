#include "timing.h"

#include <chrono>

#include "base/fail.h"
#include "base/warnings.h"
#include "job/group.h"
#include "job/saved_batch.h"
#include "serrate/threads.h"

namespace serrate::cli {

int64_t for_each_group(job::Job& job, const std::vector<std::string>& inputs, Console& console,
                       FunctionRef<NamedTensors(const job::Sample&)> try_alone,
                       FunctionRef<void(const job::Batch&)> measure) {
  job::FoundSamples found = find_samples(inputs, job.options(), console);
  job::Group group;
  bool has_measured = false;
  const auto admit = [&](const job::SampleFile& file) {
    const job::Sample whole = job.read(file);
    for (int64_t index = 0; index < (whole.is_batch ? job::count_samples(whole.inputs) : 1); ++index) {
      job::Sample sample = whole.is_batch ? job::sample_of_batch(whole, index) : whole;
      job.prepare(sample);
      group.observe(sample, try_alone(sample));
      group.add(std::move(sample));
    }
  };
  const auto measure_group = [&] {
    for (const job::Batch& batch : job.collate(group.samples())) measure(batch);
    has_measured = has_measured || !group.samples().empty();
    group.clear();
  };

  Progress progress(std::ssize(found.files));
  for (const job::SampleFile& file : found.files) {
    {
      Warnings warnings;
      try {
        admit(file);
      } catch (const std::exception& error) {
        job::report_failure(console, file.path, error);
        ++found.failures;
      }
      for (const std::string& warning : warnings.messages()) console.warn(warning);
    }
    if (group.full() || (!group.samples().empty() && group.samples().back().goes_alone())) measure_group();
    progress.advance();
  }
  measure_group();
  if (!has_measured) fail(ErrorKind::value, "no sample could be run");
  return found.failures;
}

double seconds_to_map(const Model& model, const job::Batch& batch) {
  const auto start = std::chrono::steady_clock::now();
  model.map(batch.inputs, batch.options);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::string place_text(const job::Options& options) {
  return options.device == "cpu" ? counted(get_threads(), "thread") : options.device;
}

}  // namespace serrate::cli
