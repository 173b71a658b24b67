// Products and lookups with weights that are quantised block by block. They stay so in the GPU's memory.

#include "backends/cuda/operators/block_layers.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/device/gemm.h"
#include "backends/cuda/kernels/blocks.h"
#include "backends/cuda/operators/epilogues.h"
#include "backends/cuda/operators/matrices.h"
#include "base/types.h"
#include "ops/block_weights.h"
#include "ops/layer.h"

namespace serrate::backends::cuda {
namespace {

constexpr size_t block_residual = 1 + ops::block_inputs;

/// A code of 6 bits may lie in two bytes, which the kernels do not expect.
bool has_block_kernels(const ops::Operator& op) {
  return (op.name() == "block_linear" || op.name() == "block_gather") && 8 % op.attributes().get<int64_t>("bits") == 0;
}

Kernel block_kernel(const Lowering& node, std::string_view name, DType out, DType in) {
  return node.kernel("blocks.cu", name,
                     {{"BITS", std::to_string(node.attributes().get<int64_t>("bits"))},
                      {"OUT", kernel_type(out)},
                      {"IN", kernel_type(in)}});
}

gpu::BlockWeights block_weights(const ops::BlockFormat& format, const ops::Call& call, Stream& stream) {
  const auto data = [&](ops::BlockInput input) -> const void* {
    return call.has(1 + input) ? call[1 + input].data : nullptr;
  };
  const bool has_float_zeros = data(ops::block_zeros) != nullptr && call[1 + ops::block_zeros].dtype == DType::float32;
  return {.codes = static_cast<const uint8_t*>(data(ops::block_codes)),
          .scales = static_cast<const float*>(data(ops::block_scales)),
          .packed_zeros = static_cast<const uint8_t*>(has_float_zeros ? nullptr : data(ops::block_zeros)),
          .float_zeros = static_cast<const float*>(has_float_zeros ? data(ops::block_zeros) : nullptr),
          .groups = static_cast<const int32_t*>(data(ops::block_groups)),
          .levels = static_cast<const float*>(data(ops::block_levels)),
          .lines = format.lines,
          .length = format.length,
          .line_bytes = format.line_bytes,
          .block = format.block,
          .blocks = format.blocks(),
          .zero = static_cast<float>(format.zero),
          .sign = format.is_signed ? 1 << (format.bits - 1) : 0,
          .swap = format.is_high_first ? 1 : 0,
          .fault = stream.fault_flag()};
}

int64_t runs_in_line(const ops::BlockFormat& format) { return (format.length + gpu::block_run - 1) / gpu::block_run; }

/// The precision, unless a weight could be too large for it.
DType block_factor_type(const Lowering& node, const ops::BlockFormat& format) {
  const DType precision = node.target().precision;
  if (precision != DType::float16) return precision;
  const auto largest = [&](size_t input, float fallback) {
    if (!node.has(input) || node[input].dtype != DType::float32) return fallback;
    if (node[input].data == nullptr) return std::numeric_limits<float>::infinity();
    const std::span values(reinterpret_cast<const float*>(node[input].data), node[input].count().constant());
    return std::abs(std::ranges::max(values, {}, [](float value) { return std::abs(value); }));
  };
  const float steps = static_cast<float>(1 << format.bits) + largest(1 + ops::block_zeros, 0);
  return steps * largest(1 + ops::block_scales, 1) <= 65504 ? precision : DType::float32;
}

class BlockProduct {
 public:
  BlockProduct(const Lowering& node, DType factors, DType result)
      : format_(ops::BlockFormat::of(node.attributes())),
        has_lines_as_rows_(node.attributes().flag("lines_as_rows")),
        decode_(block_kernel(node, "decode_lines", factors, factors)),
        multiply_few_(block_kernel(node, "multiply_few", result, factors)) {}

  int64_t columns() const { return has_lines_as_rows_ ? format_.length : format_.lines; }

  void operator()(const ops::Call& call, Stream& stream) const {
    const int64_t rows = element_count(call.out().shape) / columns();
    if (rows == 0) return;
    const gpu::BlockWeights weights = block_weights(format_, call, stream);
    if (rows > gpu::most_block_rows || has_lines_as_rows_) return multiply_decoded(call, stream, weights, rows);
    stream.launch(multiply_few_, stream.grid_over(32 * format_.lines),
                  gpu::BlockArguments{weights, call.out().data, call[0].data, rows});
  }

 private:
  /// cuBLAS takes a strip of lines at a time, which bounds the scratch memory.
  void multiply_decoded(const ops::Call& call, Stream& stream, const gpu::BlockWeights& weights, int64_t rows) const {
    constexpr int64_t strip_weights = 4 << 20;
    const int64_t length = format_.length;
    const int64_t strip = std::min(format_.lines, std::max<int64_t>(strip_weights / length / 128, 1) * 128);
    const DType factors = call[0].dtype;
    const Bytes decoded = stream.allocate(strip * length * itemsize(factors));
    for (int64_t first = 0; first < format_.lines; first += strip) {
      const int64_t lines = std::min(strip, format_.lines - first);
      stream.launch(decode_, stream.grid_over(lines * runs_in_line(format_)),
                    gpu::BlockArguments{weights, decoded.get(), nullptr, lines, first});
      Gemm gemm{factors,
                call.out().dtype,
                rows,
                lines,
                length,
                {call[0].data, call[0].shape.back()},
                {decoded.get(), length, !has_lines_as_rows_},
                {call.out().data, columns()}};
      if (has_lines_as_rows_) {
        std::swap(gemm.columns, gemm.depth);
        gemm.a.data += first * itemsize(factors);
        gemm.accumulates = first > 0;
      } else {
        gemm.out.data += first * itemsize(gemm.out_dtype);
      }
      multiply(stream, gemm);
    }
  }

  ops::BlockFormat format_;
  bool has_lines_as_rows_;
  Kernel decode_;
  Kernel multiply_few_;
};

std::optional<Lowered> lower_block_linear(const Lowering& node) {
  if (!has_block_kernels(node.op())) return std::nullopt;
  require_cublas();
  const Epilogue& epilogue = static_cast<const ops::Layer&>(node.op()).epilogue();
  const DType factors = block_factor_type(node, ops::BlockFormat::of(node.attributes()));
  // Strips of rows add up in the result.
  const DType result =
      node.attributes().flag("lines_as_rows") ? DType::float32 : linear_result_type(node, epilogue, factors);
  Lowered lowered = node.as_typed();
  lowered.is_heavy = true;
  lowered.inputs[0].dtype = factors;
  lowered.results[0] = result;
  EpilogueKernel::Types types{result, result};
  if (node.has(block_residual)) types.residual = lowered.inputs[block_residual].dtype = node.stored(block_residual);
  const BlockProduct product(node, factors, result);
  lowered.launch = [product, finish = EpilogueKernel(node.target(), epilogue, product.columns(), types)](
                       const ops::Call& call, Stream& stream) {
    product(call, stream);
    std::byte* out = call.out().data;
    finish.apply(stream, {out, out, call.has(block_residual) ? call[block_residual].data : nullptr},
                 EpilogueKernel::Run{element_count(call.out().shape)});
  };
  return lowered;
}

std::optional<Lowered> lower_block_gather(const Lowering& node) {
  if (!has_block_kernels(node.op())) return std::nullopt;
  const bool takes_lines = node.attributes().integer("axis", 0) == 0;
  Lowered lowered = node.as_typed();
  // The host no longer has the codes.
  lowered.is_heavy = true;
  lowered.launch = [format = ops::BlockFormat::of(node.attributes()), takes_lines,
                    fills_zeros = node.attributes().flag("fills_zeros"),
                    kernel = block_kernel(node, takes_lines ? "decode_lines" : "decode_places", DType::float32,
                                          node[0].dtype)](const ops::Call& call, Stream& stream) {
    const int64_t count = element_count(call[0].shape);
    stream.launch(
        kernel, stream.grid_over(count * (takes_lines ? runs_in_line(format) : format.lines)),
        gpu::BlockArguments{block_weights(format, call, stream), call.out().data, call[0].data, count, 0, fills_zeros});
  };
  return lowered;
}

}  // namespace

void upload_block_weights(graph::Graph& graph, const Target& target) {
  for (graph::Node& node : graph.nodes) {
    if (!has_block_kernels(*node.op) || graph[node.inputs[1]].data == nullptr) continue;
    const ops::Constant codes = graph[node.inputs[1]].constant();
    // By its bytes alone, since a table and the product that is tied to it may give them different shapes.
    const Bytes uploaded = target.upload({DType::uint8, {codes.bytes()}, codes.data}, DType::uint8);
    replace_weights(graph, node, {DType::uint8, codes.shape, uploaded, ops::Device::backend});
  }
}

Lowerings block_lowerings() { return {{"block_gather", lower_block_gather}, {"block_linear", lower_block_linear}}; }

}  // namespace serrate::backends::cuda
