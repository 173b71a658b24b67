// A config file of flags as they are typed. A line may also be `name = value`, as in an INI file.

#include <fmt/core.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "commands.h"
#include "config.h"
#include "job/option_table.h"

namespace serrate::cli {
namespace {

/// What stands between the words of a line, brackets of lists included.
constexpr std::string_view separators = " \t\f\v,[]";

struct Word {
  std::string text;
  bool quoted = false;
};

/// Splits a line up to its comment. A name ends at the first = or : too.
std::vector<Word> split(std::string_view line, const std::string& place) {
  std::vector<Word> words;
  bool in_word = false;
  bool is_named = false;
  for (size_t at = 0; at < line.size(); ++at) {
    const char letter = line[at];
    const bool after_flag = in_word && !words.back().quoted && words.back().text.starts_with("--");
    const bool ends_name = (letter == '=' || letter == ':') && ((words.size() == 1 && !is_named) || after_flag);
    if (ends_name || separators.find(letter) != std::string_view::npos) {
      is_named = is_named || ends_name;
      in_word = false;
      continue;
    }
    if (!in_word && (letter == '#' || letter == ';' || line.substr(at) == "\\")) break;
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (letter != '"' && letter != '\'') {
      words.back().text += letter;
      continue;
    }
    const size_t end = line.find(letter, at + 1);
    if (end == std::string_view::npos) throw UsageError(fmt::format("{}: a quote is not closed", place));
    words.back().text += line.substr(at + 1, end - at - 1);
    words.back().quoted = true;
    at = end;
  }
  return words;
}

bool is_flag(const Word& word) { return !word.quoted && (word.text.starts_with("--") || word.text == "-o"); }

bool is_heading(std::string_view line) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  return line.starts_with("[run]") || line.starts_with("[bench]");
}

/// The value of a flag as it is typed may stand on the next line.
bool may_continue(const Setting& setting) {
  if (setting.is_key) return false;
  const job::OptionSpec* spec = job::find_option(std::string_view(setting.option.name).substr(2));
  return spec == nullptr || !spec->value.empty();
}

Setting start_setting(const Word& word, const std::string& place) {
  if (word.text.starts_with('{') || word.text == "-" || word.text == "---") {
    throw UsageError(
        fmt::format("{}: expected a flag, got \"{}\"; the name of a JSON, TOML or YAML file must end in "
                    ".json, .toml or .yaml",
                    place, word.text));
  }
  return {{word.text}, place, !is_flag(word)};
}

}  // namespace

std::vector<Setting> parse_flags(const std::string& text, const std::string& path) {
  std::vector<Setting> settings;
  std::vector<MetaValue::List> values;
  for (size_t start = 0, number = 1; start < text.size() && settings.size() <= most_settings; ++number) {
    const std::string_view line = std::string_view(text).substr(start, text.find('\n', start) - start);
    start += line.size() + 1;
    if (is_heading(line)) continue;
    const std::string place = fmt::format("{}, line {}", path, number);
    bool expects_name = settings.empty() || !values.back().empty() || !may_continue(settings.back()) ||
                        line.find('=') != std::string::npos;
    for (const Word& word : split(line, place)) {
      if (std::exchange(expects_name, false) || is_flag(word)) {
        settings.push_back(start_setting(word, place));
        values.emplace_back();
      } else {
        values.back().emplace_back(word.text);
      }
    }
    // `argmax =` could mean on or off.
    const bool is_bare_key = !settings.empty() && settings.back().is_key && values.back().empty();
    if (is_bare_key && line.substr(0, line.find_first_of("#;")).find_first_of("=:") != std::string_view::npos) {
      throw UsageError(fmt::format("{}: expected a value, got none", place));
    }
  }
  for (size_t index = 0; index < settings.size(); ++index) {
    const bool is_one_word = values[index].size() == 1 && settings[index].option.name != "steps";
    if (!values[index].empty())
      settings[index].option.value = is_one_word ? values[index][0] : MetaValue(values[index]);
  }
  return settings;
}

}  // namespace serrate::cli
