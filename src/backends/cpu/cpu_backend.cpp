#include "backends/cpu/cpu_backend.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "backends/cpu/bfloat16/bfloat16.h"
#include "backends/cpu/int8/int8.h"
#include "backends/cpu/lowering.h"
#include "backends/cpu/precision_report.h"
#include "backends/cpu/quantized/quantized.h"
#include "base/parallel.h"
#include "kernels/bfloat16/tile.h"
#include "kernels/products/integer_tile.h"
#include "passes/block_layers.h"

namespace serrate::backends::cpu {
namespace {

/// A few values of this many elements fit a second-level cache together.
constexpr double cached_elements = 128 << 10;

/// Beside a transformer's products of bytes, attention and convolutions in float32 would take most of the time.
bool takes_bfloat16_beside_int8(const graph::Graph& graph) {
  const auto attends = [](const graph::Node& node) { return node.op->name() == "attention"; };
  return std::ranges::any_of(graph.nodes, is_int8_layer) && std::ranges::any_of(graph.nodes, attends) && has_bfloat16();
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(DType precision) : precision_(precision) {}

  void prepare(graph::Graph& graph, WeightCache& weights, const passes::RuleNames& off) const override {
    if (!passes::is_off(off, "block_layers"))
      for_each_graph(graph, [](graph::Graph& part) { passes::find_block_layers(part); });
    find_quantized_layers(graph, weights, off);
    widen_quantized_weights(graph);
    for_each_graph(graph, [&](graph::Graph& part) {
      if (!passes::is_off(off, "linear")) passes::find_linear_layers(part);
      if (precision_ != DType::float32) mark_delicate_convolutions(part);
      if (precision_ == DType::bfloat16) prepare_bfloat16_weights(part, weights);
      precision_ == DType::int8 ? prepare_int8_weights(part, weights) : prepare_weights(part, weights);
    });
  }

  void lower(graph::Graph& graph, WeightCache& weights, const passes::RuleNames& off, passes::Applied& applied,
             const GraphUse& /*use*/) const override {
    fuse_conversions(graph, off, applied);
    const bool mixes = takes_bfloat16_beside_int8(graph);
    if (!passes::is_off(off, "filters")) {
      passes::apply_rules(std::array{narrow_rule(), packed_rule(weights, mixes ? DType::bfloat16 : precision_)}, graph,
                          off, applied);
    }
    passes::fuse_layers(graph, off, applied);
    finish_quantized_layers(graph, off, applied);
    passes::apply_rules(std::array{chain_rule()}, graph, off, applied);
    chain_elementwise_nodes(graph, off, applied);
    if (precision_ == DType::float32) passes::apply_rules(std::array{separable_rule()}, graph, off, applied);
    if (std::ranges::any_of(graph.nodes, is_int8_layer)) lower_int8_layers(graph);
    if (mixes) use_bfloat16_attention(graph);
    if (precision_ == DType::bfloat16) lower_bfloat16_layers(graph);
    use_prepared_weights(graph);
    join_directions(graph, off, applied);
  }

  /// A chunk usually has as many rows as fit the cache. But each chunk reads all the weights again, so a model with
  /// large weights gets larger chunks.
  double chunk_size(const graph::Graph& graph) const override {
    double weights = 0;
    double products = 0;
    for (const graph::Node& node : graph.nodes) {
      const Dims* packed = node.op->name() == "block_linear" ? node.op->attributes().find<Dims>("weights") : nullptr;
      if (packed == nullptr && passes::made_by(graph, node.outputs[0], "linear") == nullptr) continue;
      weights += static_cast<double>(packed ? element_count(*packed) : graph[node.inputs[1]].count().constant());
      ++products;
    }
    return std::max(cached_elements, weights / std::max(products, 1.0) / 4);
  }

  int workers() const override { return available_threads(); }

  std::string remarks(const graph::Graph& lowered) const override {
    if (precision_ == DType::int8) return int8_remarks(lowered);
    return precision_ == DType::bfloat16 ? bfloat16_remarks(lowered) : "";
  }

  std::optional<std::string> shortfall(const graph::Graph& lowered) const override {
    return precision_ == DType::float32 ? std::nullopt : precision_shortfall(lowered, precision_);
  }

 private:
  DType precision_;
};

}  // namespace

bool has_bfloat16() {
  const char* emulates = std::getenv("SERRATE_EMULATE_BFLOAT16");
  return kernels::bfloat16_products() != kernels::BFloat16Products::emulated ||
         (emulates != nullptr && std::string_view(emulates) == "1");
}

bool has_int8() { return kernels::integer_kernel().outruns_floats; }

std::unique_ptr<Backend> make_backend(DType precision) { return std::make_unique<CpuBackend>(precision); }

}  // namespace serrate::backends::cpu
