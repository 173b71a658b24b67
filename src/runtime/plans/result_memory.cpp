#include "runtime/plans/result_memory.h"

#include <algorithm>
#include <bit>
#include <list>
#include <mutex>

namespace serrate::runtime {
namespace {

/// malloc keeps smaller blocks by itself, and larger ones get huge pages.
constexpr int64_t smallest_spare = int64_t{64} << 10;
constexpr int64_t largest_spare = int64_t{8} << 20;
constexpr int64_t most_spare_bytes = int64_t{64} << 20;

struct Spare {
  Bytes data;
  int64_t size;
};
/// A block moves between lists, so giving it back allocates nothing.
using Spares = std::list<Spare>;

/// Nobody waits for its lock, so a child that inherits it locked only does without.
class SpareResults {
 public:
  /// One block, or none.
  Spares take(int64_t size) {
    Spares taken;
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return taken;
    const auto found = std::ranges::find(spares_, size, &Spare::size);
    if (found == spares_.end()) return taken;
    taken.splice(taken.begin(), spares_, found);
    bytes_ -= size;
    return taken;
  }

  /// Takes the one block, and leaves the oldest ones that no longer fit in its place.
  void keep(Spares& given) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    bytes_ += given.front().size;
    spares_.splice(spares_.begin(), given);
    while (bytes_ > most_spare_bytes) {
      bytes_ -= spares_.back().size;
      given.splice(given.begin(), spares_, std::prev(spares_.end()));
    }
  }

 private:
  std::mutex mutex_;
  /// The latest first.
  Spares spares_;
  int64_t bytes_ = 0;
};

SpareResults& spare_results() {
  // Never destroyed, because results may outlive the statics.
  static auto* const spares = new SpareResults;
  return *spares;
}

struct LentResult {
  explicit LentResult(Spares taken) : block(std::move(taken)) {}
  LentResult(const LentResult&) = delete;
  LentResult& operator=(const LentResult&) = delete;
  ~LentResult() { spare_results().keep(block); }

  Spares block;
};

}  // namespace

Bytes allocate_result(int64_t size) {
  if (size < smallest_spare || size > largest_spare) return allocate(size);
  // Sizes come in steps of at most an eighth, so that a cache which grows by a token finds the blocks of before.
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size)) / 8);
  const int64_t room = (size + step - 1) / step * step;
  Spares block = spare_results().take(room);
  if (block.empty()) block.push_back({allocate(room), room});
  std::byte* const data = block.front().data.get();
  return {data, Storage{std::make_shared<const LentResult>(std::move(block))}};
}

}  // namespace serrate::runtime
