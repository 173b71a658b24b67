#pragma once

#include <string>
#include <variant>
#include <vector>

#include "commands.h"

namespace serrate::cli {

/// The help or the version, which is all that there is to print.
struct Notice {
  std::string text;
};

using Request = std::variant<Notice, RunArguments, ShowArguments, BenchArguments, ConvertArguments>;

/// What the words after the program's name ask for, with any --config read and the options checked. Throws a
/// `UsageError`.
Request parse_command_line(std::vector<std::string> words);

}  // namespace serrate::cli
