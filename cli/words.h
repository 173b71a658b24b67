#pragma once

// What CLI11 cannot do with a command line: keep the order of the steps, and read flags from a file.

#include <string>
#include <vector>

#include "job/option_table.h"

namespace serrate::cli {

enum class JobCommand { run, bench };

bool takes_option(JobCommand command, const job::OptionSpec& spec);

/// Takes the job's options and --config out of the words, the first of which is the subcommand. A file's steps stand
/// where the file is named, and a typed flag overrides any other of its flags. What a file says of -o or --repeat is
/// left among the words, in front of what was typed.
std::vector<JobOption> take_options(std::vector<std::string>& words, JobCommand command);

}  // namespace serrate::cli
