#pragma once

// One direction of a recurrent layer. The products with its inputs are made beforehand, for all steps at once.

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/memory.h"
#include "base/strided.h"
#include "kernels/products/integer_matmul.h"
#include "kernels/products/linear.h"

namespace serrate::kernels {

/// The gates lie side by side in ONNX's order: update, reset, new for a GRU; input, output, forget, new for an LSTM.
enum class Cell { plain, gru, lstm };

constexpr int64_t gate_count(Cell cell) { return cell == Cell::plain ? 1 : cell == Cell::gru ? 3 : 4; }

struct GateFunction {
  enum class Kind {
    sigmoid,
    tanh,
    relu,
    softsign,
    softplus,
    leaky_relu,
    thresholded_relu,
    elu,
    affine,
    scaled_tanh,
    hard_sigmoid,
  };

  Kind kind = Kind::tanh;
  double alpha = 0;
  double beta = 0;
};

/// The weights that multiply the state.
class StateWeights {
 public:
  /// `weights` is row-major (gates · width, width), and float32 or float64. It is copied.
  StateWeights(Cell cell, const Strided& weights);
  /// For an LSTM: bytes of (width, gates · width), with one zero point or one for each column.
  StateWeights(const Strided& weights, const Strided& zeros) : integers_(std::in_place, weights, zeros) {}

  /// `out = states × weightsᵀ`, for part 0. A GRU keeps its new gate apart, as part 1.
  void multiply(size_t part, void* out, const void* states, int64_t rows) const;
  /// What multiplies instead, if the weights are bytes.
  const PreparedIntegers& integers() const { return integers_.value(); }

 private:
  struct Part {
    std::optional<PreparedMatrix> prepared;
    /// Float64 weights, transposed.
    Bytes memory;
    Strided plain;
  };
  std::vector<Part> parts_;
  std::optional<PreparedIntegers> integers_;
};

struct Recurrence {
  Cell cell = Cell::plain;
  /// For the gates, then for the new value, then for an LSTM's output. A plain cell has one.
  std::vector<GateFunction> functions;
  /// Bounds what goes into the gates.
  std::optional<double> clip;
  bool reverse = false;
  /// An LSTM forgets as much as it takes in; a GRU resets after its product.
  bool couples_gates = false;
  bool resets_last = false;
};

/// All row-major and of the weights' type. Those with null data count as zeros, or as full lengths.
struct RecurrentInputs {
  /// (steps, batch, gates · width), with the biases.
  Strided gates;
  /// Int64 (batch). Throws if one is not between 0 and the number of steps.
  Strided lengths;
  /// (batch, width).
  Strided state;
  Strided memory;
  /// An LSTM's peepholes (3 · width), or the bias (width) of a GRU's last product.
  Strided extra;
  /// For weights in bytes: float32 (gates · width).
  Strided scales;
};

/// A batch of sequences, and where its results go. `states` is (steps, batch, width), and the other two (batch, width).
/// Steps past a length give zeros, and so do the last state and memory of an empty sequence.
struct RecurrentBatch {
  Strided states;
  Strided last_state;
  Strided last_memory;
  RecurrentInputs inputs;
};

/// The sequences of all batches step together, so that they share each reading of the weights. They all take the
/// `extra` and the `scales` of the first.
void recur(std::span<const RecurrentBatch> batches, const StateWeights& weights, const Recurrence& recurrence);

/// Whether a layer is quickest with a thread for each direction: that is worth waking one, and `recur` would use no
/// more than two. `weights` counts those of one direction's state.
bool directions_suit_two_threads(int64_t steps, int64_t sequences, int64_t weights);

}  // namespace serrate::kernels
