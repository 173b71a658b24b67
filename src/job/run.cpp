#include "job/run.h"

#include <cstdio>
#include <map>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/parallel.h"
#include "base/plain_text.h"
#include "io/atomic_file.h"
#include "job/option_list.h"
#include "job/result_folder.h"
#include "job/result_names.h"
#include "job/stages.h"
#include "runtime/program.h"

namespace serrate {
namespace job {
namespace {

/// The system would silently use the part before a null character.
std::string checked_path(std::string path, std::string_view expected) {
  if (path.empty()) throw UsageError(fmt::format("expected the name of {}, got an empty one", expected));
  if (path.find('\0') != std::string::npos) throw UsageError("a path cannot hold a null character");
  return path;
}

Job load_job(const Options& options, Reporter& reporter) {
  const ThreadScope threads(options.threads);
  return {options, reporter};
}

std::vector<std::string> model_files(const Job& job) {
  std::vector<std::string> files = {job.options().model};
  const std::filesystem::path folder = std::filesystem::path(files[0]).parent_path();
  for (const auto& [name, part] : runtime::Program::of(job.model()).source().parts()) {
    if (!name.empty()) files.push_back(folder / name);
  }
  return files;
}

/// Of all that decides a result, apart from its sample.
Fingerprint fingerprint_of(const Job& job) {
  std::string text = "serrate " SERRATE_VERSION "\n" + job.options().recipe;
  for (const auto& [name, part] : runtime::Program::of(job.model()).source().parts()) text += part.fingerprint.hex();
  return Fingerprint::of_text(text);
}

/// Lists the failures on their way to the caller's reporter.
class FailureList : public Reporter {
 public:
  explicit FailureList(Reporter& next) : next_(next) {}

  void warn(std::string_view message) override { next_.warn(message); }
  void fail(const std::string& path, std::string_view message) override {
    failed.emplace(path, message);
    next_.fail(path, message);
  }
  void begin(int64_t samples) override { next_.begin(samples); }
  void advance() override { next_.advance(); }
  void count_tiles(int64_t done, int64_t total) override { next_.count_tiles(done, total); }

  std::map<std::string, std::string> failed;

 private:
  Reporter& next_;
};

}  // namespace

Run::Run(const std::string& model, std::string folder, std::span<const JobOption> options, Reporter& reporter)
    : folder_(checked_path(std::move(folder), "a folder")),
      model_state_(state_of(checked_path(model, "a model"))),
      job_(load_job(make_options(model, options), reporter)),
      fingerprint_(fingerprint_of(job_)),
      ledger_(std::make_unique<Ledger>(folder_)) {
  if (state_of(model) != model_state_) fail(ErrorKind::value, "\"{}\" changed while it was being read", model);
}

std::vector<SampleFile> Run::plan(const std::vector<std::string>& inputs, Reporter& reporter,
                                  const std::stop_token& stop) const {
  if (inputs.empty()) throw UsageError("expected at least one file or folder of samples, got none");
  for (const std::string& input : inputs) {
    if (!input.empty()) checked_path(input, "a sample");
  }
  std::vector<SampleFile> samples = find_samples(inputs, job_.options(), reporter, identify(folder_), stop).files;
  create_folder(folder_);
  const ResultNames names(job_);
  ResultClaims claims(samples, model_files(job_));
  std::vector<bool> has_place(samples.size());
  std::set<std::filesystem::path> folders;
  for (size_t index = 0; index < samples.size(); ++index) {
    std::vector<std::string> paths = names.files_for(samples[index]);
    for (std::string& path : paths) path = std::filesystem::path(folder_) / path;
    folders.insert(std::filesystem::path(paths[0]).parent_path());
    try {
      has_place[index] = claims.claim(samples[index], paths);
    } catch (const Error& error) {
      report_failure(reporter, samples[index].path, error);
    }
  }
  for (const std::filesystem::path& folder : folders) io::remove_abandoned_files(folder);
  // `erase_if` tests each element before it moves it, so its address still tells its index.
  std::erase_if(samples, [&](const SampleFile& sample) { return !has_place[&sample - samples.data()]; });
  return samples;
}

Summary Run::execute(std::span<const SampleFile> samples, const std::stop_token& stop, Reporter& reporter) const {
  const ThreadScope threads(job_.options().threads);
  // A copy shares the model, and has its own stop token and its own list of what it has warned of.
  Job job = job_;
  ResultFolder results(folder_, job, fingerprint_, *ledger_, stop);
  reporter.begin(std::ssize(samples));
  return run_stages(job, results, samples, stop, reporter);
}

}  // namespace job

void Reporter::warn(std::string_view message) {
  std::fprintf(stderr, "serrate: warning: %s\n", plain_text(message).c_str());
}

Summary run(const std::filesystem::path& model, const std::vector<std::string>& inputs,
            const std::filesystem::path& folder, const std::vector<JobOption>& options, const JobControl& control) {
  Reporter usual;
  job::FailureList reporter(control.reporter != nullptr ? *control.reporter : usual);
  const job::Run whole(model, folder, options, reporter);
  std::vector<job::SampleFile> samples;
  try {
    samples = whole.plan(inputs, reporter, control.stop);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::stopped) throw;
    return {.ending = error.what()};
  }
  Summary summary = whole.execute(samples, control.stop, reporter);
  summary.failed = std::move(reporter.failed);
  return summary;
}

}  // namespace serrate
