#pragma once

// Every value of a graph has a rank. Where only a run can tell it, the importer guesses the integer that decides it,
// and adds a guard, the operator `assume`, which checks the guess.
//
// Take y = Squeeze(x) without axes, where x is [n, 3]. The rank of y depends on whether n is 1.
//   1. The importer guesses that it is not, types y as [n, 3], and records the decision {"/0#0 node ...", 0}: the
//      first guess of node 0 was 0, for "no".
//   2. A call gives n = 1. The guard finds 1, and throws an `ops::GuardFailure` with that key and value.
//   3. The runtime imports the file again with that decision known, which types y as [3], and repeats the call.
// Both graphs stay in the cache. Before step 3, `predict_decisions` works out the later guesses from the call's inputs,
// so a hundred such nodes cost one more graph and not a hundred.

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

/// Guessed integers, in the order of their guards. A key names the same place in every import of a file.
using Decisions = std::vector<std::pair<std::string, int64_t>>;

/// Marks the key of a guess that lies in the body of a loop, and so must hold in all its iterations.
constexpr std::string_view all_iterations = "iterations";

/// Changes the decisions so that the innermost loop around the guess `key` is unrolled. Nothing if there is none.
std::optional<Decisions> with_loop_unrolled(Decisions decisions, const std::string& key);

class Guesses {
 public:
  /// `known` is what a run has shown, and `likely` is tried before any other guess.
  explicit Guesses(const Decisions& known, const Decisions& likely = {})
      : known_(known.begin(), known.end()), likely_(likely.begin(), likely.end()) {}

  /// The likeliest candidate comes first.
  int64_t guess(const std::string& key, const Dims& candidates);
  /// Whether a run has shown that the iterations of the loop at that place need different guesses.
  bool unrolls(const std::string& place);
  /// Calls `attempt` with other guesses for as long as it throws an `Error`. If none will do, it throws the first.
  void try_until_typed(FunctionRef<void()> attempt);

  Decisions made() const;

  /// Notes an integer that needed no guess, because it was a constant.
  void note_certain(std::string key, int64_t value) { certain_.emplace_back(std::move(key), value); }
  const Decisions& certain() const { return certain_; }

 private:
  struct Guess {
    std::string key;
    Dims candidates;
    size_t taken = 0;
  };

  void forget_latest();

  std::unordered_map<std::string, int64_t> known_;
  std::unordered_map<std::string, int64_t> likely_;
  Decisions certain_;
  std::vector<Guess> made_;
  /// Where each key is in `made_`.
  std::unordered_map<std::string, size_t> places_;
  /// The failed attempts so far, at any depth.
  int retries_ = 0;
};

}  // namespace serrate::onnx
