// Linear layers and matrix products.

#include <algorithm>

#include "backends/cuda/device/gemm.h"
#include "backends/cuda/kernels/matmul.h"
#include "backends/cuda/operators/epilogues.h"
#include "backends/cuda/operators/layer_fusions.h"
#include "backends/cuda/operators/matrices.h"
#include "backends/cuda/operators/readers.h"
#include "backends/cuda/walks.h"
#include "base/types.h"

namespace serrate::backends::cuda {

/// A residual stream grows from layer to layer, past what 16 bits hold or resolve. So what is added to one is float32.
DType linear_result_type(const Lowering& node, const Epilogue& epilogue, DType factors) {
  const Readers readers(node);
  const auto needs_float32 = [&](const graph::Node* reader) {
    const auto* norm = dynamic_cast<const AddNorm*>(reader->op.get());
    if (norm == nullptr) return false;
    const graph::ValueId residual = reader->inputs[AddNorm::residual_index];
    const graph::Node* earlier = node.graph().producer(residual);
    const bool ends_stream = earlier != nullptr && earlier->outputs[0] != residual;
    return reader->outputs.size() > 1 || ends_stream || !stays_in_range(norm->epilogue(), factors);
  };
  const bool is_wide = node.has(static_cast<const ops::Layer&>(node.op()).residual_input()) || readers.is_output ||
                       !stays_in_range(epilogue, factors) || std::ranges::any_of(readers.nodes, needs_float32);
  return is_wide ? DType::float32 : factors;
}

namespace {

std::optional<Lowered> lower_linear(const Lowering& node) {
  const DeviceMatrix* weights = DeviceMatrix::of(node[1]);
  if (weights == nullptr) return std::nullopt;
  const Epilogue& epilogue = static_cast<const ops::Layer&>(node.op()).epilogue();
  const DType result = linear_result_type(node, epilogue, weights->dtype);
  Lowered lowered = node.as_typed();
  lowered.is_heavy = true;
  lowered.inputs[0].dtype = weights->dtype;
  lowered.inputs[1].place = Place::anywhere;
  lowered.results[0] = result;
  EpilogueKernel::Types types{result, result};
  if (node.has(2)) types.residual = lowered.inputs[2].dtype = node.stored(2);
  lowered.launch = [matrix = *weights, finish = EpilogueKernel(node.target(), epilogue, weights->columns, types)](
                       const ops::Call& call, Stream& stream) {
    const int64_t rows = element_count(call[0].shape) / matrix.depth;
    std::byte* out = call.out().data;
    multiply(stream, {matrix.dtype,
                      call.out().dtype,
                      rows,
                      matrix.columns,
                      matrix.depth,
                      {call[0].data, matrix.depth},
                      {matrix.memory.get(), matrix.depth, true},
                      {out, matrix.columns}});
    finish.apply(stream, {out, out, call.has(2) ? call[2].data : nullptr}, EpilogueKernel::Run{rows * matrix.columns});
  };
  return lowered;
}

/// Adds one sample's product, as the fewest stacks of evenly spaced matrices.
void add_stacks(const ops::Call& call, std::vector<Gemm>& stacks) {
  const Strided& a = call[0];
  const Strided& b = call[1];
  if (element_count(call.out().shape) == 0) return;
  // A vector counts as one row on the left, and as one column on the right.
  const int64_t rows = a.shape.size() > 1 ? a.shape[a.shape.size() - 2] : 1;
  const int64_t columns = b.shape.size() > 1 ? b.shape.back() : 1;
  const int64_t depth = a.shape.back();
  const auto stack_of = [](Strided x) {
    x.shape.resize(std::max<size_t>(x.shape.size(), 2) - 2);
    return x;
  };
  const size_t rank = std::max(stack_of(a).shape.size(), stack_of(b).shape.size());
  Walk walk(std::span<const int64_t>(call.out().shape).first(rank));
  walk.add(stack_of(a));
  walk.add(stack_of(b));
  walk.simplify();

  Gemm gemm{a.dtype,
            call.out().dtype,
            rows,
            columns,
            depth,
            {a.data, depth},
            {b.data, columns},
            {call.out().data, columns, rows * columns}};
  const size_t outer = std::max<size_t>(walk.shape().size(), 1) - 1;
  if (!walk.shape().empty()) {
    gemm.count = walk.shape().back();
    gemm.a.batch_stride = walk.strides(0).back();
    gemm.b.batch_stride = walk.strides(1).back();
  }
  // Matrices that follow each other and share their right factor are one tall matrix.
  if (gemm.b.batch_stride == 0 && gemm.a.batch_stride == rows * depth) gemm.rows *= std::exchange(gemm.count, 1);
  const int64_t count = element_count(std::span<const int64_t>(walk.shape()).first(outer));
  for (int64_t index = 0; index < count; ++index) {
    Gemm& stack = stacks.emplace_back(gemm);
    stack.out.data += index * gemm.count * gemm.rows * columns * itemsize(gemm.out_dtype);
    int64_t rest = index;
    for (size_t axis = outer; axis-- > 0; rest /= walk.shape()[axis]) {
      stack.a.data += rest % walk.shape()[axis] * walk.strides(0)[axis] * itemsize(gemm.dtype);
      stack.b.data += rest % walk.shape()[axis] * walk.strides(1)[axis] * itemsize(gemm.dtype);
    }
  }
}

/// cuBLAS takes the stacks that are worth a launch of their own. All others share one of `kernel`.
void multiply_stacks(Stream& stream, const Kernel& kernel, const std::vector<Gemm>& stacks) {
  // A large GPU takes a few times as long for these as for a launch.
  constexpr double many_products = 1 << 27;
  // One block goes through the whole depth, and for each 256 of it takes about as long as a call to cuBLAS.
  const int64_t great_depth = 256 * std::ssize(stacks);
  TableBuilder table;
  for (const Gemm& gemm : stacks) {
    const auto tiles = [](int64_t length) { return (length + gpu::matmul_tile - 1) / gpu::matmul_tile; };
    const double products =
        static_cast<double>(gemm.count * gemm.rows * gemm.columns) * static_cast<double>(gemm.depth);
    if (stacks.size() == 1 || products >= many_products || gemm.depth >= great_depth) {
      multiply(stream, gemm);
      continue;
    }
    const auto start = [](const std::byte* data, DType dtype) {
      return static_cast<int64_t>(address(data)) / itemsize(dtype);
    };
    table.add(
        gemm.count * tiles(gemm.rows) * tiles(gemm.columns),
        std::array{start(gemm.out.data, gemm.out_dtype), start(gemm.a.data, gemm.dtype), start(gemm.b.data, gemm.dtype),
                   gemm.a.batch_stride, gemm.b.batch_stride, gemm.rows, gemm.columns, gemm.depth});
  }
  stream.launch(kernel, {{table.items(), 1, 1}}, gpu::MatmulArguments{table.finish(stream)});
}

/// 16 bits only if a factor has them already. So distances between points and rotary angles keep float32.
DType matmul_factor_type(const Lowering& node) {
  const DType precision = node.target().precision;
  const auto is_narrow = [&](size_t input) { return node.stored(input) != node[input].dtype; };
  const auto fits = [&](size_t input) { return !node[input].is_constant() || fits_range(node[input], precision); };
  return (is_narrow(0) || is_narrow(1)) && fits(0) && fits(1) ? precision : node[0].dtype;
}

std::optional<Lowered> lower_matmul(const Lowering& node) {
  const DType factors = matmul_factor_type(node);
  if (!is_float(factors) || (factors == DType::bfloat16 && node.target().gpu.capability() < 80)) return std::nullopt;
  require_cublas();
  Lowered lowered = node.as_typed();
  lowered.is_heavy = lowered.takes_offsets = true;
  lowered.inputs[0].dtype = lowered.inputs[1].dtype = factors;
  if (const Readers readers(node); readers.have_product() && !readers.is_output) lowered.results[0] = factors;
  const Kernel kernel =
      node.kernel("matmul.cu", "matmul", {{"IN", kernel_type(factors)}, {"OUT", kernel_type(lowered.results[0])}});
  lowered.launch = [kernel](const ops::Call& chunk, Stream& stream) {
    std::vector<Gemm> stacks;
    Samples(chunk).for_each([&](const ops::Call& call) { add_stacks(call, stacks); });
    multiply_stacks(stream, kernel, stacks);
  };
  return lowered;
}

}  // namespace

Lowerings product_lowerings() { return {{"linear", lower_linear}, {"matmul", lower_matmul}}; }

}  // namespace serrate::backends::cuda
