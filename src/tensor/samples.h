#pragma once

// The tensor as models see it: plain blocks, and batches of them.

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/dims.h"
#include "base/memory.h"
#include "base/strided.h"
#include "serrate/tensor.h"

namespace serrate::tensor {

/// The elements of `x` in row-major order, aligned for their type: its own memory if they lie so, else a copy.
struct DenseValues {
  Bytes data;
  Dims shape;
};

/// Throws an `ErrorKind::value` where lengths differ.
DenseValues dense_values(const Tensor& x);

/// A writable tensor over row-major elements.
Tensor from_dense(Bytes data, DType dtype, std::span<const int64_t> shape);

/// Reads the samples `batch[i]` without making a tensor of each. Safe to share between threads.
class SampleReader {
 public:
  /// `batch` has at least one axis.
  explicit SampleReader(const Tensor& batch);

  /// Throws an `ErrorKind::value` if lengths differ within the sample.
  Dims shape(int64_t sample) const;
  /// Writes the sample's elements in row-major order.
  void read(int64_t sample, std::byte* out) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// A writable batch over `count` row-major samples that lie one after the other in `data`.
///
/// `lengths` has a list for each axis of a sample: either one length, which makes a regular axis, or `count` of them,
/// which make a ragged one (so an empty list makes a ragged axis in a batch of none).
Tensor from_samples(Bytes data, DType dtype, int64_t count, std::vector<std::vector<int64_t>> lengths);

/// Gives `result` the entries that belong to whole samples of `batches`: whole-tensor entries and columns on axis 0,
/// joined as for several operands. All have the same length on axis 0.
void carry_sample_metadata(Tensor& result, std::span<const Tensor> batches);

/// For a result that gets none of the entries of its inputs. It remembers them unseen, so that it cannot later take the
/// record of another sample.
void remember_input(Tensor& result, const Tensor& input);

}  // namespace serrate::tensor
