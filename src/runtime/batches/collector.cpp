#include "runtime/batches/collector.h"

#include <cstring>
#include <stdexcept>

#include "base/fail.h"
#include "graph/builder.h"
#include "runtime/arguments.h"
#include "tensor/samples.h"

namespace serrate::runtime {
namespace {

constexpr std::string_view advice = "use out_axes to say where its batch axis is, or None if it has none";

int64_t byte_count(const Strided& block) { return element_count(block.shape) * itemsize(block.dtype); }

}  // namespace

Collector::Collector(const ValueInfo& output, std::optional<int> dropped_axis, int64_t count)
    : output_(output), count_(count), lengths_(output.shape.size()) {
  if (!dropped_axis) return;
  const auto rank = static_cast<int>(output.shape.size());
  if (*dropped_axis < -rank || *dropped_axis >= rank) {
    fail(ErrorKind::model, "output \"{}\" of shape {} has no axis {}: {}", name(), declared_text(output), *dropped_axis,
         advice);
  }
  dropped_axis_ = normalize_axis(*dropped_axis, rank);
}

void Collector::expect(int64_t sample, std::span<const int64_t> shape) {
  if (dropped_axis_ && shape[*dropped_axis_] != 1) {
    fail_sample(sample, ErrorKind::model, "output \"{}\", sample {}: expected length 1 on axis {}, got shape {}: {}",
                name(), sample, *dropped_axis_, shape_text(shape), advice);
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<int64_t>& lengths = lengths_[axis];
    if (lengths.empty()) lengths.push_back(shape[axis]);
    if (lengths.size() == 1 && lengths[0] == shape[axis]) continue;
    lengths.resize(count_, lengths[0]);
    lengths[sample] = shape[axis];
  }
}

void Collector::hold(int64_t sample, const Strided& result) {
  held_[sample] = {result.shape, allocate(byte_count(result))};
  std::memcpy(held_[sample].data.get(), result.data, byte_count(result));
}

void Collector::lay_out() {
  for (int64_t sample = 0; sample < std::ssize(held_); ++sample) {
    if (held_[sample].data) expect(sample, held_[sample].shape);
  }
  try {
    offsets_.assign(count_ + 1, 0);
    for (int64_t sample = 0; sample < count_; ++sample) {
      int64_t size = itemsize(output_.dtype);
      for (const std::vector<int64_t>& lengths : lengths_)
        size = checked_multiply(size, lengths[lengths.size() == 1 ? 0 : sample]);
      offsets_[sample + 1] = checked_add(offsets_[sample], size);
    }
    data_ = allocate(offsets_.back());
  } catch (...) {
    graph::rethrow_at(fmt::format("output \"{}\"", name()));
  }
  for (int64_t sample = 0; sample < std::ssize(held_); ++sample) {
    const Held held = std::move(held_[sample]);
    if (held.data) write(sample, contiguous(held.data.get(), output_.dtype, held.shape));
  }
}

void Collector::write(int64_t sample, const Strided& result) const {
  const int64_t size = offsets_[sample + 1] - offsets_[sample];
  if (size != byte_count(result)) throw std::logic_error(fmt::format("output \"{}\" contradicts its type", name()));
  std::memcpy(data_.get() + offsets_[sample], result.data, size);
}

Tensor Collector::finish() && {
  if (dropped_axis_) lengths_.erase(lengths_.begin() + *dropped_axis_);
  return tensor::from_samples(std::move(data_), output_.dtype, count_, std::move(lengths_));
}

Tensor Collector::none(std::span<const int64_t> shape) && {
  for (size_t axis = 0; axis < shape.size(); ++axis) lengths_[axis].assign(shape[axis] < 0 ? 0 : 1, shape[axis]);
  data_ = allocate(0);
  return std::move(*this).finish();
}

}  // namespace serrate::runtime
