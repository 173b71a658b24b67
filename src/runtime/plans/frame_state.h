#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "ops/operator.h"
#include "runtime/plans/slot.h"

namespace serrate::runtime {

/// What a frame keeps from one run to the next. A model that is called step by step, like the body of a loop, mostly
/// meets the shapes that it has just had, and then neither runs a shape rule nor allocates anything but its values.
struct FrameState {
  /// What the shape rule of a node has last led to. The shapes themselves are still in the slots of its results.
  struct Memo {
    /// It holds while the state has this epoch.
    uint64_t epoch = 0;
    /// Whether it is for one call over many samples.
    bool is_joint = false;
    bool is_view = false;
    /// The inputs and then the results of the call, whose addresses are set anew each time.
    std::vector<Strided> blocks;
  };

  std::vector<Slot> slots;
  std::vector<Memo> memos;
  /// Those of all samples.
  std::vector<int64_t> symbols;

  /// Grows when a run has other symbols, or another number of samples, than the last.
  uint64_t epoch = 1;
  size_t last_count = 0;
  std::vector<int64_t> last_symbols;
  size_t most_count = 0;

  // Kept from node to node, to spare allocations.
  std::vector<ops::Operand> operands;
  std::vector<const ops::Operand*> operand_pointers;
  std::vector<Strided> blocks;
  std::vector<ops::SampleOffsets> offsets;
};

/// The idle states of one plan's frames, which hold no values. Safe to share between threads.
class FrameStates {
 public:
  struct Return {
    FrameStates* pool;
    void operator()(FrameState* state) const;
  };
  using Lease = std::unique_ptr<FrameState, Return>;

  Lease lease();

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<FrameState>> idle_;
};

}  // namespace serrate::runtime
