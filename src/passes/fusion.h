#pragma once

// The fusions that every device wants. A plan applies `fuse`, and then lets its back end lower the graph. The back end
// chooses layouts and kernels, and calls `fuse_layers` once it has done so.

#include <set>
#include <span>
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

/// Turns each product with a constant matrix of float32 or of bytes into a `linear` or an `integer_linear` node. No
/// rule moves the weights of such a node or reads their elements, so a back end may take them off the host.
void find_linear_layers(Graph& graph);

/// Applies those of the rules that are not `off`, in order, to a graph whose shape chains are folded.
void apply_rules(std::span<const Rule> rules, Graph& graph, const RuleNames& off, Applied& applied);

/// Finds the operators that exporters spell out: norms, GELU, rotary embeddings, attention and `index_put`.
void fuse(Graph& graph, const RuleNames& off, Applied& applied);
/// Cancels transposes, and takes what follows each `ops::Layer` into its epilogue.
void fuse_layers(Graph& graph, const RuleNames& off, Applied& applied);

// The rules, in the order in which they apply.
std::vector<Rule> scatter_rules();
std::vector<Rule> activation_rules();
std::vector<Rule> norm_rules();
Rule expansion_rule();
Rule window_mask_rule();
Rule rotary_rule();
Rule softmax_view_rule();
Rule attention_rule();
std::vector<Rule> group_norm_rules();
Rule window_frames_rule();
Rule affine_rule();
std::vector<Rule> view_rules();
Rule attention_layout_rule();
std::vector<Rule> linear_rules();
std::vector<Rule> epilogue_rules();

/// Attention whose scores and weights are quantised and dequantised on the way, for a back end whose kernel rounds
/// them.
Rule rounded_attention_rule();

/// Whether the packing rule says that each element of the result comes from the same one of every input.
bool is_elementwise(const ops::Operator& op, const ops::Inference& in, const graph::Type& out);

/// Whether `row`, apart from leading axes of length 1, has exactly the last `axes` lengths of `whole`.
bool spans_last_axes(const graph::Type& row, const graph::Type& whole, size_t axes);

/// The elements of a float32 constant, each repeated so that there are `count`. Their number must divide it.
std::vector<float> repeated(const graph::Value& constant, int64_t count);
/// The same for a node's optional input, with `fallback` for an omitted one. Nothing unless it is a float32 constant.
std::optional<std::vector<float>> per_channel(const Graph& graph, const graph::Node& node, size_t input,
                                              int64_t channels, float fallback);

}  // namespace serrate::passes
