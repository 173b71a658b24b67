#include "kernels/convolution/library_convolution.h"

#include <algorithm>
#include <optional>

#include "base/fail.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "kernels/onednn.h"

namespace serrate::kernels {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;

/// Plain loops do this many multiplications in the time that it takes to find a primitive.
constexpr double least_work = 1 << 16;

/// A convolution in oneDNN's terms, with the layouts that the caller has.
struct Problem {
  memory::desc x, weights, bias, out;
  memory::dims strides, gaps, before, after;
};

memory::desc floats(const memory::dims& shape, Tag tag) { return {shape, memory::data_type::f32, tag}; }

std::optional<Problem> describe(const Convolution& shape, bool has_bias) {
  memory::dims x = {shape.batch, shape.groups * shape.in_channels};
  memory::dims out = {shape.batch, shape.groups * shape.out_channels};
  memory::dims weights = {shape.groups, shape.out_channels, shape.in_channels};
  Problem problem;
  for (const ConvolutionAxis& axis : shape.axes) {
    const int64_t span = (axis.taps - 1) * axis.dilation + 1;
    const int64_t positions = shape.is_transposed ? axis.in : axis.out;
    const int64_t covered = shape.is_transposed ? axis.out : axis.in;
    const int64_t after = (positions - 1) * axis.stride + span - axis.before - covered;
    // oneDNN is unreliable where the kernel lies wholly in the padding, or is wider than what it slides over.
    if (axis.before >= span || after >= span || span > covered || (shape.is_transposed && after < 0)) {
      return std::nullopt;
    }
    if (x.size() == 2 && covered == 1 && &axis != &shape.axes.back()) continue;
    x.push_back(axis.in);
    out.push_back(axis.out);
    weights.push_back(axis.taps);
    problem.strides.push_back(axis.stride);
    problem.gaps.push_back(axis.dilation - 1);
    problem.before.push_back(axis.before);
    problem.after.push_back(std::max<int64_t>(after, 0));
  }
  const auto row_major = [](const memory::dims& lengths) {
    const Dims strides = contiguous_strides(lengths);
    return memory::dims(strides.begin(), strides.end());
  };
  memory::dims weight_strides = row_major(weights);
  if (shape.is_transposed) {
    weight_strides[1] = shape.taps();
    weight_strides[2] = shape.taps() * shape.out_channels;
  }
  problem.x = {x, memory::data_type::f32, row_major(x)};
  problem.out = {out, memory::data_type::f32, row_major(out)};
  problem.weights = {weights, memory::data_type::f32, weight_strides};
  if (has_bias) problem.bias = floats({out[1]}, Tag::a);
  return problem;
}

/// The result is empty if no kernel takes the problem.
template <class Primitive>
typename Primitive::primitive_desc choose_kernel(const Problem& problem, dnnl::algorithm algorithm) {
  const dnnl::primitive_attr attributes = with_own_scratchpad();
  const auto kind = dnnl::prop_kind::forward_inference;
#if DNNL_VERSION_MAJOR >= 3
  const auto any = [](const memory::desc& given) { return floats(given.get_dims(), Tag::any); };
  return {library_engine(),
          kind,
          algorithm,
          any(problem.x),
          any(problem.weights),
          problem.bias,
          any(problem.out),
          problem.strides,
          problem.gaps,
          problem.before,
          problem.after,
          attributes,
          true};
#else
  const auto any = [](const memory::desc& given) { return floats(given.dims(), Tag::any); };
  const typename Primitive::desc operation(kind, algorithm, any(problem.x), any(problem.weights), problem.bias,
                                           any(problem.out), problem.strides, problem.gaps, problem.before,
                                           problem.after);
  return {operation, attributes, library_engine(), true};
#endif
}

/// The stream and the buffers of one call.
class Execution {
 public:
  memory empty(const memory::desc& layout) {
    buffers_.push_back(allocate(static_cast<int64_t>(layout.get_size())));
    return borrowed(layout, buffers_.back().get());
  }
  void reorder(memory from, memory to) { dnnl::reorder(from, to).execute(stream_, from, to); }
  memory in_layout(const memory::desc& layout, const memory& given) {
    if (layout == given.get_desc()) return given;
    memory arranged = empty(layout);
    reorder(given, arranged);
    return arranged;
  }
  dnnl::stream& stream() { return stream_; }

 private:
  dnnl::stream stream_{library_engine()};
  std::vector<Bytes> buffers_;
};

template <class Primitive>
bool execute(const Problem& problem, dnnl::algorithm algorithm, float* out, const float* x, const float* weights,
             const float* bias) {
  const auto kernel = choose_kernel<Primitive>(problem, algorithm);
  if (!kernel) return false;
  Execution execution;
  const memory result = borrowed(problem.out, out);
  const bool is_direct = kernel.dst_desc() == problem.out;
  const memory sums = is_direct ? result : execution.empty(kernel.dst_desc());
  Primitive(kernel).execute(
      execution.stream(),
      {{DNNL_ARG_SRC, execution.in_layout(kernel.src_desc(), borrowed(problem.x, x))},
       {DNNL_ARG_WEIGHTS, execution.in_layout(kernel.weights_desc(), borrowed(problem.weights, weights))},
       {DNNL_ARG_BIAS, borrowed(problem.bias, bias)},
       {DNNL_ARG_DST, sums},
       {DNNL_ARG_SCRATCHPAD, execution.empty(kernel.scratchpad_desc())}});
  if (!is_direct) execution.reorder(sums, result);
  execution.stream().wait();
  return true;
}

}  // namespace

bool convolve_in_library(const Convolution& shape, float* out, const float* x, const float* weights,
                         const float* bias) try {
  const int64_t in_count = shape.groups * shape.in_channels * shape.in_places();
  const int64_t out_count = shape.groups * shape.out_channels * shape.out_places();
  const double work =
      static_cast<double>(shape.batch * out_count) * static_cast<double>(shape.in_channels * shape.taps());
  if (in_count == 0 || work < least_work) return false;
  const std::optional<Problem> problem = describe(shape, bias != nullptr);
  if (!problem) return false;
  const LibraryThreads threads;
  return shape.is_transposed
             ? execute<dnnl::deconvolution_forward>(*problem, dnnl::algorithm::deconvolution_direct, out, x, weights,
                                                    bias)
             : execute<dnnl::convolution_forward>(*problem, dnnl::algorithm::convolution_direct, out, x, weights, bias);
} catch (const dnnl::error& error) {
  fail(ErrorKind::value, "oneDNN cannot convolve: {}", error.what());
}

}  // namespace serrate::kernels
