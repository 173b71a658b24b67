#include "words.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "commands.h"
#include "config.h"
#include "job/steps.h"

namespace serrate::cli {
namespace {

constexpr std::string_view config_flag = "--config";

const job::StepFlag* step_named(std::string_view flag) {
  return flag.starts_with("--") ? job::find_step_flag(flag.substr(2)) : nullptr;
}

/// Whether a value switches its flag on or off, if it does either.
std::optional<bool> truth_of(std::string value) {
  std::transform(value.begin(), value.end(), value.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (value.empty() || value == "true" || value == "yes" || value == "on") return true;
  if (value == "false" || value == "no" || value == "off") return false;
  return std::nullopt;
}

struct Sorter {
  const std::function<FlagKind(const std::string&)>& kind_of;
  std::vector<job::StepOption> steps;
  /// The other flags. A bare one has no value.
  std::vector<Setting> from_files;

  void add_step(const job::StepFlag& step, const Setting& setting) {
    const std::optional<bool> truth = step.needs_value() ? std::nullopt : truth_of(setting.value);
    if (!truth.value_or(true)) return;
    steps.push_back({std::string(step.name), truth ? "" : setting.value});
    job::make_step(steps.back());
  }

  void add(const Setting& setting) {
    if (const job::StepFlag* step = step_named(setting.flag)) return add_step(*step, setting);
    const FlagKind kind = setting.flag == config_flag ? FlagKind::unknown : kind_of(setting.flag);
    if (kind == FlagKind::unknown) throw UsageError(fmt::format("{} is no flag that a file can hold", setting.flag));
    if (kind == FlagKind::with_value) {
      if (setting.value.empty()) throw UsageError(fmt::format("{}: expected a value, got none", setting.flag));
      if (setting.words > 1 && (setting.flag == "-o" || setting.flag == "--output-dir")) {
        throw UsageError(
            fmt::format("{}: expected one folder, got {} words; put it in quotes", setting.flag, setting.words));
      }
      return from_files.push_back(setting);
    }
    const std::optional<bool> truth =
        setting.value == "0" || setting.value == "1" ? setting.value == "1" : truth_of(setting.value);
    if (!truth)
      throw UsageError(fmt::format("{}: expected no value, true or false, got \"{}\"", setting.flag, setting.value));
    if (*truth) from_files.push_back({setting.flag, "", setting.place});
  }

  void add_file(const std::string& path) {
    const std::vector<Setting> settings = read_config(path);
    // Running without the steps that were meant would give plausible results that are wrong.
    if (settings.empty()) throw UsageError(fmt::format("--config: expected flags in \"{}\", got none", path));
    for (const Setting& setting : settings) {
      try {
        add(setting);
      } catch (const UsageError& error) {
        throw UsageError(fmt::format("{}: {}", setting.place, error.what()));
      }
    }
  }

  /// The files' flags as words, but for those that are typed too.
  std::vector<std::string> words_beside(const std::vector<std::string>& typed) const {
    std::set<std::string> typed_flags;
    for (const std::string& word : typed) {
      if (word.starts_with('-')) typed_flags.insert(word.substr(0, word.find('=')));
    }
    std::vector<std::string> words;
    for (const Setting& setting : from_files) {
      if (typed_flags.contains(setting.flag)) continue;
      words.push_back(setting.flag);
      if (!setting.value.empty()) words.push_back(setting.value);
    }
    return words;
  }
};

}  // namespace

std::vector<job::StepOption> take_steps(std::vector<std::string>& words,
                                        const std::function<FlagKind(const std::string&)>& kind_of) {
  Sorter sorter{kind_of};
  std::vector<std::string> rest;
  auto word = words.begin();
  for (; word != words.end() && *word != "--"; ++word) {
    const size_t equals = word->find('=');
    const std::string flag = word->substr(0, equals);
    const job::StepFlag* step = step_named(flag);
    if (step == nullptr && flag != config_flag) {
      rest.push_back(*word);
      continue;
    }
    std::string value;
    const bool has_next = word + 1 != words.end() && !word[1].starts_with("--");
    if (equals != std::string::npos) {
      value = word->substr(equals + 1);
    } else if (step == nullptr || step->needs_value()) {
      if (!has_next) throw UsageError(fmt::format("{}: expected a value, got none", flag));
      value = *++word;
    } else if (has_next && job::looks_like_step_value(word[1])) {
      value = *++word;
    }
    if (step == nullptr) {
      sorter.add_file(value);
    } else if (word + 1 != words.end() && job::looks_like_step_value(word[1])) {
      // Taken for a missing file, it would let the job run with half of the value.
      throw UsageError(
          fmt::format("{}: expected commas without spaces in its value, got \"{} {}\"", flag, value, word[1]));
    } else {
      sorter.steps.push_back({std::string(step->name), value});
    }
  }
  const std::vector<std::string> from_files = sorter.words_beside(rest);
  rest.insert(rest.end(), word, words.end());
  rest.insert(rest.begin(), from_files.begin(), from_files.end());
  words = std::move(rest);
  return std::move(sorter.steps);
}

}  // namespace serrate::cli
