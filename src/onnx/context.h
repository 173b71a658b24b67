#pragma once

// What all the nodes of a file share while it is imported.

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <unordered_set>
#include <variant>
#include <vector>

#include "onnx/control/guesses.h"
#include "onnx/translation.h"

namespace serrate::onnx {

class Level;

/// Tensors in order: either `items`, or else `elements` and `shapes`.
struct Sequence {
  /// One tensor that was cut along an axis into pieces of one length, bar the last.
  struct Cut {
    ValueId whole;
    /// An int64 scalar.
    ValueId step;
    int64_t axis;
    bool keeps_axis;
  };

  /// The tensors, where their number is known at load.
  std::optional<ValueIds> items;
  /// All their elements, one tensor after the other.
  ValueId elements = graph::omitted;
  /// A row for each tensor, so that all have one rank.
  ValueId shapes = graph::omitted;
  /// For each axis, the length that all have, or -1.
  Dims lengths;
  /// Where it is known, it gives each piece a better type than `shapes` does.
  std::optional<Cut> cut;
};

/// An empty optional. An optional with a value is simply that value.
struct Nothing {};

/// Is shown each node that has been translated, with its inputs and its results. A node may come more than once.
using Observer = std::function<void(const NodeContext&, const ValueIds&, const ValueIds&)>;

class Context {
 public:
  /// A value of the file that is no tensor, and that the graph therefore never sees.
  using Object = std::variant<Sequence, std::string, Nothing>;

  explicit Context(Guesses& shared_guesses) : guesses(shared_guesses) {}

  ValueId add(Object object) {
    objects_.push_back(std::move(object));
    return graph::omitted - static_cast<ValueId>(objects_.size());
  }
  /// Null for a value of another kind.
  template <class Kind>
  const Kind* find(ValueId id) const {
    return is_object(id) ? std::get_if<Kind>(&objects_[graph::omitted - id - 1]) : nullptr;
  }

  /// Lists each once, though a body may be imported several times.
  void note_repair(std::string text) {
    if (noted_.insert(text).second) repairs.push_back(std::move(text));
  }

  std::vector<std::string> repairs;
  Guesses& guesses;
  Observer observer;
  /// Grows with each guess, and each time a value is read that rests on one.
  int64_t uses_of_guesses = 0;
  /// For each loop around the node that is being translated: the number of the iteration, and the level that has it.
  std::vector<std::pair<const Level*, ValueId>> iterations;

 private:
  std::deque<Object> objects_;
  std::unordered_set<std::string> noted_;
};

}  // namespace serrate::onnx
