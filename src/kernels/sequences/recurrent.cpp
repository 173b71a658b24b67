#include "kernels/sequences/recurrent.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/parallel.h"
#include "kernels/copy.h"
#include "kernels/elementwise/float_runs.h"
#include "kernels/products/matmul.h"
#include "kernels/sequences/cell_steps.h"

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

/// One item of a batch.
struct Item {
  const RecurrentBatch* batch;
  int64_t index;
  int64_t length;
};

/// Whether cell_steps.h has a kernel for it.
bool is_usual(const Recurrence& recurrence, const RecurrentInputs& inputs) {
  for (size_t index = 0; index < recurrence.functions.size(); ++index) {
    if (recurrence.functions[index].kind != (index == 0 ? Kind::sigmoid : Kind::tanh)) return false;
  }
  if (inputs.gates.dtype != DType::float32 || recurrence.clip) return false;
  if (recurrence.cell == Cell::gru) return recurrence.resets_last;
  return recurrence.cell == Cell::lstm && !recurrence.couples_gates && inputs.extra.data == nullptr;
}

/// Takes some of the sequences through all their steps. They are held longest first, so that those that are still
/// running are one block of rows.
template <class T>
class Stepper {
 public:
  Stepper(const RecurrentInputs& first, const StateWeights& weights, const Recurrence& recurrence,
          std::vector<Item> items)
      : weights_(weights),
        recurrence_(recurrence),
        items_(std::move(items)),
        width_(first.gates.shape[2] / gate_count(recurrence.cell)),
        extra_(first.extra.as<T>()),
        scales_(first.scales.as<float>()),
        is_usual_(is_usual(recurrence, first)),
        states_(initial(&RecurrentInputs::state)),
        memories_(initial(&RecurrentInputs::memory)),
        sums_(states_.size() * gate_count(recurrence.cell)),
        products_(states_.size()) {}

  void run() {
    int64_t rows = std::ssize(items_);
    for (step_ = 0;; ++step_) {
      // As in ONNX Runtime, the last state of a sequence is quantised once more with those that go on.
      const int64_t previous_rows = rows;
      while (rows > 0 && items_[rows - 1].length <= step_) --rows;
      if (rows == 0) break;
      if (scales_ != nullptr) {
        weights_.integers().multiply_step(sums_.data(), states_.data(), previous_rows, scales_, step_);
      } else {
        weights_.multiply(0, sums_.data(), states_.data(), rows);
      }
      is_usual_ ? step_usual(rows) : step_any(rows);
    }
    for (int64_t row = 0; row < std::ssize(items_); ++row) {
      const auto& [batch, index, length] = items_[row];
      const Strided& states = batch->states;
      for (int64_t step = length; step < states.shape[0]; ++step) {
        std::fill_n(states.as<T>() + (step * states.shape[1] + index) * width_, width_, 0);
      }
      for (int64_t k = 0; k < width_; ++k) {
        batch->last_state.template as<T>()[index * width_ + k] = length > 0 ? state(row)[k] : 0;
        batch->last_memory.template as<T>()[index * width_ + k] = length > 0 ? memories_[row * width_ + k] : 0;
      }
    }
  }

 private:
  std::vector<T> initial(Strided RecurrentInputs::*input) const {
    std::vector<T> rows(items_.size() * width_);
    for (size_t row = 0; row < items_.size(); ++row) {
      const Strided& given = items_[row].batch->inputs.*input;
      if (given.data != nullptr) std::copy_n(given.as<T>() + items_[row].index * width_, width_, &rows[row * width_]);
    }
    return rows;
  }

  /// The row of a (steps, batch, any) block of the item's batch, at the current step.
  T* at_step(const Item& item, const Strided& block) const {
    const int64_t step = recurrence_.reverse ? item.length - 1 - step_ : step_;
    return block.as<T>() + (step * block.shape[1] + item.index) * block.shape[2];
  }
  const T* given(int64_t row) const { return at_step(items_[row], items_[row].batch->inputs.gates); }
  T* out(int64_t row) const { return at_step(items_[row], items_[row].batch->states); }
  T* state(int64_t row) { return &states_[row * width_]; }

  void step_usual(int64_t rows) {
    if constexpr (std::is_same_v<T, float>) {
      const bool is_gru = recurrence_.cell == Cell::gru;
      if (is_gru) weights_.multiply(1, products_.data(), states_.data(), rows);
      for (int64_t row = 0; row < rows; ++row) {
        const CellStep step{width_, &sums_[row * (is_gru ? 2 : 4) * width_], given(row), state(row), out(row)};
        is_gru ? step_usual_gru(step, &products_[row * width_], extra_)
               : step_usual_lstm(step, &memories_[row * width_]);
      }
    }
  }

  void step_any(int64_t rows) {
    if (recurrence_.cell == Cell::gru) step_gru(rows);
    for (int64_t row = 0; row < rows; ++row) {
      if (recurrence_.cell == Cell::plain) step_plain(row);
      if (recurrence_.cell == Cell::lstm) step_lstm(row);
      std::copy_n(state(row), width_, out(row));
    }
  }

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

  const StateWeights& weights_;
  const Recurrence& recurrence_;
  std::vector<Item> items_;
  int64_t width_;
  const T* extra_;
  const float* scales_;
  bool is_usual_;
  std::vector<T> states_;
  std::vector<T> memories_;
  std::vector<T> sums_;
  std::vector<T> products_;
  int64_t step_ = 0;
};

/// The longest comes first.
std::vector<Item> items_of(std::span<const RecurrentBatch> batches) {
  std::vector<Item> items;
  for (const RecurrentBatch& batch : batches) {
    const int64_t steps = batch.inputs.gates.shape[0];
    const auto* lengths = batch.inputs.lengths.as<int64_t>();
    for (int64_t index = 0; index < batch.inputs.gates.shape[1]; ++index) {
      const int64_t length = lengths != nullptr ? lengths[index] : steps;
      if (length < 0 || length > steps) fail(ErrorKind::value, "expected lengths from 0 to {}, got {}", steps, length);
      items.push_back({&batch, index, length});
    }
  }
  std::ranges::sort(items, std::greater(), &Item::length);
  return items;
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

void StateWeights::multiply(size_t part, void* out, const void* states, int64_t rows) const {
  const auto& [prepared, memory, plain] = parts_[part];
  if (prepared) return prepared->multiply({static_cast<float*>(out), static_cast<const float*>(states)}, rows, {});
  matmul(contiguous(out, plain.dtype, Dims{rows, plain.shape[1]}),
         contiguous(states, plain.dtype, Dims{rows, plain.shape[0]}), plain);
}

bool directions_suit_two_threads(int64_t steps, int64_t sequences, int64_t weights) {
  const double step_work = static_cast<double>(sequences) * static_cast<double>(weights);
  const bool uses_more = available_threads() > 2 && (sequences >= 3 * least_rows || step_work >= 3 * thread_work);
  return !uses_more && static_cast<double>(steps) * step_work >= thread_work;
}

void recur(std::span<const RecurrentBatch> batches, const StateWeights& weights, const Recurrence& recurrence) {
  const RecurrentInputs& first = batches[0].inputs;
  const int64_t width = batches[0].states.shape[2];
  if (width == 0) return;
  const std::vector<Item> items = items_of(batches);
  if (items.empty()) return;
  const int64_t work = items[0].length * first.gates.shape[2] * width;
  const int64_t most_parts = std::ssize(items) / std::max(thread_work / (work + 1), least_rows);
  // States that are quantised together must stay together, or the results would depend on the number of threads.
  const int64_t parts = first.scales.data != nullptr ? 1 : std::clamp<int64_t>(most_parts, 1, available_threads());
  parallel_each(parts, [&](int64_t part, int /*worker*/) {
    // Dealt out in turn, each thread's sequences are about as long as the others'.
    std::vector<Item> own;
    for (int64_t index = part; index < std::ssize(items); index += parts) own.push_back(items[index]);
    if (first.gates.dtype == DType::float32) {
      Stepper<float>(first, weights, recurrence, std::move(own)).run();
    } else {
      Stepper<double>(first, weights, recurrence, std::move(own)).run();
    }
  });
}

}  // namespace serrate::kernels
