#include "runtime/serving/padded_axes.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/fail.h"
#include "base/fork_delay.h"
#include "base/plain_text.h"
#include "base/types.h"
#include "passes/specialize.h"

namespace serrate::runtime {
namespace {

using graph::Expr;

bool is_cache_input(std::string_view name) {
  return name != "cache_position" && (name.find("past") != name.npos || name.find("cache") != name.npos);
}

/// The inputs of transformers whose first axes are (batch, tokens), whatever the file calls those.
bool is_token_input(std::string_view name, size_t rank) {
  return rank == 2 ? name == "input_ids" || name == "token_type_ids" || name == "position_ids"
                   : rank == 3 && name == "inputs_embeds";
}

class RoleFinder {
 public:
  explicit RoleFinder(const graph::Graph& imported)
      : imported_(imported), typed_(passes::specialize(imported, {.not_empty = true, .meetings_agree = true})) {
    for (size_t input = 0; input < typed_.inputs.size(); ++input) {
      for (const Expr& length : imported_[imported_.inputs[input].value].shape) {
        if (length.atom() != nullptr) by_slot_.resize(std::max<size_t>(by_slot_.size(), length.atom()->slot + 1));
      }
    }
    const size_t mask = find_mask();
    // Some files give every open length the same name.
    trusts_names_ = name_of(mask, 0) != name_of(mask, 1);
    assign(mask, 0, AxisRole::batch);
    spread_names();
    find_caches();
    for (size_t input = 0; input < typed_.inputs.size(); ++input) {
      if (!is_token_input(typed_.inputs[input].name, shape_of(input).size())) continue;
      assign(input, 0, AxisRole::batch);
      assign(input, 1, has_cache_ ? AxisRole::new_tokens : AxisRole::all_tokens);
    }
    assign(mask, 1, AxisRole::all_tokens);
    spread_names();
    if (role_of(shape_of(mask)[1]) != AxisRole::all_tokens) {
      fail(ErrorKind::model, "the model ties the length of \"{}\" to that of another axis", mask_name);
    }
    has_batch_axis_ = !shape_of(mask)[0].is_constant();
  }

  PaddedAxes result(const std::vector<onnx::Port>& declared) const {
    PaddedAxes found;
    for (const graph::Port& input : typed_.inputs) {
      AxisRoles& roles = found.inputs[input.name];
      for (const Expr& length : typed_[input.value].shape) roles.push_back(role_of(length).value_or(AxisRole::other));
    }
    for (const graph::Port& output : typed_.outputs) {
      const auto port = std::ranges::find(declared, output.name, &onnx::Port::name);
      const std::string obstacle = find_output_roles(
          typed_[output.value], port != declared.end() ? *port : onnx::Port(), found.outputs[output.name]);
      if (!obstacle.empty()) found.obstacles[output.name] = obstacle;
    }
    found.counts_positions = (!found.inputs.contains("position_ids") && makes_positions()) ||
                             may_hold_positions(typed_.inputs) || may_hold_positions(typed_.outputs);
    return found;
  }

 private:
  const graph::Lengths& shape_of(size_t input) const { return typed_[typed_.inputs[input].value].shape; }
  std::string name_of(size_t input, size_t axis) const {
    return imported_[imported_.inputs[input].value].shape[axis].text();
  }

  size_t find_mask() const {
    const auto found = std::ranges::find(typed_.inputs, mask_name, &graph::Port::name);
    if (found == typed_.inputs.end()) fail(ErrorKind::model, "the model has no input \"{}\"", mask_name);
    const graph::Lengths& shape = typed_[found->value].shape;
    if (shape.size() != 2 || shape[1].is_constant() || shape[0].known().value_or(1) != 1) {
      fail(ErrorKind::model, "expected \"{}\" to be [batch, tokens] of any lengths, and the model takes {}", mask_name,
           ops::lengths_text(shape));
    }
    return found - typed_.inputs.begin();
  }

  /// The first role of a length stands.
  void assign(size_t input, size_t axis, AxisRole role) {
    const symbolic::Atom* symbol = shape_of(input)[axis].atom();
    if (symbol == nullptr || role == AxisRole::other || by_slot_[symbol->slot] != AxisRole::other) return;
    by_slot_[symbol->slot] = role;
    if (trusts_names_) by_name_.emplace(name_of(input, axis), role);
  }

  void spread_names() {
    for (size_t input = 0; input < typed_.inputs.size(); ++input) {
      for (size_t axis = 0; axis < shape_of(input).size(); ++axis) {
        const auto found = by_name_.find(name_of(input, axis));
        if (found == by_name_.end()) continue;
        // Beside these the mask is the encoder's, even if the file has one name for both lengths.
        const bool is_decoders = typed_.inputs[input].name.starts_with("decoder_");
        if (found->second == AxisRole::batch || !is_decoders) assign(input, axis, found->second);
      }
    }
  }

  /// The tokens of a cache are its one open axis beside the batch axis.
  void find_caches() {
    for (size_t input = 0; input < typed_.inputs.size(); ++input) {
      if (!is_cache_input(typed_.inputs[input].name)) continue;
      std::vector<size_t> open;
      for (size_t axis = 0; axis < shape_of(input).size(); ++axis) {
        const Expr& length = shape_of(input)[axis];
        if (!length.is_constant() && role_of(length) != AxisRole::batch) open.push_back(axis);
      }
      if (open.size() != 1) continue;
      assign(input, open[0], AxisRole::past_tokens);
      has_cache_ = true;
    }
  }

  /// Nothing for a length that follows those with a role, and equals none of them. It is compared by its values, since
  /// all tokens may be written as `past + new` or as `min(n, 512)`.
  std::optional<AxisRole> role_of(const Expr& length) const {
    if (!follows(length, AxisRole::batch)) return AxisRole::other;
    if (!length.is_closed()) return std::nullopt;
    // Two calls, each with a length for each role in its order.
    constexpr std::array<std::array<int64_t, 5>, 2> calls = {{{13, 2, 8, 5, 3}, {13, 9, 18, 11, 7}}};
    std::optional<AxisRole> role;
    for (const std::array<int64_t, 5>& call : calls) {
      std::vector<int64_t> slots;
      for (const AxisRole own : by_slot_) slots.push_back(call[static_cast<size_t>(own)]);
      const auto place = std::find(call.begin() + 1, call.end(), length.evaluate(slots)) - call.begin();
      if (place == std::ssize(call) || (role && role != static_cast<AxisRole>(place))) return std::nullopt;
      role = static_cast<AxisRole>(place);
    }
    return role;
  }

  /// Whether the length depends on one whose role is `least` or a later one.
  bool follows(const Expr& length, AxisRole least) const {
    return length.has_symbol(
        [&](const symbolic::Atom& symbol) { return symbol.slot >= 0 && by_slot_[symbol.slot] >= least; });
  }

  bool has_tokens(graph::ValueId id) const {
    const auto is_tokens = [&](const Expr& length) { return follows(length, AxisRole::all_tokens); };
    return id != graph::omitted && std::ranges::any_of(typed_[id].shape, is_tokens);
  }

  /// For a length that only a run tells, the file's word is taken, and each run checks it.
  std::optional<AxisRole> declared_role(const onnx::Declaration::Length& length) const {
    const auto* name = std::get_if<std::string>(&length);
    if (name == nullptr) return AxisRole::other;
    const auto found = by_name_.find(shown(*name));
    return found != by_name_.end() ? std::optional(found->second) : std::nullopt;
  }

  /// Returns why the output cannot be put together, or nothing.
  std::string find_output_roles(const graph::Type& type, const onnx::Port& declared, AxisRoles& roles) const {
    roles.clear();
    const bool is_declared = declared.shape && declared.shape->size() == type.rank();
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      const Expr& length = type.shape[axis];
      std::optional<AxisRole> role;
      if (length.is_closed()) {
        role = role_of(length);
      } else if (is_declared) {
        role = declared_role((*declared.shape)[axis]);
      }
      if (!role)
        return fmt::format("axis {} of its shape {} has no place for each token", axis, ops::lengths_text(type.shape));
      roles.push_back(*role);
    }
    if (std::ranges::count(roles, AxisRole::batch) == (has_batch_axis_ ? 1 : 0)) return "";
    return fmt::format("its shape {} has not one place for each row of the batch", ops::lengths_text(type.shape));
  }

  /// Whether a value differs from token to token without coming from the tokens, as a range of positions does.
  bool makes_positions() const {
    const auto is_tokens = [&](graph::ValueId id) { return has_tokens(id); };
    return std::ranges::any_of(typed_.nodes, [&](const graph::Node& node) {
      return !node.op->repeats_input() && std::ranges::any_of(node.outputs, is_tokens) &&
             std::ranges::none_of(node.inputs, is_tokens);
    });
  }

  /// Integers that are not one for each token may point at tokens.
  bool may_hold_positions(const std::vector<graph::Port>& ports) const {
    return std::ranges::any_of(ports, [&](const graph::Port& port) {
      const DType dtype = typed_[port.value].dtype;
      return (dtype == DType::int64 || dtype == DType::int32) && !has_tokens(port.value);
    });
  }

  const graph::Graph& imported_;
  graph::Graph typed_;
  std::vector<AxisRole> by_slot_;
  std::map<std::string, AxisRole> by_name_;
  bool trusts_names_ = true;
  bool has_cache_ = false;
  bool has_batch_axis_ = true;
};

}  // namespace

PaddedAxes find_padded_axes(const graph::Graph& imported, const std::vector<onnx::Port>& declared_outputs) try {
  const ForkDelay delay;
  return RoleFinder(imported).result(declared_outputs);
} catch (const passes::WrongAssumptions& wrong) {
  fail(ErrorKind::model, "the model's axes cannot be followed: {}", wrong.what());
}

}  // namespace serrate::runtime
