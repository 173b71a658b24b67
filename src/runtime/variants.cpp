#include "runtime/variants.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/fork_delay.h"
#include "ops/check.h"

namespace serrate::runtime {
namespace {

/// Each holds its own packed weights.
constexpr size_t most_variants = 32;

}  // namespace

Variants::Variants(onnx::File file, ModelOptions options, const Program& first)
    : file_(std::move(file)), options_(std::move(options)), first_(Pointer(), &first), latest_(first_) {}

Variants::Pointer Variants::latest() const {
  const ForkDelay delay;
  const std::lock_guard lock(mutex_);
  return latest_;
}

Variants::Pointer Variants::find(FunctionRef<void(const Program&)> attempt) const {
  std::set<onnx::Decisions> tried;
  for (Pointer program = latest();;) {
    try {
      attempt(*program);
      const ForkDelay delay;
      const std::lock_guard lock(mutex_);
      return latest_ = program;
    } catch (const ops::Divergence& divergence) {
      // What was assumed before has held. What comes after is guessed again.
      onnx::Decisions known = program->assumed();
      const auto is_wrong = [&](const auto& decision) { return decision.first == divergence.key; };
      known.erase(std::find_if(known.begin(), known.end(), is_wrong), known.end());
      known.emplace_back(divergence.key, divergence.value);
      if (!tried.insert(known).second) {
        // Neither value holds, so the turns of a loop disagree.
        const std::optional<onnx::Decisions> unrolled = onnx::with_loop_unrolled(known, divergence.key);
        if (!unrolled || !tried.insert(*unrolled).second) {
          fail(ErrorKind::model, "{}: its rank changes from one turn to another, which this loop does not support",
               divergence.key.substr(divergence.key.find(' ') + 1));
        }
        known = *unrolled;
      }
      program = program_for(known);
    }
  }
}

Variants::Pointer Variants::program_for(const onnx::Decisions& known) const {
  const auto fits = [&](const Pointer& program) {
    const onnx::Decisions& assumed = program->assumed();
    return known.size() <= assumed.size() && std::equal(known.begin(), known.end(), assumed.begin());
  };
  if (fits(first_)) return first_;
  const ForkDelay delay;
  const std::lock_guard lock(mutex_);
  if (const auto found = programs_.find(known); found != programs_.end()) return found->second;
  if (programs_.size() == most_variants) programs_.clear();
  return programs_[known] = std::make_shared<Program>(file_, known, options_);
}

}  // namespace serrate::runtime
