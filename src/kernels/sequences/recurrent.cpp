#include "kernels/sequences/recurrent.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/parallel.h"
#include "kernels/copy.h"
#include "kernels/elementwise/float_runs.h"
#include "kernels/elementwise/quantize.h"
#include "kernels/products/matmul.h"

namespace serrate::kernels {
namespace {

using Kind = GateFunction::Kind;

/// Multiplications that are worth a thread.
constexpr int64_t thread_work = 1 << 18;
/// With fewer sequences than this for each thread, reading the weights is the cost, and threads share those instead.
constexpr int64_t least_rows = 4;

double apply(const GateFunction& function, double x) {
  const double alpha = function.alpha;
  switch (function.kind) {
    case Kind::sigmoid: return 1 / (1 + std::exp(-x));
    case Kind::tanh: return std::tanh(x);
    case Kind::relu: return x < 0 ? 0 : x;
    case Kind::softsign: return x / (1 + std::abs(x));
    case Kind::softplus: return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
    case Kind::leaky_relu: return x < 0 ? alpha * x : x;
    case Kind::thresholded_relu: return x <= alpha ? 0 : x;
    case Kind::elu: return x < 0 ? alpha * std::expm1(x) : x;
    case Kind::affine: return alpha * x + function.beta;
    case Kind::scaled_tanh: return alpha * std::tanh(function.beta * x);
    case Kind::hard_sigmoid: break;
  }
  return std::clamp(alpha * x + function.beta, 0.0, 1.0);
}

template <class T>
void activate(const GateFunction& function, T* x, int64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    if (function.kind == Kind::sigmoid) return float_run(Unary::sigmoid)(x, x, count);
    if (function.kind == Kind::tanh) return float_run(Unary::tanh)(x, x, count);
    if (function.kind == Kind::relu) return float_run(Unary::relu)(x, x, count);
  }
  for (int64_t k = 0; k < count; ++k) x[k] = static_cast<T>(apply(function, x[k]));
}

/// Takes some of the sequences through all their steps. They are held longest first, so that those that are still
/// running are one block of rows.
template <class T>
class Stepper {
 public:
  Stepper(const RecurrentInputs& inputs, const StateWeights& weights, const Recurrence& recurrence,
          std::vector<int64_t> sequences)
      : inputs_(inputs),
        weights_(weights),
        recurrence_(recurrence),
        sequences_(std::move(sequences)),
        width_(inputs.gates.shape[2] / gate_count(recurrence.cell)),
        extra_(inputs.extra.as<T>()),
        states_(initial(inputs.state)),
        memories_(initial(inputs.memory)),
        sums_(states_.size() * gate_count(recurrence.cell)),
        products_(states_.size()) {}

  void run(const Strided& states, const Strided& last_state, const Strided& last_memory) {
    int64_t rows = std::ssize(sequences_);
    for (step_ = 0;; ++step_) {
      // As in ONNX Runtime, the last state of a sequence is quantised once more with those that go on.
      const int64_t previous_rows = rows;
      while (rows > 0 && length(rows - 1) <= step_) --rows;
      if (rows == 0) break;
      const float* scales = inputs_.scales.as<float>();
      weights_.multiply(0, sums_.data(), states_.data(), scales != nullptr ? previous_rows : rows, scales);
      if (recurrence_.cell == Cell::gru) step_gru(rows);
      for (int64_t row = 0; row < rows; ++row) {
        if (recurrence_.cell == Cell::plain) step_plain(row);
        if (recurrence_.cell == Cell::lstm) step_lstm(row);
        std::copy_n(state(row), width_, states.as<T>() + place(row) * width_);
      }
    }
    for (int64_t row = 0; row < std::ssize(sequences_); ++row) {
      const int64_t sequence = sequences_[row];
      for (int64_t step = length(row); step < states.shape[0]; ++step) {
        std::fill_n(states.as<T>() + (step * states.shape[1] + sequence) * width_, width_, 0);
      }
      for (int64_t k = 0; k < width_; ++k) {
        last_state.as<T>()[sequence * width_ + k] = length(row) > 0 ? state(row)[k] : 0;
        last_memory.as<T>()[sequence * width_ + k] = length(row) > 0 ? memories_[row * width_ + k] : 0;
      }
    }
  }

 private:
  std::vector<T> initial(const Strided& given) const {
    std::vector<T> rows(sequences_.size() * width_);
    for (size_t row = 0; row < sequences_.size() && given.data != nullptr; ++row) {
      std::copy_n(given.as<T>() + sequences_[row] * width_, width_, &rows[row * width_]);
    }
    return rows;
  }

  int64_t length(int64_t row) const { return inputs_.lengths.as<int64_t>()[sequences_[row]]; }
  /// Among all (steps, batch), at the current step.
  int64_t place(int64_t row) const {
    return (recurrence_.reverse ? length(row) - 1 - step_ : step_) * inputs_.gates.shape[1] + sequences_[row];
  }
  const T* given(int64_t row) const { return inputs_.gates.as<T>() + place(row) * inputs_.gates.shape[2]; }
  T* state(int64_t row) { return &states_[row * width_]; }

  /// `sums = function(clip(sums + addend))`.
  void open(size_t function, T* sums, const T* addend, int64_t count) const {
    for (int64_t k = 0; k < count; ++k) sums[k] += addend[k];
    if (recurrence_.clip) {
      const auto bound = static_cast<T>(*recurrence_.clip);
      for (int64_t k = 0; k < count; ++k) sums[k] = std::clamp(sums[k], -bound, bound);
    }
    activate(recurrence_.functions[function], sums, count);
  }

  void step_plain(int64_t row) {
    open(0, &sums_[row * width_], given(row), width_);
    std::copy_n(&sums_[row * width_], width_, state(row));
  }

  void step_gru(int64_t rows) {
    const int64_t width = width_;
    const bool resets_last = recurrence_.resets_last;
    // A GRU has no memory, so that room holds the states after their reset.
    for (int64_t row = 0; row < rows; ++row) {
      T* gates = &sums_[row * 2 * width];
      open(0, gates, given(row), 2 * width);
      const T* previous = state(row);
      for (int64_t k = 0; k < width && !resets_last; ++k) memories_[row * width + k] = gates[width + k] * previous[k];
    }
    weights_.multiply(1, products_.data(), (resets_last ? states_ : memories_).data(), rows);
    for (int64_t row = 0; row < rows; ++row) {
      const T* gates = &sums_[row * 2 * width];
      T* fresh = &products_[row * width];
      T* current = state(row);
      for (int64_t k = 0; k < width && extra_ != nullptr; ++k) fresh[k] += extra_[k];
      for (int64_t k = 0; k < width && resets_last; ++k) fresh[k] *= gates[width + k];
      open(1, fresh, given(row) + 2 * width, width);
      for (int64_t k = 0; k < width; ++k) current[k] = (1 - gates[k]) * fresh[k] + gates[k] * current[k];
    }
  }

  void step_lstm(int64_t row) {
    const int64_t width = width_;
    T* memory = &memories_[row * width];
    T* gates = &sums_[row * 4 * width];
    const auto gate = [&](int64_t index, size_t function) {
      T* sums = gates + index * width;
      if (extra_ != nullptr && function == 0) {
        for (int64_t k = 0; k < width; ++k) sums[k] += extra_[index * width + k] * memory[k];
      }
      open(function, sums, given(row) + index * width, width);
      return sums;
    };
    const T* input = gate(0, 0);
    T* forget = gate(2, 0);
    const T* fresh = gate(3, 1);
    for (int64_t k = 0; k < width && recurrence_.couples_gates; ++k) forget[k] = 1 - input[k];
    for (int64_t k = 0; k < width; ++k) memory[k] = forget[k] * memory[k] + input[k] * fresh[k];
    const T* output = gate(1, 0);
    T* current = state(row);
    std::copy_n(memory, width, current);
    activate(recurrence_.functions[2], current, width);
    for (int64_t k = 0; k < width; ++k) current[k] *= output[k];
  }

  const RecurrentInputs& inputs_;
  const StateWeights& weights_;
  const Recurrence& recurrence_;
  std::vector<int64_t> sequences_;
  int64_t width_;
  const T* extra_;
  std::vector<T> states_;
  std::vector<T> memories_;
  std::vector<T> sums_;
  std::vector<T> products_;
  int64_t step_ = 0;
};

void multiply_quantized(const PreparedIntegers& weights, void* out, const void* states, int64_t rows,
                        const float* scales) {
  const Dims shape = {rows, weights.depth()};
  float step = 0;
  uint8_t zero = 0;
  std::vector<uint8_t> bytes(element_count(shape));
  const Strided floats = contiguous(states, DType::float32, shape);
  const Strided quantized = contiguous(bytes.data(), DType::uint8, shape);
  const Strided step_block = contiguous(&step, DType::float32, {});
  const Strided zero_block = contiguous(&zero, DType::uint8, {});
  fit_quantization(step_block, zero_block, floats);
  quantize(quantized, floats, step_block, zero_block, DType::float32);
  weights.multiply(static_cast<std::byte*>(out), quantized, zero_block, {step, scales});
}

std::vector<int64_t> checked_lengths(const RecurrentInputs& inputs) {
  const int64_t steps = inputs.gates.shape[0];
  std::vector<int64_t> lengths(inputs.gates.shape[1], steps);
  if (inputs.lengths.data != nullptr) std::copy_n(inputs.lengths.as<int64_t>(), lengths.size(), lengths.begin());
  for (const int64_t length : lengths) {
    if (length < 0 || length > steps) fail(ErrorKind::value, "expected lengths from 0 to {}, got {}", steps, length);
  }
  return lengths;
}

}  // namespace

StateWeights::StateWeights(Cell cell, const Strided& weights) {
  const int64_t width = weights.shape[1];
  if (width == 0) return;
  std::byte* start = weights.data;
  for (const int64_t gates : cell == Cell::gru ? Dims{2, 1} : Dims{gate_count(cell)}) {
    const Strided transposed{start, weights.dtype, {width, gates * width}, {1, width}};
    const int64_t bytes = gates * width * width * itemsize(weights.dtype);
    start += bytes;
    Part& part = parts_.emplace_back();
    if (weights.dtype == DType::float32) {
      part.prepared.emplace(transposed);
      continue;
    }
    part.memory = allocate(bytes);
    part.plain = contiguous(part.memory.get(), weights.dtype, transposed.shape);
    copy(part.plain, transposed);
  }
}

void StateWeights::multiply(size_t part, void* out, const void* states, int64_t rows, const float* scales) const {
  if (integers_) return multiply_quantized(*integers_, out, states, rows, scales);
  const auto& [prepared, memory, plain] = parts_[part];
  if (prepared) return prepared->multiply({static_cast<float*>(out), static_cast<const float*>(states)}, rows, {});
  matmul(contiguous(out, plain.dtype, Dims{rows, plain.shape[1]}),
         contiguous(states, plain.dtype, Dims{rows, plain.shape[0]}), plain);
}

void recur(const Strided& states, const Strided& last_state, const Strided& last_memory, const RecurrentInputs& inputs,
           const StateWeights& weights, const Recurrence& recurrence) {
  if (element_count(last_state.shape) == 0) return;
  const std::vector<int64_t> lengths = checked_lengths(inputs);
  RecurrentInputs complete = inputs;
  complete.lengths = contiguous(lengths.data(), DType::int64, Dims{std::ssize(lengths)});
  const int64_t work = inputs.gates.shape[0] * inputs.gates.shape[2] * states.shape[2];
  // States that are quantised together must stay together, or the results would depend on the number of threads.
  const int64_t grain =
      inputs.scales.data != nullptr ? std::ssize(lengths) : std::max(thread_work / (work + 1), least_rows);
  parallel_for(std::ssize(lengths), grain, [&](int64_t begin, int64_t end) {
    std::vector<int64_t> sequences;
    for (int64_t sequence = begin; sequence < end; ++sequence) sequences.push_back(sequence);
    std::sort(sequences.begin(), sequences.end(), [&](int64_t a, int64_t b) { return lengths[a] > lengths[b]; });
    if (states.dtype == DType::float32) {
      Stepper<float>(complete, weights, recurrence, std::move(sequences)).run(states, last_state, last_memory);
    } else {
      Stepper<double>(complete, weights, recurrence, std::move(sequences)).run(states, last_state, last_memory);
    }
  });
}

}  // namespace serrate::kernels
