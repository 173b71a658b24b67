#include "passes/specialize.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "graph/builder.h"
#include "serrate/error.h"

namespace serrate::passes {
namespace {

using graph::Expr;
using symbolic::Atom;

/// One equality can uncover another, but chains of them are short.
constexpr int most_rounds = 6;
/// No input is assumed to be longer than this just to make room for a kernel.
constexpr int64_t widest_kernel = 1 << 16;

constexpr symbolic::Range any_length{0, symbolic::longest};

const Atom* input_symbol(const Expr& length) {
  const Atom* atom = length.atom();
  return atom != nullptr && atom->kind == Atom::Kind::symbol && atom->slot >= 0 ? atom : nullptr;
}

/// The input types, as they are narrowed step by step.
class Inputs {
 public:
  Inputs(std::vector<graph::Type> types, const Assumptions& assumptions,
         const std::vector<std::optional<int>>& unit_axes)
      : types_(std::move(types)) {
    std::map<std::string, Expr> by_name;
    for (size_t index = 0; index < types_.size(); ++index) {
      if (!unit_axes.empty() && unit_axes[index]) types_[index].shape[*unit_axes[index]] = 1;
      for (Expr& length : types_[index].shape) {
        const Atom* symbol = input_symbol(length);
        if (symbol == nullptr) continue;
        const Expr narrowed =
            Expr::symbol(symbol->name, symbol->slot, assumptions.not_empty ? usual_lengths : any_length);
        length = assumptions.names_agree ? by_name.emplace(symbol->name, narrowed).first->second : narrowed;
        symbols_.emplace(input_symbol(length)->slot, length);
      }
    }
  }

  std::vector<graph::Type> types() const {
    // A symbol merges into an earlier one, which is therefore resolved first.
    std::map<int, Expr> resolved = symbols_;
    for (const auto& [slot, kept] : merged_into_) resolved.emplace(slot, resolved.at(kept));
    std::vector<graph::Type> types = types_;
    for (graph::Type& type : types) {
      for (Expr& length : type.shape) {
        if (const Atom* symbol = input_symbol(length)) length = resolved.at(symbol->slot);
      }
    }
    return types;
  }

  /// Narrows the types so that two lengths are equal, where that is simple. Returns whether anything changed.
  bool equate(const Expr& a, const Expr& b) {
    const Atom* first = input_symbol(a);
    const Atom* second = input_symbol(b);
    if (first != nullptr && second != nullptr) return merge(*first, *second);
    if (first == nullptr && second == nullptr) return false;
    return first != nullptr ? limit(*first, b) : limit(*second, a);
  }

  /// For a length that grows with one symbol, raises the least value of that symbol until the length is at least 1.
  /// For (n - 3)//2 + 1 it assumes n >= 3.
  bool fill(const Expr& length) {
    const Atom* symbol = nullptr;
    const auto is_another = [&](const Atom& found) {
      if (symbol == nullptr) symbol = &found;
      return found.slot < 0 || found.slot != symbol->slot;
    };
    if (bounds(length).low >= 1 || length.has_symbol(is_another) || symbol == nullptr) return false;
    std::vector<int64_t> slots(symbol->slot + 1);
    symbolic::Range range{symbol->range.low, std::min(symbol->range.high, widest_kernel)};
    while (range.low < range.high) {
      slots.back() = std::midpoint(range.low, range.high);
      range = length.evaluate(slots) >= 1 ? symbolic::Range{range.low, slots.back()}
                                          : symbolic::Range{slots.back() + 1, range.high};
    }
    return range.low < widest_kernel && narrow(symbol->slot, symbol->slot, {.low = range.low});
  }

 private:
  /// What the symbol of that slot is now, or null if it has been replaced.
  const Atom* current(int slot) const {
    const auto found = symbols_.find(slot);
    return found == symbols_.end() ? nullptr : input_symbol(found->second);
  }

  bool narrow(int slot, int other_slot, symbolic::Range range) {
    const Atom* kept = current(slot);
    const Atom* other = current(other_slot);
    if (kept == nullptr || other == nullptr) return false;
    range = {std::max({range.low, kept->range.low, other->range.low}),
             std::min({range.high, kept->range.high, other->range.high})};
    if (range.low > range.high || (slot == other_slot && range == kept->range)) return false;
    symbols_.at(slot) = Expr::symbol(kept->name, slot, range);
    if (other_slot != slot) {
      symbols_.erase(other_slot);
      merged_into_.emplace(other_slot, slot);
    }
    return true;
  }

  bool merge(const Atom& a, const Atom& b) { return narrow(std::min(a.slot, b.slot), std::max(a.slot, b.slot), {}); }

  /// `length` is a number, or another symbol cut off at one, as when a table of positions is sliced.
  bool limit(const Atom& symbol, const Expr& length) {
    if (const std::optional<int64_t> number = length.known())
      return narrow(symbol.slot, symbol.slot, {*number, *number});
    const Atom* least = length.atom();
    if (least == nullptr || least->kind != Atom::Kind::min || !least->right.is_constant()) return false;
    const Atom* other = input_symbol(least->left);
    return other != nullptr && narrow(std::min(symbol.slot, other->slot), std::max(symbol.slot, other->slot),
                                      {.high = least->right.constant()});
  }

  /// The input types before any narrowing.
  std::vector<graph::Type> types_;
  /// By slot: what each symbol is now, or else the slot that has taken its place.
  std::map<int, Expr> symbols_;
  std::map<int, int> merged_into_;
};

/// Assumes that every convolution and pooling has room for its kernel. Returns whether anything changed.
bool make_room_for_kernels(const graph::Graph& graph, Inputs& inputs) {
  bool changed = false;
  for (const graph::Node& node : graph.nodes) {
    if (!node.op->slides_kernel()) continue;
    for (const Expr& length : graph[node.outputs[0]].shape) changed = inputs.fill(length) || changed;
  }
  return changed;
}

}  // namespace

graph::Graph specialize(const graph::Graph& imported, const Assumptions& assumptions,
                        const std::vector<std::optional<int>>& unit_axes) {
  Inputs inputs(imported.input_types(), assumptions, unit_axes);
  graph::Graph graph;
  for (int round = 0; round < most_rounds; ++round) {
    graph::Rewriter rewriter(imported, inputs.types(), graph::ShapeChains::fold);
    try {
      graph = rewriter.run();
    } catch (const Error& error) {
      if (round > 0) break;  // The last narrowing went too far, so the graph from before it stands.
      if (!assumptions.not_empty && !assumptions.names_agree) throw;
      throw WrongAssumptions(error.what());
    }
    bool changed = assumptions.not_empty && make_room_for_kernels(graph, inputs);
    for (const auto& [a, b] : rewriter.findings().meetings) {
      changed = (assumptions.meetings_agree && inputs.equate(a, b)) || changed;
    }
    if (!changed) break;
  }
  return graph;
}

}  // namespace serrate::passes
