#include "backends/cuda/cuda_backend.h"

#include <algorithm>
#include <array>

#include "backends/cuda/device/compiler.h"
#include "backends/cuda/operators/block_layers.h"
#include "backends/cuda/operators/chains.h"
#include "backends/cuda/operators/convolutions.h"
#include "backends/cuda/operators/layer_fusions.h"
#include "backends/cuda/operators/matrices.h"
#include "backends/cuda/placement.h"
#include "backends/cuda/windows/gpu_tiler.h"
#include "base/fail.h"
#include "base/parallel.h"
#include "passes/block_layers.h"

namespace serrate::backends::cuda {
namespace {

/// So many elements in a value keep a large GPU busy for much longer than their launch takes.
constexpr double busy_elements = 8 << 20;
/// The bytes that a chunk may need for each element of its mean value: some are wider, and several live at once.
constexpr double bytes_per_element = 128;
/// While one worker waits for the GPU, the others prepare their chunks and collect results.
constexpr int most_workers = 4;

class CudaBackend final : public Backend {
 public:
  CudaBackend(const Gpu& gpu, DType precision) : gpu_(gpu), precision_(precision) {}

  bool has_own_memory() const override { return true; }
  std::unique_ptr<Queue> make_queue() const override { return std::make_unique<Stream>(gpu_); }
  std::unique_ptr<Tiler> make_tiler(Queue& queue) const override {
    return cuda::make_tiler(static_cast<Stream&>(queue));
  }

  void prepare(graph::Graph& graph, WeightCache& weights, const passes::RuleNames& off) const override {
    if (!passes::is_off(off, "block_layers"))
      for_each_graph(graph, [](graph::Graph& part) { passes::find_block_layers(part); });
    // Sums of bytes would overflow 16 bits.
    if (precision_ == DType::float32) for_each_graph(graph, [](graph::Graph& part) { multiply_bytes_as_floats(part); });
    widen_quantized_weights(graph);
    for_each_graph(graph, [&](graph::Graph& part) {
      if (!passes::is_off(off, "linear")) passes::find_linear_layers(part);
      upload_matrices(part, {gpu_, precision_, weights});
      upload_block_weights(part, {gpu_, precision_, weights});
    });
  }

  void lower(graph::Graph& graph, WeightCache& weights, const passes::RuleNames& off, passes::Applied& applied,
             const GraphUse& use) const override {
    passes::apply_rules(std::array{joined_padding_rule(), convolution_rule()}, graph, off, applied);
    passes::fuse_layers(graph, off, applied);
    passes::apply_rules(std::array{cancelled_bias_rule()}, graph, off, applied);
    fuse_transformer_layers(graph, off, applied);
    if (!passes::is_off(off, "elementwise")) fuse_elementwise(graph, applied);
    graph = place_on_gpu(graph, {gpu_, precision_, weights}, use);
  }

  double chunk_size(const graph::Graph& /*graph*/) const override {
    return std::min(busy_elements, static_cast<double>(gpu_.free_memory()) / bytes_per_element / most_workers);
  }

  int workers() const override { return std::min(available_threads(), most_workers); }

  std::string remarks(const graph::Graph& /*lowered*/) const override {
    if (precision_ == DType::float32) return fmt::format("Runs on {}, in float32.\n", gpu_.title());
    return fmt::format("Runs on {}. Products and the values between them are {}, and all sums are float32.\n",
                       gpu_.title(), name(precision_));
  }

 private:
  const Gpu& gpu_;
  DType precision_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(int number, DType precision) {
  const Gpu& gpu = Gpu::open(number);
  if (precision == DType::bfloat16 && gpu.capability() < 80) {
    fail(ErrorKind::model, "{} has no bfloat16, which came with compute capability 8.0: use the precision \"float16\"",
         gpu.title());
  }
  require_compiler();
  return std::make_unique<CudaBackend>(gpu, precision);
}

}  // namespace serrate::backends::cuda
