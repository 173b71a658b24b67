#include "runtime/plans/plan_set.h"

#include "base/fail.h"
#include "base/fork_delay.h"

namespace serrate::runtime {
namespace {

/// Exporters sometimes give one name to lengths that differ. So the second tier ignores names, and assumes only that
/// lengths which meet in a node are equal.
constexpr std::array<passes::Assumptions, 3> tier_assumptions = {{
    {.not_empty = true, .names_agree = true, .meetings_agree = true},
    {.not_empty = true, .meetings_agree = true},
    {},
}};

}  // namespace

std::unique_ptr<Plan> PlanSet::compile(size_t index) const {
  if (index + 1 == tier_count) {
    // Even the batch axis stays open here, so the graph is typed as it was on import.
    Feeds feeds = feeds_;
    for (Feed& feed : feeds) feed.unit_axis.reset();
    return std::make_unique<Plan>(imported_, feeds, tier_assumptions[index], context_);
  }
  try {
    return std::make_unique<Plan>(imported_, feeds_, tier_assumptions[index], context_);
  } catch (const passes::WrongAssumptions& wrong) {
    context_.fallbacks.note(fmt::format("a more general plan runs, as the usual shapes do not fit {}", wrong.what()));
  } catch (const Error& error) {
    // If the last tier fails too, the model is at fault, and the user gets that error.
    if (!plans_.back()) plans_.back() = compile(tier_count - 1);
    context_.fallbacks.report(fmt::format("a more general plan runs, as compiling failed at {}", error.what()));
  }
  return nullptr;
}

const Plan* PlanSet::tier(size_t index) const {
  if (compiled_[index]) return plans_[index].get();
  const ForkDelay delay;
  const std::lock_guard lock(mutex_);
  if (!compiled_[index] && !plans_[index]) plans_[index] = compile(index);
  compiled_[index] = true;
  return plans_[index].get();
}

const Plan& PlanSet::choose(std::span<const Dims> shapes, std::vector<int64_t>& symbols) const {
  for (size_t index = 0; index < tier_count; ++index) {
    const Plan* plan = tier(index);
    if (plan == nullptr) continue;
    symbols.resize(plan->symbol_count());
    if (plan->bind(shapes, symbols)) return *plan;
  }
  fail(ErrorKind::model, "an input has an axis longer than {}", symbolic::longest);
}

const Plan& PlanSet::first() const {
  size_t index = 0;
  while (tier(index) == nullptr) ++index;
  return *tier(index);
}

}  // namespace serrate::runtime
