#pragma once

// Linear layers of a float model in int8. The weights have a scale for each column, the data one for each row, and the
// sums are exact. So a row's result has the same bits whatever rows come with it, on any number of threads.

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "kernels/intervals.h"
#include "kernels/products/int8_rows.h"
#include "kernels/products/integer_matmul.h"

namespace serrate::kernels {

/// A sum of more products of bytes could overflow.
constexpr int64_t deepest_int8_matrix = 1 << 16;

struct WeightSurvey {
  /// How much each row matters: its root mean square, once every column has length 1.
  std::vector<double> strengths;
  /// Whether a few weights of some column are so large that the rounding would drown nearly all its others.
  bool has_outliers = false;
};

/// Of weights of shape (depth, columns). Nothing if one is not finite, or nearly so.
std::optional<WeightSurvey> survey_weights(const Strided& weights);

class Int8Matrix {
 public:
  /// `weights` is row-major float32 (depth, columns), and passes `survey_weights`. Its data come from `quantizer`.
  Int8Matrix(const Strided& weights, std::shared_ptr<const RowQuantizer> quantizer);

  const RowQuantizer& quantizer() const { return *quantizer_; }
  int64_t columns() const { return std::ssize(scales_); }

  /// Adds what the quantiser's centres take away to a layer's bias. `multiply` needs such an epilogue.
  Epilogue completed(Epilogue epilogue) const;

  void multiply(float* out, const QuantizedRows& x, int64_t rows, const Epilogue& epilogue,
                const float* residual) const;
  /// The same, with the result quantised for the next layer while it is in the cache.
  void multiply(const QuantizedRows& out, const RowQuantizer& next, const QuantizedRows& x, int64_t rows,
                const Epilogue& epilogue, const float* residual) const;

 private:
  /// Also finds the scales and the offsets.
  PreparedIntegers round_weights(const Strided& weights);
  void round_strip(const Strided& weights, Interval columns, float* strip, int8_t* out);

  std::shared_ptr<const RowQuantizer> quantizer_;
  std::vector<float> scales_;
  /// The centres times the weights.
  std::vector<float> offsets_;
  PreparedIntegers integers_;
};

/// Shares rows out to threads in runs that fit the first-level cache, and quantises the floats that `produce(rows,
/// scratch)` points at. It may write them to `scratch`.
void quantize_rows(const QuantizedRows& out, const RowQuantizer& quantizer, int64_t rows,
                   FunctionRef<const float*(Interval, float*)> produce);

}  // namespace serrate::kernels
