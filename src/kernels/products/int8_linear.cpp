#include "kernels/products/int8_linear.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "base/parallel.h"
#include "kernels/spare_memory.h"

namespace serrate::kernels {
namespace {

/// The weights are rotated and rounded so many columns at a time.
constexpr int64_t rounded_strip = 64;
/// Results wait for their quantisation in the second-level cache, beside the weights that pass through it.
constexpr int64_t waiting_floats = 96 << 10;
constexpr int64_t run_floats = 3 << 10;
/// Elements that are worth a thread.
constexpr int64_t quantizing_grain = 1 << 14;

float* floats_in(const SpareMemory::Block& block) { return reinterpret_cast<float*>(block.data.get()); }

}  // namespace

std::optional<WeightSurvey> survey_weights(const Strided& weights) {
  const int64_t depth = weights.shape[0];
  const int64_t columns = weights.shape[1];
  std::vector<double> squares(columns);
  for (int64_t k = 0; k < depth; ++k) {
    const float* row = weights.as<float>() + k * columns;
    for (int64_t column = 0; column < columns; ++column) squares[column] += double{row[column]} * row[column];
  }
  if (!std::ranges::all_of(squares, [](double square) { return square < 1e40; })) return std::nullopt;
  std::vector<float> inverses(columns);
  for (int64_t column = 0; column < columns; ++column) {
    inverses[column] = squares[column] > 1e-60 ? static_cast<float>(1 / std::sqrt(squares[column])) : 0;
  }
  WeightSurvey survey{.strengths = std::vector<double>(depth)};
  // A weight is faint below a sixteenth of its column's root mean square. Zeros lose nothing, and do not count.
  const float faint_square = 1 / (256 * static_cast<float>(depth));
  std::vector<int32_t> zeros(columns);
  std::vector<int32_t> faint(columns);
  for (int64_t k = 0; k < depth; ++k) {
    // Several sums side by side let the compiler use vectors.
    std::array<float, rounded_strip> sums{};
    for (int64_t first = 0; first < columns; first += rounded_strip) {
      const float* row = weights.as<float>() + k * columns + first;
      for (int64_t column = 0; column < std::min(rounded_strip, columns - first); ++column) {
        const float share = row[column] * inverses[first + column];
        sums[column] += share * share;
        zeros[first + column] += share == 0 ? 1 : 0;
        faint[first + column] += share * share < faint_square ? 1 : 0;
      }
    }
    survey.strengths[k] = std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0) / static_cast<double>(columns));
  }
  for (int64_t column = 0; column < columns; ++column) {
    survey.has_outliers =
        survey.has_outliers || 8 * int64_t{faint[column] - zeros[column]} > 7 * (depth - zeros[column]);
  }
  return survey;
}

Int8Matrix::Int8Matrix(const Strided& weights, std::shared_ptr<const RowQuantizer> quantizer)
    : quantizer_(std::move(quantizer)),
      scales_(weights.shape[1]),
      offsets_(weights.shape[1]),
      integers_(round_weights(weights)) {}

PreparedIntegers Int8Matrix::round_weights(const Strided& weights) {
  const Dims shape = {quantizer_->padded_depth(), columns()};
  const Bytes rounded = allocate(element_count(shape));
  parallel_for(divide_up(columns(), rounded_strip), 4, [&](int64_t begin, int64_t end) {
    std::vector<float> strip(shape[0] * rounded_strip);
    for (int64_t first = begin * rounded_strip; first < end * rounded_strip; first += rounded_strip) {
      round_strip(weights, {first, std::min(first + rounded_strip, columns())}, strip.data(),
                  reinterpret_cast<int8_t*>(rounded.get()));
    }
  });
  const int8_t zero = 0;
  return {contiguous(rounded.get(), DType::int8, shape), contiguous(&zero, DType::int8, Dims{}), quantizer_->kernel()};
}

void Int8Matrix::round_strip(const Strided& weights, Interval columns, float* __restrict strip,
                             int8_t* __restrict out) {
  const RowQuantizer& form = *quantizer_;
  const int64_t stride = weights.shape[1];
  const int64_t count = columns.size();
  std::array<double, rounded_strip> offsets{};
  std::fill(strip + form.depth() * rounded_strip, strip + form.padded_depth() * rounded_strip, 0.0F);
  for (int64_t k = 0; k < form.depth(); ++k) {
    const float* row = weights.as<float>() + k * stride + columns.begin;
    // H × H is the identity times the size of a block.
    const float inverse = 1 / (form.factors()[k] * static_cast<float>(form.block()));
    const double centre = form.centres()[k];
    for (int64_t column = 0; column < count; ++column) strip[k * rounded_strip + column] = row[column] * inverse;
    for (int64_t column = 0; column < count && centre != 0; ++column) offsets[column] += centre * row[column];
    std::fill(strip + k * rounded_strip + count, strip + (k + 1) * rounded_strip, 0.0F);
  }
  rotate_columns(strip, form.padded_depth(), rounded_strip, form.block());

  std::array<float, rounded_strip> largest{};
  for (int64_t k = 0; k < form.padded_depth(); ++k) {
    for (int64_t column = 0; column < rounded_strip; ++column) {
      largest[column] = std::max(largest[column], std::abs(strip[k * rounded_strip + column]));
    }
  }
  std::array<float, rounded_strip> inverses{};
  for (int64_t column = 0; column < count; ++column) {
    scales_[columns.begin + column] = largest[column] / 127;
    offsets_[columns.begin + column] = static_cast<float>(offsets[column]);
    inverses[column] = largest[column] > 1e-35F ? 127 / largest[column] : 0;
  }
  for (int64_t k = 0; k < form.padded_depth(); ++k) {
    for (int64_t column = 0; column < count; ++column) {
      const float steps = strip[k * rounded_strip + column] * inverses[column];
      out[k * stride + columns.begin + column] = static_cast<int8_t>(steps + std::copysign(0.5F, steps));
    }
  }
}

Epilogue Int8Matrix::completed(Epilogue epilogue) const {
  epilogue.shift.resize(offsets_.size());
  for (size_t column = 0; column < offsets_.size(); ++column) epilogue.shift[column] += offsets_[column];
  return epilogue;
}

void Int8Matrix::multiply(float* out, const QuantizedRows& x, int64_t rows, const Epilogue& epilogue,
                          const float* residual) const {
  integers_.multiply(reinterpret_cast<std::byte*>(out),
                     IntegerRows{.count = rows, .words = x.elements, .zeros = x.zeros, .scales = x.scales},
                     {.columns = scales_.data()}, epilogue, residual);
}

void Int8Matrix::multiply(const QuantizedRows& out, const RowQuantizer& next, const QuantizedRows& x, int64_t rows,
                          const Epilogue& epilogue, const float* residual) const {
  const int64_t width = columns();
  // An activation is faster on whole rows than on those of a panel.
  const Epilogue bias{.shift = epilogue.shift};
  const RowActivation activate(epilogue, 0);
  const auto run_block = [&](Interval block) {
    thread_local SpareMemory spare;
    SpareMemory::Block scratch = spare.take(checked_multiply(block.size(), width * int64_t{sizeof(float)}));
    float* results = floats_in(scratch);
    multiply(results, quantizer_->from_row(x, block.begin), block.size(), bias,
             residual != nullptr ? residual + block.begin * width : nullptr);
    quantize_rows(next.from_row(out, block.begin), next, block.size(), [&](Interval run, float* /*unused*/) {
      for (int64_t row = run.begin; row < run.end; ++row) activate(results + row * width, width);
      return results + run.begin * width;
    });
    spare.keep(std::move(scratch));
  };

  // Each block reads all the weights, so it needs some rows however wide it is. One block alone gets all threads.
  const int64_t tile = quantizer_->kernel().rows;
  const int64_t tiles = divide_up(rows, tile);
  const int64_t wanted = divide_up(tiles, std::max<int64_t>(waiting_floats / width, 64) / tile);
  const int64_t threads = available_threads();
  const int64_t blocks = wanted < threads ? std::min<int64_t>(wanted, 1) : std::min(round_up(wanted, threads), tiles);
  parallel_each(blocks, [&](int64_t index, int /*worker*/) {
    const Interval part = share(tiles, index, blocks);
    run_block({part.begin * tile, std::min(part.end * tile, rows)});
  });
}

void quantize_rows(const QuantizedRows& out, const RowQuantizer& quantizer, int64_t rows,
                   FunctionRef<const float*(Interval, float*)> produce) {
  const int64_t depth = quantizer.depth();
  const int64_t run = std::max<int64_t>(run_floats / depth, 1);
  parallel_for(rows, quantizing_grain / depth, [&](int64_t begin, int64_t end) {
    const ThreadScope alone(1);
    thread_local SpareMemory spare;
    SpareMemory::Block scratch = spare.take(run * depth * int64_t{sizeof(float)});
    for (int64_t row = begin; row < end; row += run) {
      const Interval part{row, std::min(row + run, end)};
      quantizer.quantize(quantizer.from_row(out, row), produce(part, floats_in(scratch)), part.size());
    }
    spare.keep(std::move(scratch));
  });
}

}  // namespace serrate::kernels
