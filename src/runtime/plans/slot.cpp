#include "runtime/plans/slot.h"

#include <algorithm>

#include "base/fail.h"
#include "base/types.h"

namespace serrate::runtime {
namespace {

/// The deleter of what `extended` gives.
struct Room {
  void operator()(std::byte* /*data*/) noexcept { memory = nullptr; }

  Bytes memory;
  int64_t capacity;
  /// Some value may read the bytes up to here.
  int64_t used;
};

}  // namespace

void Slot::reset(DType type, size_t axes) {
  dtype = type;
  rank = axes;
  lengths.clear();
  offsets.assign(1, 0);
}

void Slot::append(std::span<const int64_t> shape) {
  for (const int64_t length : shape) {
    if (length < 0) fail(ErrorKind::value, "{} is no shape", shape_text(shape));
    lengths.push_back(length);
  }
  offsets.push_back(checked_add(offsets.back(), checked_multiply(element_count(shape), itemsize(dtype))));
}

void Slot::repeat_last() {
  for (size_t axis = 0; axis < rank; ++axis) lengths.push_back(lengths[lengths.size() - rank]);
  offsets.push_back(checked_add(offsets.back(), offsets.back() - offsets[offsets.size() - 2]));
}

void pick(Slot& picked, const Column& column, std::span<const size_t> samples, backends::Workspace& workspace,
          bool must_copy) {
  const Slot& source = *column.slot;
  picked.reset(source.dtype, source.rank);
  bool is_run = !must_copy && (column.varies || samples.size() == 1);
  for (size_t place = 0; place < samples.size(); ++place) {
    for (const int64_t length : column.shape(samples[place])) picked.lengths.push_back(length);
    picked.offsets.push_back(checked_add(picked.offsets.back(), column.bytes(samples[place])));
    is_run = is_run && samples[place] == samples[0] + place;
  }
  if (is_run) {
    picked.data = Bytes(source.data, column.start(samples[0]));
    return;
  }
  picked.data = workspace.scratch(picked.offsets.back());
  for (size_t place = 0; place < samples.size(); ++place) {
    std::copy_n(column.start(samples[place]), column.bytes(samples[place]), picked.start(place));
  }
}

Bytes extended(const Bytes& start, int64_t known, int64_t size) {
  Room* room = std::get_deleter<Room>(start);
  if (room != nullptr && room->memory == start && room->used == known && size <= room->capacity) {
    room->used = size;
    return start;
  }
  const int64_t capacity = checked_multiply(size, 2);
  const Bytes memory = allocate(capacity);
  std::copy_n(start.get(), known, memory.get());
  return {memory.get(), Room{memory, capacity, size}};
}

}  // namespace serrate::runtime
