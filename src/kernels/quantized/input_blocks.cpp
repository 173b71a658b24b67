#include "kernels/quantized/input_blocks.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "kernels/convolution/receptive_fields.h"

namespace serrate::kernels {
namespace {

/// Every tile's height divides this, or nearly.
constexpr int64_t whole_tiles = 24;

/// Repeats a list so many times, each a `step` further on.
void repeat(std::vector<int64_t>& offsets, int64_t times, int64_t step) {
  const auto count = std::ssize(offsets);
  offsets.resize(checked_multiply(count, times));
  if (count == 1) {
    for (int64_t k = 0; k < times; ++k) offsets[k] = k * step;
    return;
  }
  for (int64_t k = count; k < count * times; ++k) offsets[k] = offsets[k - count] + step;
}

}  // namespace

int64_t InputBlocks::Axis::staged_length(int64_t places) const {
  return is_unfolded ? places * taps : (places - 1) * stride + (taps - 1) * dilation + 1;
}

int64_t InputBlocks::Axis::source(int64_t first, int64_t index) const {
  return (is_unfolded ? (first + index / taps) * stride + index % taps * dilation : first * stride + index) - before;
}

InputBlocks::InputBlocks(const Convolution& shape, int64_t most_places, int64_t element_size)
    : axes_{{{{shape.batch, shape.batch}}, {shape.axes[0]}, {shape.axes[1]}, {shape.axes[2]}}},
      channels_(shape.groups * shape.in_channels),
      element_size_(element_size) {
  if (is_pointwise(shape)) {
    axes_ = {};
    axes_[3].in = axes_[3].out = shape.batch * shape.out_places();
  }
  int64_t pitch = channels_ * element_size;
  int64_t in_pitch = channels_;
  // A block has whole axes from the last one on, then a part of one, and one index of the rest.
  for (auto axis = axes_.rbegin(); axis != axes_.rend(); ++axis) {
    axis->block = divide_up(axis->out, divide_up(axis->out, std::max<int64_t>(most_places, 1)));
    if (axis == axes_.rbegin()) axis->block = std::min(round_up(axis->block, whole_tiles), axis->out);
    most_places = axis->block == axis->out ? most_places / axis->out : 1;
    count_ *= divide_up(axis->out, axis->block);
    axis->is_unfolded = axis->block * axis->taps < axis->staged_length(axis->block);
    axis->pitch = pitch;
    axis->in_pitch = in_pitch;
    repeat(starts_, axis->block, pitch * (axis->is_unfolded ? axis->taps : axis->block > 1 ? axis->stride : 0));
    repeat(taps_, axis->taps, pitch * (axis->is_unfolded || axis->taps == 1 ? 1 : axis->dilation));
    pitch = checked_multiply(pitch, axis->staged_length(axis->block));
    in_pitch *= axis->in;
  }
}

InputBlocks::Box InputBlocks::box_of(int64_t block) const {
  Box box;
  for (size_t index = box.size(); index-- > 0;) {
    const Axis& axis = axes_[index];
    const int64_t parts = divide_up(axis.out, axis.block);
    const int64_t first = block % parts * axis.block;
    box[index] = {first, std::min(first + axis.block, axis.out)};
    block /= parts;
  }
  return box;
}

Interval InputBlocks::places(int64_t block) const {
  const Box box = box_of(block);
  int64_t first = 0;
  int64_t count = 1;
  for (size_t axis = 0; axis < box.size(); ++axis) {
    first = first * axes_[axis].out + box[axis].begin;
    count *= box[axis].size();
  }
  return {first, first + count};
}

void InputBlocks::stage(uint8_t* out, int64_t block, const ByteImages& x) const {
  if (channels_ > 0) stage_axis(0, out, x.data, box_of(block), x);
}

void InputBlocks::stage_axis(size_t index, uint8_t* out, const uint8_t* in, const Box& box, const ByteImages& x) const {
  const Axis& axis = axes_[index];
  const bool is_last = index + 1 == axes_.size();
  const int64_t length = axis.staged_length(box[index].size());
  for (int64_t done = 0; done < length;) {
    const int64_t source = axis.source(box[index].begin, done);
    const uint8_t* from = in != nullptr && source >= 0 && source < axis.in ? in + source * axis.in_pitch : nullptr;
    const int64_t run = is_last && from != nullptr && !axis.is_unfolded ? std::min(length - done, axis.in - source) : 1;
    if (is_last) {
      convert(out + done * axis.pitch, from != nullptr ? from : x.padding, run, x.flip);
    } else {
      stage_axis(index + 1, out + done * axis.pitch, from, box, x);
    }
    done += run;
  }
}

void InputBlocks::convert(uint8_t* __restrict out, const uint8_t* __restrict in, int64_t places, uint8_t flip) const {
  const int64_t count = places * channels_;
  if (element_size_ == 2) {
    for (int64_t k = 0; k < count; ++k) reinterpret_cast<uint16_t*>(out)[k] = in[k] ^ flip;
  } else if (flip != 0) {
    for (int64_t k = 0; k < count; ++k) out[k] = in[k] ^ flip;
  } else {
    std::memcpy(out, in, count);
  }
}

}  // namespace serrate::kernels
