#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/memory.h"
#include "base/strided.h"
#include "serrate/model.h"

namespace serrate::runtime {

/// Gathers one output of all samples into a batch.
///
/// Where the types tell a sample's shape beforehand, its result goes straight to its place. A result whose shape only
/// the data decides is held apart until `lay_out`.
class Collector {
 public:
  /// `dropped_axis` is the model's batch axis in this output, if it has one.
  Collector(const ValueInfo& output, std::optional<int> dropped_axis, int64_t count);

  const std::string& name() const { return output_.name; }

  /// Says the shape that the model will give for a sample. Only one thread may call it.
  void expect(int64_t sample, std::span<const int64_t> shape);
  /// Makes room for `hold`.
  void expect_unknown() { held_.resize(count_); }
  /// Keeps a copy of a result that was not expected. Threads may call it for different samples.
  void hold(int64_t sample, const Strided& result);

  /// Allocates the batch, once every sample is expected or held.
  void lay_out();
  /// Writes a result that was expected. Threads may call it for different samples.
  void write(int64_t sample, const Strided& result) const;
  /// Where the result goes that was expected with this shape, for a caller that writes it in parts.
  Strided place(int64_t sample, const Dims& shape) const {
    return contiguous(data_.get() + offsets_[sample], output_.dtype, shape);
  }

  Tensor finish() &&;
  /// In place of `finish`, for a batch of no samples. `shape` has -1 for each length that is unknown.
  Tensor none(std::span<const int64_t> shape) &&;

 private:
  struct Held {
    Dims shape;
    Bytes data;
  };

  const ValueInfo& output_;
  std::optional<int> dropped_axis_;
  int64_t count_;
  /// For each axis, a single length while all samples agree on it, and otherwise one for each sample.
  std::vector<std::vector<int64_t>> lengths_;
  std::vector<Held> held_;
  std::vector<int64_t> offsets_;
  Bytes data_;
};

}  // namespace serrate::runtime
