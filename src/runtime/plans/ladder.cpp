#include "runtime/plans/ladder.h"

#include "base/fail.h"
#include "base/fork_delay.h"

namespace serrate::runtime {
namespace {

/// Exporters reuse names, so the second rung goes by the graph alone.
constexpr std::array<passes::Assumptions, 3> rungs = {{
    {.not_empty = true, .names_agree = true, .meetings_agree = true},
    {.not_empty = true, .meetings_agree = true},
    {},
}};

}  // namespace

const Plan* Ladder::rung(size_t index) const {
  if (compiled_[index]) return plans_[index].get();
  const ForkDelay delay;
  const std::lock_guard lock(mutex_);
  if (compiled_[index]) return plans_[index].get();
  // The last rung leaves even the batch axis open, so it is typed as the imported graph was.
  Feeds feeds = feeds_;
  const bool is_last = index + 1 == rung_count;
  for (Feed& feed : feeds) feed.unit_axis = is_last ? std::nullopt : feed.unit_axis;
  try {
    plans_[index] = std::make_unique<Plan>(imported_, feeds, rungs[index], switches_);
  } catch (const Error&) {
    if (is_last) throw;
  }
  compiled_[index] = true;
  return plans_[index].get();
}

const Plan& Ladder::choose(std::span<const Dims> shapes, std::vector<int64_t>& symbols) const {
  for (size_t index = 0; index < rung_count; ++index) {
    const Plan* plan = rung(index);
    if (plan == nullptr) continue;
    symbols.resize(plan->symbol_count());
    if (plan->bind(shapes, symbols)) return *plan;
  }
  fail(ErrorKind::model, "an input has an axis longer than {}", symbolic::longest);
}

const Plan& Ladder::first() const {
  size_t index = 0;
  while (rung(index) == nullptr) ++index;
  return *rung(index);
}

}  // namespace serrate::runtime
