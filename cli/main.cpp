#include <algorithm>
#include <csignal>
#include <cstdio>

#include "base/fail.h"
#include "command_line.h"
#include "console.h"

namespace serrate::cli {
namespace {

constexpr int exit_success = 0;
constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

struct Execute {
  bool operator()(const Notice& notice) const { return std::fputs(notice.text.c_str(), stdout) >= 0; }
  bool operator()(const RunArguments& arguments) const { return run(arguments); }
  bool operator()(const ShowArguments& arguments) const { return show(arguments); }
  bool operator()(const BenchArguments& arguments) const { return bench(arguments); }
  bool operator()(const ConvertArguments& arguments) const { return convert(arguments); }
};

int exit_status(int count, char** words) {
  try {
    const bool succeeded = std::visit(Execute(), parse_command_line({words + std::min(count, 1), words + count}));
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) fail_os("write to", "standard output");
    return succeeded ? exit_success : exit_failure;
  } catch (const UsageError& error) {
    report(fmt::format("{} (see serrate --help)", error.what()));
    return exit_usage;
  } catch (const std::exception& error) {
    report_lines(job::describe(error));
    return exit_failure;
  }
}

}  // namespace
}  // namespace serrate::cli

int main(int count, char** words) {
  // A limit on file sizes then fails one write, as a full disk does, instead of killing the process.
  std::signal(SIGXFSZ, SIG_IGN);
  return serrate::cli::exit_status(count, words);
}
