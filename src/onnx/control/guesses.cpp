#include "onnx/control/guesses.h"

#include <algorithm>
#include <exception>

#include "graph/budget.h"
#include "serrate/error.h"

namespace serrate::onnx {
namespace {

/// A wrong guess fails within a few nodes, so this many are used up only by a model that is wrong anyway.
constexpr int most_retries = 128;

std::string loop_key(const std::string& place) { return place + "/" + std::string(all_iterations); }

}  // namespace

std::optional<Decisions> with_loop_unrolled(Decisions decisions, const std::string& key) {
  const size_t end = key.rfind(loop_key(""), key.find('#'));
  if (end == std::string::npos) return std::nullopt;
  const std::string loop = loop_key(key.substr(0, end));
  const auto is_inside = [&](const auto& decision) { return decision.first.starts_with(loop); };
  decisions.erase(std::find_if(decisions.begin(), decisions.end(), is_inside), decisions.end());
  decisions.emplace_back(loop, 1);
  return decisions;
}

bool Guesses::unrolls(const std::string& place) {
  const auto known = known_.find(loop_key(place));
  return known != known_.end() && known->second == 1 && guess(known->first, {1}) != 0;
}

int64_t Guesses::guess(const std::string& key, const Dims& candidates) {
  const auto [place, is_new] = places_.emplace(key, made_.size());
  if (is_new && known_.contains(key)) {
    made_.push_back({key, {known_.at(key)}});
  } else if (is_new) {
    Dims ordered = likely_.contains(key) ? Dims{likely_.at(key)} : Dims();
    for (const int64_t candidate : candidates) {
      if (ordered.empty() || candidate != ordered[0]) ordered.push_back(candidate);
    }
    made_.push_back({key, ordered});
  }
  const Guess& made = made_[place->second];
  return made.candidates[made.taken];
}

void Guesses::forget_latest() {
  places_.erase(made_.back().key);
  made_.pop_back();
}

void Guesses::try_until_typed(FunctionRef<void()> attempt) {
  const size_t earlier = made_.size();
  std::exception_ptr first;
  do {
    try {
      return attempt();
    } catch (const Error&) {
      if (!first) first = std::current_exception();
    }
    // The latest guess is the likeliest to blame.
    while (made_.size() > earlier && ++made_.back().taken == made_.back().candidates.size()) forget_latest();
  } while (made_.size() > earlier && ++retries_ <= most_retries && graph::has_steps_to_spare());
  while (made_.size() > earlier) forget_latest();
  std::rethrow_exception(first);
}

Decisions Guesses::made() const {
  Decisions decisions;
  for (const Guess& made : made_) decisions.emplace_back(made.key, made.candidates[made.taken]);
  return decisions;
}

}  // namespace serrate::onnx
