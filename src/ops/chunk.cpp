#include "ops/chunk.h"

#include <span>
#include <vector>

#include "base/parallel.h"

namespace serrate::ops {

size_t sample_count(const Call& call) {
  return call.samples.empty() ? 1 : call.samples[call.inputs.size()].offsets.size() - 1;
}

Strided block_of_sample(const Call& call, size_t operand, size_t sample) {
  const Strided& first =
      operand < call.inputs.size() ? call.inputs[operand] : call.outputs[operand - call.inputs.size()];
  if (call.samples.empty() || call.samples[operand].offsets.empty()) return first;
  const auto& [lengths, offsets] = call.samples[operand];
  const size_t rank = first.shape.size();
  return contiguous(first.data + offsets[sample], first.dtype, lengths.subspan(sample * rank, rank));
}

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
    for (size_t index = 0; index < call.samples.size(); ++index) blocks.push_back(block_of_sample(call, index, sample));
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
