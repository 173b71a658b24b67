#include "job/run.h"

#include <fmt/core.h>

#include "commands.h"
#include "console.h"
#include "interrupt.h"

namespace serrate::cli {
namespace {

std::string summary_text(const job::Summary& summary, const std::string& folder) {
  std::string text = fmt::format("saved {} in {}", counted(summary.saved, "result"), folder);
  if (summary.skipped > 0) text += fmt::format(", {} skipped", summary.skipped);
  if (summary.failed > 0) text += fmt::format(", {} failed", summary.failed);
  if (!summary.ending.empty()) text += fmt::format("; {}; --resume continues from here", summary.ending);
  return text;
}

job::Summary run_job(const RunArguments& arguments) {
  Console console;
  job::Job job(arguments.job, console);
  const job::FoundSamples found =
      find_samples(arguments.inputs, arguments.job, console, job::identify(arguments.folder));
  job::ResultFolder results(arguments.folder, found.files, job);
  job::Summary summary{.failed = found.failures};
  const std::vector<size_t> pending = claim_results(results, found.files, arguments.resume, console, summary);
  run_samples(job, results, found.files, pending, stop_on_signals(), console, summary);
  return summary;
}

}  // namespace

bool run(const RunArguments& arguments) {
  const job::Summary summary = run_job(arguments);
  report(summary_text(summary, arguments.folder));
  return summary.failed == 0 && summary.ending.empty();
}

}  // namespace serrate::cli
