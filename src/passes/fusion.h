#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "passes/pattern.h"

namespace serrate::passes {

/// Rules by name.
using RuleNames = std::set<std::string, std::less<>>;
/// The rules that applied, each with how often.
using Applied = std::vector<std::pair<std::string, int>>;

/// The name that switches off every rule, and packing too.
constexpr std::string_view all_rules = "all";

inline bool is_off(const RuleNames& off, std::string_view name) {
  return off.contains(name) || off.contains(all_rules);
}

/// Turns each float32 product with constant weights into a `linear` node that holds them packed. It comes before the
/// graph is typed for particular inputs, so that all its versions share one copy. The nodes multiply in `precision`.
void pack_weights(Graph& graph, const RuleNames& off, DType precision);

/// Does the same for convolutions, which stay as they are but for the attribute `filters`.
void pack_filters(Graph& graph, const RuleNames& off);

/// Applies all fusion rules but those that are `off`, to a graph whose shape chains are folded.
Applied fuse(Graph& graph, const RuleNames& off);

// The rules, in the order in which they apply.
std::vector<Rule> scatter_rules();
std::vector<Rule> activation_rules();
std::vector<Rule> norm_rules();
Rule expansion_rule();
Rule window_mask_rule();
Rule attention_rule();
std::vector<Rule> layer_rules();
Rule layout_rule();
std::vector<Rule> finishing_rules();
std::vector<Rule> view_rules();
Rule attention_layout_rule();
std::vector<Rule> linear_rules();

/// Whether `row`, apart from leading axes of length 1, has exactly the last `axes` lengths of `whole`.
bool spans_last_axes(const graph::Type& row, const graph::Type& whole, size_t axes);

}  // namespace serrate::passes
