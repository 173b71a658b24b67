#include "serrate/run.h"

#include <fmt/core.h>

#include <stop_token>

#include "commands.h"
#include "console.h"
#include "interrupt.h"

namespace serrate::cli {
namespace {

std::string summary_text(const Summary& summary, const std::string& folder) {
  std::string text = fmt::format("saved {} in {}", counted(summary.saved, "result"), folder);
  if (summary.skipped > 0) text += fmt::format(", {} skipped", summary.skipped);
  if (!summary.failed.empty()) text += fmt::format(", {} failed", summary.failed.size());
  if (!summary.ending.empty()) text += fmt::format("; {}; --resume continues from here", summary.ending);
  return text;
}

/// Until work starts nothing has been written, so Ctrl-C may end the process at once, even while a model loads.
class StoppableConsole : public Console {
 public:
  void begin(int64_t samples) override {
    stop_on_signals(stop);
    Console::begin(samples);
  }

  std::stop_source stop;
};

Summary run_job(const RunArguments& arguments) {
  StoppableConsole console;
  return serrate::run(arguments.model, arguments.inputs, arguments.folder, arguments.options,
                      {.reporter = &console, .stop = console.stop.get_token()});
}

}  // namespace

bool run(const RunArguments& arguments) {
  const Summary summary = run_job(arguments);
  report(summary_text(summary, arguments.folder));
  return summary.failed.empty() && summary.ending.empty();
}

}  // namespace serrate::cli
