#include "kernels/indexing/scatter.h"

#include "base/parallel.h"
#include "base/types.h"
#include "kernels/convert.h"
#include "kernels/loop.h"

namespace serrate::kernels {
namespace {

constexpr int64_t long_run = 1 << 16;

void copy_some_points(const Blocks& out, const Blocks& in, int64_t begin, int64_t end) {
  dispatch_size(out.dtype, [&]<class T>() {
    auto* targets = reinterpret_cast<T*>(out.data);
    const auto* sources = reinterpret_cast<const T*>(in.data);
    for (int64_t point = begin; point < end; ++point) targets[out.offset[point]] = sources[in.offset[point]];
  });
}

template <class T>
void add_run(std::byte* out, int64_t out_step, const std::byte* in, int64_t in_step, int64_t count) {
  // Borrowed memory may spell true as any byte but 0.
  using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
  for (int64_t i = 0; i < count; ++i) {
    Stored& sum = reinterpret_cast<Stored*>(out)[i * out_step];
    const Stored value = reinterpret_cast<const Stored*>(in)[i * in_step];
    if constexpr (std::is_same_v<T, bool>) {
      sum = (sum | value) != 0 ? 1 : 0;
    } else if constexpr (std::is_integral_v<T>) {
      sum = static_cast<T>(static_cast<uint64_t>(sum) + static_cast<uint64_t>(value));
    } else {
      sum = static_cast<T>(static_cast<Computed<T>>(sum) + static_cast<Computed<T>>(value));
    }
  }
}

}  // namespace

void copy_points(const Blocks& out, const Blocks& in) {
  parallel_for(out.count, long_run, [&](int64_t begin, int64_t end) { copy_some_points(out, in, begin, end); });
}

void scatter(const Blocks& out, const Blocks& in, bool accumulate) {
  if (out.axes.empty() && !accumulate) return copy_some_points(out, in, 0, out.count);
  const Converter write = accumulate ? dispatch(out.dtype, []<class T>() -> Converter { return add_run<T>; })
                                     : converter(out.dtype, in.dtype);
  const int64_t size = itemsize(out.dtype);
  const auto step = [](const Blocks& rows, int64_t row) { return rows.axes.empty() ? 1 : rows.axes[0].stride[row]; };
  for (int64_t block = 0; block < out.count; ++block) {
    const int64_t count = out.element_count(block);
    if (count == 0) continue;
    if (out.axes.size() <= 1 && count <= long_run) {
      write(out.data + out.offset[block] * size, step(out, block), in.data + in.offset[block] * size, step(in, block),
            count);
      continue;
    }
    const Strided target = out[block];
    const Strided source = in[block];
    for_each_run(std::array{&target, &source}, [write](std::byte* const* data, const int64_t* steps, int64_t length) {
      write(data[0], steps[0], data[1], steps[1], length);
    });
  }
}

}  // namespace serrate::kernels
