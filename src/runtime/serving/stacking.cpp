#include "runtime/serving/stacking.h"

#include <algorithm>

namespace serrate::runtime {

Tensor stack_blocks(std::span<const Strided> blocks) {
  const DType dtype = blocks[0].dtype;
  std::vector<std::vector<int64_t>> lengths(blocks[0].shape.size());
  int64_t count = 0;
  for (const Strided& block : blocks) {
    count += element_count(block.shape);
    for (size_t axis = 0; axis < lengths.size(); ++axis) lengths[axis].push_back(block.shape[axis]);
  }
  for (std::vector<int64_t>& axis : lengths) {
    if (std::ranges::count(axis, axis[0]) == std::ssize(axis)) axis.resize(1);
  }
  Bytes data = allocate(count * itemsize(dtype));
  std::byte* next = data.get();
  for (const Strided& block : blocks) {
    ops::copy(contiguous(next, dtype, block.shape), block);
    next += element_count(block.shape) * itemsize(dtype);
  }
  return tensor::from_samples(std::move(data), dtype, std::ssize(blocks), std::move(lengths));
}

ops::Constant copy_sample(const tensor::SampleReader& batch, DType dtype, int64_t sample) {
  ops::Constant value = ops::Constant::empty(dtype, batch.shape(sample));
  batch.read(sample, value.data.get());
  return value;
}

}  // namespace serrate::runtime
