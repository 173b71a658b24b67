#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "serrate/meta.h"

namespace serrate::job {

/// An option's value as a list of words, whichever way it was given: "1,1,2" and [1, 1, 2] are the same three words.
/// Each method throws a `UsageError` that names the option.
class OptionValue {
 public:
  /// `true` has no words.
  OptionValue(std::string_view option, const MetaValue& value);

  std::string_view option() const { return option_; }
  const std::vector<std::string>& words() const { return words_; }
  /// The words with commas between them, as they are typed.
  std::string text() const;
  /// The same, with one spelling for each number: "1.0, 2" gives "1,2".
  std::string canonical_text() const;

  double number() const;
  std::vector<double> numbers() const;
  int whole_number() const;
  std::vector<int64_t> whole_numbers() const;
  uint64_t seed() const;

 private:
  std::string_view option_;
  std::vector<std::string> words_;
};

/// Each label, or several as "1+2", and its name. A word is "1=liver", or else only the name of the label that is its
/// place in the list.
std::vector<std::pair<std::string, std::string>> label_names_in(const OptionValue& value);

}  // namespace serrate::job
