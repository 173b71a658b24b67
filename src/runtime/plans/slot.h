#pragma once

#include <span>
#include <vector>

#include "backends/workspace.h"
#include "base/memory.h"
#include "base/strided.h"

namespace serrate::runtime {

/// One value for a group of samples, whose row-major elements lie one after the other.
struct Slot {
  Bytes data;
  DType dtype = DType::float32;
  size_t rank = 0;
  /// The samples' shapes, joined.
  std::vector<int64_t> lengths;
  /// Where each sample starts, in bytes, and where the last one ends.
  std::vector<int64_t> offsets;

  /// Empties it for samples of this type.
  void reset(DType type, size_t axes);
  void append(std::span<const int64_t> shape);
  /// Appends the shape of the last sample again.
  void repeat_last();
  std::span<const int64_t> shape(size_t sample) const { return std::span(lengths).subspan(sample * rank, rank); }
  std::byte* start(size_t sample) const { return data.get() + offsets[sample]; }
};

/// A value as the samples of a group read it.
struct Column {
  const Slot* slot;
  /// If not, the slot has one sample, which stands for all.
  bool varies;

  std::span<const int64_t> shape(size_t sample) const { return slot->shape(varies ? sample : 0); }
  std::byte* start(size_t sample) const { return slot->start(varies ? sample : 0); }
  int64_t bytes(size_t sample) const {
    return varies ? slot->offsets[sample + 1] - slot->offsets[sample] : slot->offsets[1];
  }
};

/// Sets `picked`, which is not the column's slot, to these samples in this order. Unless it `must_copy`, it shares the
/// column's memory where they lie so already.
void pick(Slot& picked, const Column& column, std::span<const size_t> samples, backends::Workspace& workspace,
          bool must_copy = false);

/// Memory of `size` bytes that starts with the `known` bytes of `start`. Where `start` came from here and has not been
/// extended yet, that is mostly the same memory. So a value that grows by small pieces is not copied for each.
Bytes extended(const Bytes& start, int64_t known, int64_t size);

}  // namespace serrate::runtime
