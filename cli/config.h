#pragma once

// The file behind --config.

#include <string>
#include <vector>

namespace serrate::cli {

struct Setting {
  /// With its dashes: "--orient", "-o".
  std::string flag;
  /// Several are joined by commas.
  std::string value;
  /// For messages: the file and the line.
  std::string place;
  size_t words = 0;

  void add(const std::string& word) { value += (words++ == 0 ? "" : ",") + word; }
};

/// Starts a setting for a name such as "no_restore" or "--no-restore". Throws a `UsageError` once there are too many.
void add_setting(std::vector<Setting>& settings, std::string name, std::string place);

/// The flags in the order written, as they are typed, as `name = value` lines or as a JSON object. Throws a
/// `UsageError`.
std::vector<Setting> read_config(const std::string& path);

/// For text that starts with a brace.
std::vector<Setting> parse_json_config(const std::string& text, const std::string& path);

}  // namespace serrate::cli
