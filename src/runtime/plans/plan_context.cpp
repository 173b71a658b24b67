#include "runtime/plans/plan_context.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <stdexcept>

#include "base/fork_delay.h"
#include "base/types.h"
#include "passes/half_floats.h"
#include "runtime/devices.h"

namespace serrate::runtime {
namespace {

/// A line may quote shapes, so a long-lived model could otherwise collect them without end.
constexpr size_t most_fallback_lines = 32;

}  // namespace

Switches Switches::from_environment() {
  const auto variable = [](const char* name) { return std::string(std::getenv(name) ? std::getenv(name) : ""); };
  Switches switches{.checks_types = variable("SERRATE_CHECK_TYPES") == "1"};
  std::istringstream names(variable("SERRATE_DISABLE"));
  for (std::string name; std::getline(names, name, ',');) switches.off.insert(name);
  if (const int64_t bytes = std::strtoll(variable("SERRATE_WINDOW_BYTES").c_str(), nullptr, 10); bytes > 0)
    switches.window_bytes = bytes;
  return switches;
}

PlanContext::PlanContext(const ModelOptions& options) : backend(make_backend(options.device, options.precision)) {}

void PlanContext::adapt_to(const graph::Graph& imported, const ModelOptions& options) {
  const std::set<DType> types = passes::product_types(imported);
  if (passes::is_off(switches.off, "half_floats") || std::ranges::none_of(types, is_half)) return;
  if (!backend->has_own_memory()) {
    widens_half_floats = true;
  } else if (options.precision != "float32") {
    // What needs the range of bfloat16 must not come to be computed in float16.
    widens_half_floats = options.precision == "bfloat16" || !types.contains(DType::bfloat16);
  } else if (types.size() == 1) {
    // A GPU multiplies the widened network in the file's own type. It has one precision for all products, so a file
    // that mixes types runs as it is written.
    try {
      backend = make_backend(options.device, name(*types.begin()));
      widens_half_floats = true;
    } catch (const Error& refusal) {
      fallbacks.note(fmt::format("the model's 16-bit layers are not fused: {}", refusal.what()));
    }
  }
}

void FallbackLog::note(std::string what) const {
  const ForkDelay delay;
  const std::lock_guard lock(mutex_);
  if (lines_.size() < most_fallback_lines) lines_.insert(std::move(what));
}

void FallbackLog::report(std::string what) const {
  if (throws_) throw std::logic_error(what);
  note(std::move(what));
}

std::string FallbackLog::text() const {
  const ForkDelay delay;
  const std::lock_guard lock(mutex_);
  std::string text;
  for (const std::string& line : lines_) text += "Fallback: " + line + "\n";
  return text;
}

}  // namespace serrate::runtime
