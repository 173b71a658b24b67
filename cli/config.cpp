#include "config.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "commands.h"

namespace serrate::cli {
namespace {

constexpr int64_t largest_file = 1 << 20;
constexpr size_t most_settings = 1000;

constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
constexpr std::string_view no_break_space = "\xc2\xa0";
/// What stands between the words of a line, brackets of lists included.
constexpr std::string_view separators = " \t\f\v,[]";

struct Word {
  std::string text;
  bool quoted = false;
};

/// With plain spaces and newlines, however an editor spelt them.
std::string normalized(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> spellings = {
      {{byte_order_mark, ""}, {no_break_space, " "}, {"\r\n", "\n"}, {"\r", "\n"}}};
  std::string result;
  while (!text.empty()) {
    const auto* odd = std::find_if(spellings.begin(), spellings.end(),
                                   [&](const auto& pair) { return text.starts_with(pair.first); });
    result += odd == spellings.end() ? text.substr(0, 1) : odd->second;
    text.remove_prefix(odd == spellings.end() ? 1 : odd->first.size());
  }
  return result;
}

std::string read_text(const std::string& path) try {
  const MappedFile file = map_file(path);
  if (file.size > largest_file) {
    fail(ErrorKind::value, "expected at most {} bytes, but \"{}\" has {}", largest_file, path, file.size);
  }
  const std::string_view text(reinterpret_cast<const char*>(file.data.get()), file.size);
  if (text.find('\0') != std::string::npos) {
    fail(ErrorKind::value, "expected text in UTF-8, but \"{}\" is UTF-16 or no text", path);
  }
  return normalized(text);
} catch (const Error& error) {
  throw UsageError(fmt::format("--config: {}", error.what()));
}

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
  return line.starts_with("[run]") || line.starts_with("[bench]") || line.starts_with("---");
}

}  // namespace

void add_setting(std::vector<Setting>& settings, std::string name, std::string place) {
  if (settings.size() == most_settings) {
    throw UsageError(fmt::format("{}: expected at most {} flags in a file, got more", place, most_settings));
  }
  for (char& letter : name)
    letter = letter == '_' ? '-' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  settings.push_back({name.starts_with('-') ? name : "--" + name, "", std::move(place)});
}

std::vector<Setting> read_config(const std::string& path) {
  const std::string text = read_text(path);
  if (const size_t first = text.find_first_not_of(" \t\n"); first != std::string::npos && text[first] == '{') {
    return parse_json_config(text, path);
  }
  std::vector<Setting> settings;
  // After a flag as it is typed, or inside a list, the next line may hold values.
  bool is_typed = false;
  bool in_list = false;
  for (size_t start = 0, number = 1; start < text.size(); ++number) {
    const std::string_view line = std::string_view(text).substr(start, text.find('\n', start) - start);
    start += line.size() + 1;
    if (is_heading(line)) continue;
    const std::string place = fmt::format("{}, line {}", path, number);
    bool expects_name = !in_list && !(is_typed && settings.back().value.empty() && line.find('=') == std::string::npos);
    for (Word& word : split(line, place)) {
      if (is_flag(word) || expects_name) {
        is_typed = is_flag(word);
        add_setting(settings, word.text, place);
      } else {
        settings.back().add(word.text);
      }
      expects_name = false;
    }
    const std::string_view code = line.substr(0, line.find('#'));
    if (const size_t last = code.find_last_of("[]"); last != std::string_view::npos && !settings.empty()) {
      in_list = code[last] == '[';
    }
  }
  return settings;
}

}  // namespace serrate::cli
