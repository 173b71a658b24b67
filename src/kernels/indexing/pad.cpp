#include "kernels/indexing/pad.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/fail.h"
#include "base/parallel.h"
#include "base/types.h"

namespace serrate::kernels {
namespace {

/// Elements that are worth a thread.
constexpr int64_t grain = 1 << 15;

/// One axis of the result: `kept` places from `start` on hold the source from `skipped` on.
struct Axis {
  int64_t length;
  int64_t start;
  int64_t kept;
  int64_t skipped;
  int64_t stride;

  /// The offset in the source that a place reads, or -1 for the constant.
  int64_t source(int64_t place, Border border) const {
    int64_t index = place - start;
    if (index < 0 || index >= kept) {
      if (border == Border::constant) return -1;
      const int64_t period = border == Border::wrap ? kept : std::max<int64_t>(2 * kept - 2, 1);
      index = border == Border::edge ? std::clamp<int64_t>(index, 0, kept - 1) : (index % period + period) % period;
      if (index >= kept) index = period - index;
    }
    return (skipped + index) * stride;
  }
};

/// Writes one line along the last padded axis, each of whose places is `stride` elements.
template <class T>
void pad_line(T* out, const T* x, const Axis& axis, Border border, T fill) {
  const int64_t width = axis.stride;
  const auto write_border = [&](int64_t begin, int64_t end) {
    if (border == Border::constant) return std::fill(out + begin * width, out + end * width, fill);
    for (int64_t place = begin; place < end; ++place) {
      std::copy_n(x + axis.source(place, border), width, out + place * width);
    }
  };
  write_border(0, axis.start);
  std::copy_n(x + axis.skipped * width, axis.kept * width, out + axis.start * width);
  write_border(axis.start + axis.kept, axis.length);
}

template <class T>
void pad_lines(const Strided& out, const T* x, const std::vector<Axis>& axes, Border border, T fill) {
  const size_t outer = axes.size() - 1;
  const int64_t width = axes.back().length * axes.back().stride;
  parallel_for(element_count(out.shape) / width, grain / width, [&](int64_t begin, int64_t end) {
    Dims places(outer);
    int64_t rest = begin;
    for (size_t axis = outer; axis-- > 0; rest /= axes[axis].length) places[axis] = rest % axes[axis].length;
    for (int64_t line = begin; line < end; ++line) {
      int64_t offset = 0;
      for (size_t axis = 0; axis < outer && offset >= 0; ++axis) {
        const int64_t step = axes[axis].source(places[axis], border);
        offset = step < 0 ? -1 : offset + step;
      }
      if (offset < 0) {
        std::fill_n(out.as<T>() + line * width, width, fill);
      } else {
        pad_line(out.as<T>() + line * width, x + offset, axes.back(), border, fill);
      }
      for (size_t axis = outer; axis-- > 0 && ++places[axis] == axes[axis].length;) places[axis] = 0;
    }
  });
}

}  // namespace

void pad(const Strided& out, const Strided& x, const Dims& before, Border border, const std::byte* fill) {
  const int64_t count = element_count(out.shape);
  if (count == 0) return;
  std::vector<Axis> axes;
  bool keeps_any = true;
  for (size_t axis = 0; axis < x.shape.size(); ++axis) {
    const int64_t start = std::clamp<int64_t>(before[axis], 0, out.shape[axis]);
    const int64_t skipped = -std::clamp<int64_t>(before[axis], -x.shape[axis], 0);
    const int64_t kept = std::min(x.shape[axis] - skipped, out.shape[axis] - start);
    if (kept == 0 && border != Border::constant) {
      fail(ErrorKind::value, "axis {} of {} has no elements to pad with", axis, shape_text(x.shape));
    }
    keeps_any = keeps_any && kept > 0;
    axes.push_back({out.shape[axis], start, kept, skipped, x.strides[axis]});
  }
  const auto is_unchanged = [&](size_t axis) { return before[axis] == 0 && x.shape[axis] == out.shape[axis]; };
  while (!axes.empty() && is_unchanged(axes.size() - 1)) axes.pop_back();
  dispatch_size(x.dtype, [&]<class T>() {
    T value = 0;
    if (fill != nullptr) std::memcpy(&value, fill, sizeof(T));
    if (!keeps_any) {
      std::fill_n(out.as<T>(), count, value);
    } else if (axes.empty()) {
      std::copy_n(x.as<T>(), count, out.as<T>());
    } else {
      pad_lines(out, x.as<T>(), axes, border, value);
    }
  });
}

}  // namespace serrate::kernels
