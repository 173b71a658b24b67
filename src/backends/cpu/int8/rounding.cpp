// Chooses the layers that multiply in int8, and rounds their weights.
//
// Once both sides are rotated, the error of a product grows with the length of the row times that of the column.
// Multiplying a channel of the data by some factor, and dividing its weights by it, leaves the product as it is. The
// error is least with the factor √(strength of the weights / spread of the data), and a norm's scale tells the spread.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "backends/cpu/int8/int8.h"
#include "backends/cpu/int8/surroundings.h"
#include "backends/cpu/lowering.h"
#include "kernels/products/int8_linear.h"

namespace serrate::backends::cpu {
namespace {

using Channels = std::vector<double>;

/// With fewer rows or columns, quantising the data costs more than the product saves.
constexpr int64_t least_side = 32;
/// A layer's error is usually 1% of its result. It stays in float32 if it could be this many times that.
constexpr double most_error_growth = 4;

double mean_of(const Channels& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

/// How much the error grows if the data are large just where the weights are weak, so that all channels matter alike.
/// No channel is taken to be more than `widest` times as large as those with weights of the mean strength.
double error_growth(const Channels& strengths, double widest) {
  const double usual = mean_of(strengths);
  double squares = 0;
  for (const double strength : strengths) {
    if (strength > 0) squares += std::pow(std::min(usual / strength, widest), 2) * strength / usual;
  }
  return std::sqrt(squares / static_cast<double>(strengths.size()));
}

/// Its elements, or `fallback` for each if it is missing or has one that is not finite, or nearly so.
std::vector<float> usable_values(const std::optional<ops::Constant>& row, int64_t count, float fallback) {
  const std::span<const float> values(row ? row->block().as<float>() : nullptr, row ? count : 0);
  const bool is_usable = row && std::ranges::all_of(values, [](float value) { return std::abs(value) < 1e10F; });
  return is_usable ? std::vector(values.begin(), values.end()) : std::vector(count, fallback);
}

kernels::RowQuantizer make_quantizer(const Channels& strengths, const NormConstants& norm) {
  const int64_t depth = std::ssize(strengths);
  const std::vector<float> scales = usable_values(norm.scale, depth, 1);
  Channels spreads(depth);
  std::ranges::transform(scales, spreads.begin(), [](float scale) { return std::abs(scale); });
  // The floors keep a dead channel from deciding the size of all factors.
  const double least_spread = 1e-4 * mean_of(spreads) + 1e-30;
  const double least_strength = 1e-8 * mean_of(strengths) + 1e-30;
  Channels emphases(depth);
  for (int64_t k = 0; k < depth; ++k) {
    emphases[k] = std::sqrt(std::max(strengths[k], least_strength) / std::max(spreads[k], least_spread));
  }
  return {usable_values(norm.shift, depth, 0), emphases};
}

void mark_layer(graph::Node& node, ops::Attribute precision) {
  ops::Attributes attributes = node.op->attributes();
  attributes.set("precision", std::move(precision));
  node.op = ops::make("linear", std::move(attributes));
}

class Rounding {
 public:
  Rounding(graph::Graph& graph, WeightCache& cache)
      : graph_(graph), cache_(cache), learned_(find_learned_values(graph)), magnifiers_(find_magnifiers(graph)) {}

  void run() {
    std::map<graph::ValueId, std::vector<graph::Node*>> readers;
    for (graph::Node& node : graph_.nodes) {
      if (node.op->name() == "linear" && graph_[node.inputs[1]].data != nullptr)
        readers[node.inputs[0]].push_back(&node);
    }
    for (const auto& [x, layers] : readers) round_readers(x, layers);
    prepare_weights(graph_, cache_);
    for (auto& [node, reason] : kept_) {
      mark_layer(*node, std::make_shared<const KeptInFloat>(node->label, std::move(reason)));
    }
  }

 private:
  ops::Constant weights_of(const graph::Node& node) const { return graph_[node.inputs[1]].constant(); }

  /// Gives the strengths of its rows, or notes why the layer stays in float32.
  std::optional<Channels> admit(graph::Node& node, bool follows_norm) {
    const auto keep = [&](std::string reason) {
      kept_.emplace_back(&node, std::move(reason));
      return std::nullopt;
    };
    const ops::Constant weights = weights_of(node);
    const int64_t depth = weights.shape[0];
    const int64_t columns = weights.shape[1];
    if (std::min(depth, columns) < least_side) return keep(fmt::format("{}x{} is too small to gain", depth, columns));
    if (depth > kernels::deepest_int8_matrix) return keep(fmt::format("a sum of {} products could overflow", depth));
    if (const std::string_view function = magnifiers_[node.outputs[0]]; !function.empty()) {
      return keep(fmt::format("its result goes to {}, which magnifies small errors", function));
    }
    std::optional<kernels::WeightSurvey> survey = kernels::survey_weights(weights.block());
    if (!survey) return keep("some of its weights are NaN, infinite or huge");
    // Inside a network weak weights mostly belong to dead units. At its start they may make up for the data's units.
    if (!follows_norm && error_growth(survey->strengths, learned_[node.inputs[0]] ? 1e2 : 1e6) > most_error_growth) {
      return keep("its weights differ so much between channels that the small channels of its data would be lost");
    }
    if (survey->has_outliers) return keep("a few of its weights are so large that the others would be lost");
    return std::move(survey->strengths);
  }

  /// The layers that read one value share a quantiser, so that the value is quantised once.
  void round_readers(graph::ValueId x, const std::vector<graph::Node*>& layers) {
    const int64_t depth = weights_of(*layers[0]).shape[0];
    const std::optional<NormConstants> norm = norm_before(graph_, x, depth);
    std::vector<graph::Node*> admitted;
    std::vector<ops::Constant> sources;
    Channels strengths(depth);
    for (graph::Node* layer : layers) {
      const std::optional<Channels> own = admit(*layer, norm.has_value());
      if (!own) continue;
      for (int64_t k = 0; k < depth; ++k) strengths[k] = std::hypot(strengths[k], (*own)[k]);
      admitted.push_back(layer);
      sources.push_back(weights_of(*layer));
    }
    if (admitted.empty()) return;

    const NormConstants known = norm.value_or(NormConstants());
    if (known.scale) sources.push_back(*known.scale);
    if (known.shift) sources.push_back(*known.shift);
    const std::string settings = known.scale ? "scaled int8" : "int8";
    const Bytes handle = cache_.prepare(sources, settings, [&] { return make_quantizer(strengths, known); }).data;
    const std::shared_ptr<const kernels::RowQuantizer> quantizer(
        handle, reinterpret_cast<const kernels::RowQuantizer*>(handle.get()));
    for (size_t index = 0; index < admitted.size(); ++index) {
      // The matrix keeps its quantiser alive, so no other can come to have that address.
      const auto make = [&] { return kernels::Int8Matrix(sources[index].block(), quantizer); };
      const std::string key = fmt::format("int8 for {}", static_cast<const void*>(handle.get()));
      replace_weights(graph_, *admitted[index], cache_.prepare({&sources[index], 1}, key, make));
      mark_layer(*admitted[index], DType::int8);
    }
  }

  graph::Graph& graph_;
  WeightCache& cache_;
  std::vector<bool> learned_;
  std::vector<std::string_view> magnifiers_;
  std::vector<std::pair<graph::Node*, std::string>> kept_;
};

}  // namespace

void prepare_int8_weights(graph::Graph& graph, WeightCache& weights) {
  allow_int8_blocks(graph);
  Rounding(graph, weights).run();
}

}  // namespace serrate::backends::cpu
