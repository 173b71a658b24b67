#pragma once

// Where only a run can tell a rank, the importer guesses the integer that decides it, and the graph checks the guess.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/dims.h"
#include "base/function_ref.h"

namespace serrate::onnx {

/// Integers by a key that is the same in each import of a file, in the order in which the graph meets them.
using Decisions = std::vector<std::pair<std::string, int64_t>>;

/// How the part of a key starts that stands for the body of a loop, where all turns share one.
constexpr std::string_view all_turns = "turns";

/// The decisions that give each turn its own guesses, in the innermost loop whose turns share `key`, if there is one.
std::optional<Decisions> with_loop_unrolled(Decisions decisions, const std::string& key);

class Guesses {
 public:
  /// `known` is what a run has shown.
  explicit Guesses(const Decisions& known) : known_(known.begin(), known.end()) {}

  /// The likeliest candidate comes first.
  int64_t guess(const std::string& key, const Dims& candidates);
  /// Whether a run has shown that the turns of the loop at that place need different guesses.
  bool unrolls(const std::string& place);
  /// Calls `attempt` with other guesses for as long as it throws an `Error`. If none will do, it throws the first.
  void try_until_typed(FunctionRef<void()> attempt);

  Decisions made() const;

 private:
  struct Guess {
    std::string key;
    Dims candidates;
    size_t taken = 0;
  };

  void forget_latest();

  std::unordered_map<std::string, int64_t> known_;
  std::vector<Guess> made_;
  /// Where each key is in `made_`.
  std::unordered_map<std::string, size_t> places_;
  /// The failed attempts so far, at any depth.
  int retries_ = 0;
};

}  // namespace serrate::onnx
