#include "job/option_value.h"

#include <fmt/core.h>

#include <charconv>
#include <optional>
#include <set>

#include "job/options.h"

namespace serrate::job {
namespace {

template <class Number>
std::optional<Number> number_in_word(std::string_view word) {
  while (word.starts_with(' ')) word.remove_prefix(1);
  while (word.ends_with(' ')) word.remove_suffix(1);
  if (word.starts_with('+')) word.remove_prefix(1);
  Number number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  return error == std::errc() && end == word.data() + word.size() ? std::optional(number) : std::nullopt;
}

template <class Number>
Number expect_number(std::string_view option, const std::string& word) {
  if (const std::optional<Number> number = number_in_word<Number>(word)) return *number;
  throw UsageError(
      fmt::format("--{}: expected a {}number, got \"{}\"", option, std::is_integral_v<Number> ? "whole " : "", word));
}

std::string word_for_item(std::string_view option, const MetaValue& item) {
  switch (item.kind()) {
    case MetaValue::Kind::text: return item.text();
    case MetaValue::Kind::integer: return std::to_string(item.integer());
    case MetaValue::Kind::real: return fmt::format("{}", item.real());
    default: break;
  }
  throw UsageError(fmt::format("--{}: expected a number, a word or a list of them, got {}", option, item.str()),
                   ErrorKind::type);
}

}  // namespace

OptionValue::OptionValue(std::string_view option, const MetaValue& value) : option_(option) {
  if (value.kind() == MetaValue::Kind::boolean) return;
  if (value.kind() == MetaValue::Kind::list || value.kind() == MetaValue::Kind::tuple) {
    for (const MetaValue& item : value.items()) words_.push_back(word_for_item(option, item));
    return;
  }
  for (const char letter : word_for_item(option, value)) {
    if (words_.empty()) words_.emplace_back();
    if (letter == ',') {
      words_.emplace_back();
    } else {
      words_.back() += letter;
    }
  }
}

std::string OptionValue::text() const {
  std::string text;
  for (const std::string& word : words_) text += (&word == words_.data() ? "" : ",") + word;
  return text;
}

std::string OptionValue::canonical_text() const {
  OptionValue canonical = *this;
  for (std::string& word : canonical.words_) {
    // A double would round a large seed.
    if (const uint64_t whole = number_in_word<uint64_t>(word).value_or(0); whole > uint64_t{1} << 53) {
      word = std::to_string(whole);
    } else if (const std::optional<double> number = number_in_word<double>(word)) {
      word = fmt::format("{}", *number);
    }
  }
  return canonical.text();
}

double OptionValue::number() const { return expect_number<double>(option_, text()); }

std::vector<double> OptionValue::numbers() const {
  std::vector<double> found;
  found.reserve(words_.size());
  for (const std::string& word : words_) found.push_back(expect_number<double>(option_, word));
  return found;
}

int OptionValue::whole_number() const { return expect_number<int>(option_, text()); }

std::vector<int64_t> OptionValue::whole_numbers() const {
  std::vector<int64_t> numbers;
  numbers.reserve(words_.size());
  for (const std::string& word : words_) numbers.push_back(expect_number<int64_t>(option_, word));
  return numbers;
}

uint64_t OptionValue::seed() const {
  if (const std::optional<uint64_t> number = number_in_word<uint64_t>(text())) return *number;
  throw UsageError(fmt::format("--{}: expected one whole number from 0 to 2**64 - 1, got \"{}\"", option_, text()));
}

std::vector<std::pair<std::string, std::string>> label_names_in(const OptionValue& value) {
  std::vector<std::pair<std::string, std::string>> names;
  std::set<std::string> labels;
  for (const std::string& word : value.words()) {
    const size_t end = word.find_first_not_of("0123456789+");
    const bool has_label = end > 0 && end != std::string::npos && word[end] == '=';
    names.emplace_back(has_label ? word.substr(0, end) : std::to_string(names.size()),
                       word.substr(has_label ? end + 1 : 0));
    if (!labels.insert(names.back().first).second) {
      throw UsageError(
          fmt::format("--{}: expected one name for the label {}, got two", value.option(), names.back().first));
    }
  }
  return names;
}

}  // namespace serrate::job
