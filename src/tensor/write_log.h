#pragma once

// How a write through one tensor reaches the metadata of the others that share its elements.
//
// Nothing keeps a list of a tensor's views, since that would slow down every view. Instead, a write notes which records
// went to which addresses, and when. A tensor that finds notes newer than its metadata compares them with its own:
//
//     row = x[0]        row and x both say that bytes 0 to 8 are sample "a", as of time 0
//     row[:] = y[2]     the log notes at time 1: id = "c" went to bytes 0 to 8
//     x.meta["id"]      x is behind. Its first row overlaps a note with another id, so that row becomes mixed
//
// A later note replaces the earlier ones for its bytes, so the log grows with the memory and not with the writes.

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "tensor/layout/layout.h"

namespace serrate::tensor {

/// Where the offsets of a layout start, and the size of their unit.
struct Address {
  intptr_t first = 0;
  int64_t itemsize = 1;
};

/// The records that were written to one block of memory. Safe to share between threads.
class WriteLog {
 public:
  WriteLog();
  WriteLog(const WriteLog&) = delete;
  WriteLog& operator=(const WriteLog&) = delete;
  ~WriteLog();

  /// A clock for all logs, which ticks once for each logged write.
  static uint64_t now() { return clock_.load(std::memory_order_relaxed); }
  uint64_t last_write() const { return last_write_.load(); }

  /// Notes that `values`, which lie on the axes of the selection, were written to `target`. That has the metadata which
  /// `written` gave, and had seen the writes up to `since`. Gives the time up to which it has seen them now.
  uint64_t record(Address address, const Layout& target, const Selection& selection, const Layout& values,
                  uint64_t since);

  /// The metadata after the writes that came later than `since`, or nothing if they do not change it.
  std::optional<Metadata> catch_up(Address address, const Layout& layout, uint64_t since) const;

 private:
  struct Notes;
  static inline std::atomic<uint64_t> clock_ = 0;
  std::atomic<uint64_t> last_write_ = 0;
  std::unique_ptr<Notes> notes_;
};

Address address_of(const Tensor& x);
/// Null until something has been logged.
WriteLog* find_write_log(const Tensor& x);
/// The log of the tensor's memory. If it has none yet, it gets `log`, or a new one. Null for read-only memory.
std::shared_ptr<WriteLog> write_log_of(const Tensor& x, std::shared_ptr<WriteLog> log = {});

}  // namespace serrate::tensor
