// JSON, TOML and YAML, each read by its library into a `MetaValue`.

#include <fmt/core.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>
#include <tuple>
#include <utility>

#define TOML_HEADER_ONLY 0
#define TOML_SHARED_LIB 1
#include <toml++/toml.h>

#include "commands.h"
#include "config.h"

namespace serrate::cli {
namespace {

/// As deep as a file needs: the whole, [run], the list of steps, a step, and its numbers.
constexpr size_t deepest_nesting = 5;
constexpr size_t most_config_values = 20 * most_settings;
/// toml++ recurses once for each dot in a key, without a limit.
constexpr int64_t most_toml_dots = 5000;

/// Builds a document from a parser's events, and ends the parse as soon as the document is too deep or too large.
class DocumentBuilder {
 public:
  void open() {
    if (open_.size() == deepest_nesting)
      throw UsageError("expected plain values and lists of them, got deeper nesting");
    open_.emplace_back();
  }

  /// The keys and the values of a mapping alternate.
  void add(MetaValue value) {
    count(value);
    if (open_.empty()) {
      document_ = std::move(value);
    } else {
      open_.back().push_back(std::move(value));
    }
  }

  MetaValue close(bool is_mapping) {
    const MetaValue::List items = std::move(open_.back());
    open_.pop_back();
    MetaValue::Dict pairs;
    for (size_t key = 0; is_mapping && key + 1 < items.size(); key += 2) pairs.emplace_back(items[key], items[key + 1]);
    MetaValue closed = is_mapping ? MetaValue(pairs) : MetaValue(items);
    add(closed);
    return closed;
  }

  const MetaValue& document() const { return document_; }

 private:
  /// Counts all that the value holds each time that it is added, so that YAML's aliases cannot multiply it unseen.
  void count(const MetaValue& value) {
    values_ += 1 + (value.kind() == MetaValue::Kind::text ? value.text().size() / 256 : 0);
    if (values_ > deepest_nesting * most_config_values) {
      throw UsageError(fmt::format("expected at most {} flags in a file, got far more values", most_settings));
    }
    if (value.kind() == MetaValue::Kind::text && value.text().find('\0') != std::string::npos) {
      throw UsageError("expected text without a null character");
    }
    if (value.kind() == MetaValue::Kind::list) {
      for (const MetaValue& item : value.items()) count(item);
    } else if (value.kind() == MetaValue::Kind::dict) {
      for (const auto& [key, item] : value.dict()) count(MetaValue::List{key, item});
    }
  }

  std::vector<MetaValue::List> open_;
  MetaValue document_;
  size_t values_ = 0;
};

/// A number is kept as its text, which is how YAML and the command line give it too.
MetaValue json_scalar(const nlohmann::json& value) {
  if (value.is_null()) return {};
  if (value.is_boolean()) return value.get<bool>();
  return value.is_string() ? value.get<std::string>() : value.dump();
}

void add_toml(const toml::node& node, DocumentBuilder& builder) {
  if (const toml::table* table = node.as_table()) {
    builder.open();
    for (const auto& [key, value] : *table) {
      builder.add(key.str());
      add_toml(value, builder);
    }
    builder.close(true);
  } else if (const toml::array* array = node.as_array()) {
    builder.open();
    for (const toml::node& item : *array) add_toml(item, builder);
    builder.close(false);
  } else if (const auto* text = node.as_string()) {
    builder.add(text->get());
  } else if (const auto* integer = node.as_integer()) {
    builder.add(integer->get());
  } else if (const auto* real = node.as_floating_point()) {
    builder.add(real->get());
  } else if (const auto* truth = node.as_boolean()) {
    builder.add(truth->get());
  } else {
    throw UsageError(fmt::format("line {}: expected a date or a time to be in quotes", node.source().begin.line));
  }
}

/// Every scalar stays text, so `orient: NO` or `channels: [01, 02]` mean what they say.
class YamlEvents : public YAML::EventHandler {
 public:
  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& /*mark*/, YAML::anchor_t /*anchor*/) override { builder.add({}); }
  void OnAlias(const YAML::Mark& /*mark*/, YAML::anchor_t anchor) override { builder.add(anchored_[anchor]); }
  void OnScalar(const YAML::Mark& /*mark*/, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& value) override {
    builder.add(anchored_[anchor] = value);
  }
  void OnSequenceStart(const YAML::Mark& /*mark*/, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(anchor);
  }
  void OnMapStart(const YAML::Mark& /*mark*/, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(anchor);
  }
  void OnSequenceEnd() override { close(false); }
  void OnMapEnd() override { close(true); }

  DocumentBuilder builder;

 private:
  void open(YAML::anchor_t anchor) {
    builder.open();
    open_anchors_.push_back(anchor);
  }

  void close(bool is_mapping) {
    anchored_[open_anchors_.back()] = builder.close(is_mapping);
    open_anchors_.pop_back();
  }

  std::vector<YAML::anchor_t> open_anchors_;
  std::map<YAML::anchor_t, MetaValue> anchored_;
};

}  // namespace

MetaValue parse_json(const std::string& text) try {
  using Event = nlohmann::json::parse_event_t;
  DocumentBuilder builder;
  const auto take = [&](int /*depth*/, Event event, const nlohmann::json& parsed) {
    if (event == Event::object_start || event == Event::array_start) builder.open();
    if (event == Event::object_end || event == Event::array_end) builder.close(event == Event::object_end);
    if (event == Event::key || event == Event::value) builder.add(json_scalar(parsed));
    return true;
  };
  std::ignore = nlohmann::json::parse(text, take, true, true);
  return builder.document();
} catch (const nlohmann::json::exception& error) {
  throw UsageError(fmt::format("its JSON is broken: {}", error.what()));
}

MetaValue parse_toml(const std::string& text) try {
  if (std::count(text.begin(), text.end(), '.') > most_toml_dots) {
    throw UsageError(fmt::format("expected at most {} dots in a TOML file, got more", most_toml_dots));
  }
  DocumentBuilder builder;
  add_toml(toml::parse(text), builder);
  return builder.document();
} catch (const toml::parse_error& error) {
  throw UsageError(fmt::format("its TOML is broken in line {}: {}", error.source().begin.line, error.description()));
}

MetaValue parse_yaml(const std::string& text) try {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  YamlEvents first;
  parser.HandleNextDocument(first);
  YamlEvents second;
  if (parser.HandleNextDocument(second) && (second.builder.document().kind() != MetaValue::Kind::none || parser)) {
    throw UsageError("expected one YAML document, got more after its end");
  }
  return first.builder.document();
} catch (const YAML::Exception& error) {
  throw UsageError(fmt::format("its YAML is broken in line {}: {}", error.mark.line + 1, error.msg));
}

}  // namespace serrate::cli
