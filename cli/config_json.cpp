#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <tuple>

#include "base/plain_text.h"
#include "commands.h"
#include "config.h"

namespace serrate::cli {
namespace {

using Json = nlohmann::json;
using Event = Json::parse_event_t;

/// Takes the settings as the parser meets them, so that a step may come twice and nothing nests deeply.
struct Collector {
  const std::string& path;
  std::vector<Setting> settings;

  void take(int depth, Event event, const Json& parsed) {
    if ((event == Event::object_start && depth > 0) || (event == Event::array_start && depth > 1)) {
      throw UsageError(fmt::format("{}: expected a plain value or a list of them, got deeper JSON", place()));
    }
    if (event == Event::key) {
      const auto& name = parsed.get_ref<const std::string&>();
      add_setting(settings, name, fmt::format("{}, key \"{}\"", path, plain_text(name)));
    }
    if (event != Event::value) return;
    const std::string word = parsed.is_string() ? parsed.get<std::string>() : parsed.dump();
    if (parsed.is_null() || word.find('\0') != std::string::npos) {
      throw UsageError(fmt::format("{}: expected a value, got null", place()));
    }
    settings.back().add(word);
  }

  const std::string& place() const { return settings.back().place; }
};

}  // namespace

std::vector<Setting> parse_json_config(const std::string& text, const std::string& path) {
  Collector collector{path, {}};
  const auto take = [&](int depth, Event event, const Json& parsed) {
    collector.take(depth, event, parsed);
    return true;
  };
  try {
    std::ignore = Json::parse(text, take, true, true);
  } catch (const Json::exception& error) {
    throw UsageError(fmt::format("{}: its JSON is broken: {}", path, error.what()));
  }
  return std::move(collector.settings);
}

}  // namespace serrate::cli
