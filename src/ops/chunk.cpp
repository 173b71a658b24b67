#include "ops/chunk.h"

#include <span>
#include <vector>

#include "base/parallel.h"

namespace serrate::ops {
namespace {

Strided block_of_sample(const Strided& first, const SampleOffsets& samples, size_t sample) {
  if (samples.offsets.empty()) return first;
  const size_t rank = first.shape.size();
  return contiguous(first.data + samples.offsets[sample], first.dtype, samples.lengths.subspan(sample * rank, rank));
}

}  // namespace

bool shares_out_samples(size_t count, int64_t bytes) {
  constexpr int64_t least_bytes = 1 << 15;
  const int threads = available_threads();
  return threads > 1 && count >= size_t{4} * threads && bytes >= least_bytes;
}

void for_each_sample(const Call& call, FunctionRef<void(const Call&)> body) {
  if (call.samples.empty()) return body(call);
  const size_t inputs = call.inputs.size();
  const auto run = [&](size_t sample, std::vector<Strided>& blocks, Context* context) {
    blocks.clear();
    for (size_t index = 0; index < call.samples.size(); ++index) {
      const Strided& first = index < inputs ? call.inputs[index] : call.outputs[index - inputs];
      blocks.push_back(block_of_sample(first, call.samples[index], sample));
    }
    const std::span<const Strided> all = blocks;
    body({all.first(inputs), all.subspan(inputs), {}, context});
  };
  const std::span<const int64_t> results = call.samples[inputs].offsets;
  const size_t count = results.size() - 1;
  if (shares_out_samples(count, results.back())) {
    std::vector<std::vector<Strided>> blocks(available_threads());
    parallel_each(static_cast<int64_t>(count),
                  [&](int64_t sample, int worker) { run(sample, blocks[worker], nullptr); });
  } else {
    std::vector<Strided> blocks;
    blocks.reserve(call.samples.size());
    for (size_t sample = 0; sample < count; ++sample) run(sample, blocks, call.context);
  }
}

}  // namespace serrate::ops
