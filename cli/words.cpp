#include "words.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <set>
#include <span>
#include <utility>

#include "commands.h"
#include "config.h"
#include "job/option_list.h"
#include "job/option_value.h"
#include "job/steps.h"

namespace serrate::cli {
namespace {

class OptionReader {
 public:
  explicit OptionReader(JobCommand command) : command_(command) {}

  /// Reads the flag that the words start with, and returns how many words it took: 0 if it is not a job's.
  size_t read_typed(std::span<const std::string> words) {
    const size_t equals = words[0].find('=');
    const std::string flag = words[0].substr(0, equals);
    const job::OptionSpec* spec = flag.starts_with("--") ? find(flag.substr(2)) : nullptr;
    if (spec == nullptr && flag != "--config") return 0;
    const bool is_a_step = spec != nullptr && spec->is_step() && !spec->value.empty();
    std::optional<std::string> value;
    size_t taken = 1;
    if (equals != std::string::npos) {
      value = words[0].substr(equals + 1);
    } else if (spec == nullptr || spec->needs_value()) {
      if (words.size() == 1 || words[1].starts_with("--")) {
        throw UsageError(fmt::format("{}: expected a value, got none", flag));
      }
      value = words[taken++];
    } else if (is_a_step && words.size() > 1 && job::looks_like_step_value(words[1])) {
      value = words[taken++];
    }
    if (is_a_step && words.size() > taken && job::looks_like_step_value(words[taken])) {
      // Taken for a missing file, it would let the job run with half of the value.
      throw UsageError(fmt::format("{}: expected commas without spaces in its value, got \"{} {}\"", flag,
                                   value.value_or(""), words[taken]));
    }
    if (spec == nullptr) {
      read_file(value.value_or(""));
    } else {
      JobOption option = with_switch_read({std::string(spec->name), value ? MetaValue(*value) : MetaValue(true)});
      (spec->has(job::OptionSpec::step_before) ? steps_ : typed_).push_back(std::move(option));
    }
    return taken;
  }

  const std::vector<std::string>& own_words() const { return own_words_; }

  std::vector<JobOption> options() const {
    std::set<std::string> typed_names;
    for (const JobOption& option : typed_) typed_names.insert(option.name);
    std::vector<JobOption> all = steps_;
    for (const Setting& setting : from_files_) {
      if (!typed_names.contains(setting.option.name)) {
        all.push_back(setting.is_listed ? job::as_listed(setting.option) : setting.option);
      }
    }
    all.insert(all.end(), typed_.begin(), typed_.end());
    return all;
  }

 private:
  const job::OptionSpec* find(const std::string& name) const {
    const job::OptionSpec* spec = job::find_option(name);
    return spec != nullptr && takes_option(command_, *spec) ? spec : nullptr;
  }

  void read_file(const std::string& path) {
    for (const Setting& setting : read_config(path)) {
      try {
        add_from_file(setting);
      } catch (const UsageError& error) {
        throw UsageError(fmt::format("{}: {}", setting.place, error.what()));
      }
    }
  }

  void add_from_file(const Setting& setting) {
    const JobOption& option = setting.option;
    const std::string flag = "--" + option.name;
    if (flag == (command_ == JobCommand::run ? "--output-dir" : "--repeat")) return add_own(flag, option);
    if (command_ == JobCommand::bench && flag == "--compare") return add_own_switch(flag, option);
    if (find(option.name) == nullptr) throw UsageError(fmt::format("{} is no flag that a file can hold", flag));
    job::check_option(option);
    find(option.name)->has(job::OptionSpec::step_before) ? steps_.push_back(option) : from_files_.push_back(setting);
  }

  void add_own(const std::string& flag, const JobOption& option) {
    const job::OptionValue value(option.name, option.value);
    if (value.words().empty()) throw UsageError(fmt::format("{}: expected a value, got none", flag));
    if (value.words().size() > 1 && option.value.kind() == MetaValue::Kind::list) {
      throw UsageError(
          fmt::format("{}: expected one value, got {} words; put it in quotes", flag, value.words().size()));
    }
    own_words_.push_back(flag + "=" + value.text());
  }

  void add_own_switch(const std::string& flag, const JobOption& option) {
    if (option.value.kind() != MetaValue::Kind::boolean) return add_own(flag, option);
    own_words_.push_back(flag + (option.value.boolean() ? "=true" : "=false"));
  }

  JobCommand command_;
  std::vector<JobOption> steps_;
  std::vector<Setting> from_files_;
  std::vector<JobOption> typed_;
  std::vector<std::string> own_words_;
};

}  // namespace

bool takes_option(JobCommand command, const job::OptionSpec& spec) {
  return command == JobCommand::run || !spec.has(job::OptionSpec::run_only);
}

std::vector<JobOption> take_options(std::vector<std::string>& words, JobCommand command) {
  OptionReader reader(command);
  std::vector<std::string> rest;
  std::span<const std::string> unread = words;
  while (!unread.empty() && unread[0] != "--") {
    const size_t taken = reader.read_typed(unread);
    if (taken == 0) rest.push_back(unread[0]);
    unread = unread.subspan(std::max<size_t>(taken, 1));
  }
  rest.insert(rest.end(), unread.begin(), unread.end());
  rest.insert(rest.begin() + 1, reader.own_words().begin(), reader.own_words().end());
  words = std::move(rest);
  return reader.options();
}

}  // namespace serrate::cli
