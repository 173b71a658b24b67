#include "kernels/images/taps.h"

#include <array>

#include "base/fail.h"
#include "base/parallel.h"
#include "kernels/computed.h"
#include "kernels/copy.h"
#include "kernels/images/tap_pass.h"

namespace serrate::kernels {
namespace {

/// What lies between two passes stays in the cache if a tile has about so many elements.
constexpr int64_t tile_elements = 1 << 15;

/// Cuts the work into tiles, each some of the outer axes or a stretch of the first axis with taps, and takes each tile
/// through all the axes.
template <class T>
class Filter {
 public:
  Filter(Combine combine, const Strided& out, const Strided& in, std::span<const Taps> taps)
      : combine_(combine), out_(out), in_(in), taps_(taps), lead_(taps[0].axis) {
    // The last axis costs most for each element, so it comes where the tile is smallest.
    const auto grows = [&](size_t index) { return out.shape[taps[index].axis] > in.shape[taps[index].axis]; };
    for (size_t index = 0; index < taps.size(); ++index) {
      if (!grows(index)) order_.push_back(index);
      std::vector<T>& weights = weights_.emplace_back(taps[index].weights.begin(), taps[index].weights.end());
      weights.resize(weights.size() + weight_padding);
    }
    for (size_t index = taps.size(); index-- > 0;) {
      if (grows(index)) order_.push_back(index);
    }
    gathers_ = lead_ == 1 && (in.dtype != out.dtype || in.strides != contiguous_strides(in.shape));
    outer_ = element_count(std::span<const int64_t>(out.shape).first(lead_));
    const int64_t length = out.shape[lead_];
    const int64_t slab = std::max(element_count(out.shape), element_count(in.shape)) / outer_;
    outer_tile_ = std::max<int64_t>(tile_elements / slab, 1);
    // Neighbouring tiles of a growing axis both compute the elements between them.
    const int64_t least = grows(0) ? 8 : 1;
    stretch_ = std::min(length, std::max(tile_elements / std::max<int64_t>(slab / length, 1), least));
  }

  void run() const {
    const int64_t stretches = (out_.shape[lead_] + stretch_ - 1) / stretch_;
    parallel_for((outer_ + outer_tile_ - 1) / outer_tile_ * stretches, 1, [&](int64_t begin, int64_t end) {
      std::array<Scratch, 3> scratch;
      for (int64_t tile = begin; tile < end; ++tile) {
        run_tile(tile / stretches * outer_tile_, tile % stretches * stretch_, scratch);
      }
    });
  }

 private:
  struct Scratch {
    Bytes memory;
    int64_t size = -1;

    /// With room for vectors to read past the end.
    T* reserve(int64_t count) {
      if (count + 4 * weight_padding > size) {
        size = count + count / 4 + 4 * weight_padding;
        memory = allocate(checked_multiply(size, sizeof(T)));
      }
      return reinterpret_cast<T*>(memory.get());
    }
  };

  /// The part of the leading axis that these places read.
  std::pair<int64_t, int64_t> read_by(int64_t begin, int64_t end) const {
    const Taps& taps = taps_[0];
    if (end - begin == out_.shape[lead_]) return {0, in_.shape[lead_]};
    int64_t low = in_.shape[lead_];
    int64_t high = 0;
    for (int64_t place = begin; place < end; ++place) {
      low = std::min(low, taps.first[place]);
      high = std::max(high, taps.first[place] + (taps.count[place] - 1) * taps.step + 1);
    }
    return {low, std::max(low, high)};
  }

  /// Copies what a tile reads into row-major elements of the result's type.
  const T* gather(int64_t outer, int64_t low, int64_t high, Scratch& scratch) const {
    Strided part = in_;
    part.data += (outer * in_.strides[0] + low * in_.strides[1]) * itemsize(in_.dtype);
    part.shape[0] = std::min(outer_tile_, outer_ - outer);
    part.shape[1] = high - low;
    T* elements = scratch.reserve(element_count(part.shape));
    copy(contiguous(elements, out_.dtype, part.shape), part);
    return elements;
  }

  void run_tile(int64_t outer, int64_t begin, std::array<Scratch, 3>& scratch) const {
    const int64_t end = std::min(begin + stretch_, out_.shape[lead_]);
    const auto [low, high] = read_by(begin, end);
    Dims shape(std::span<const int64_t>(in_.shape).subspan(lead_));
    const int64_t in_row = element_count(std::span<const int64_t>(shape).subspan(1));
    const T* source = gathers_ ? gather(outer, low, high, scratch[2]) : in_.as<T>() + (outer * shape[0] + low) * in_row;
    const T* limit = gathers_ ? source + scratch[2].size : in_.as<T>() + element_count(in_.shape);
    shape[0] = high - low;
    for (size_t stage = 0; stage < order_.size(); ++stage) {
      const size_t index = order_[stage];
      const Taps& taps = taps_[index];
      const size_t axis = taps.axis - lead_;
      const int64_t skipped = index == 0 ? begin : 0;
      const std::span<const int64_t> lengths = shape;
      TapPass<T> pass{.combine = combine_,
                      .in = source,
                      .limit = limit,
                      .outer = std::min(outer_tile_, outer_ - outer) * element_count(lengths.first(axis)),
                      .from = shape[axis],
                      .to = index == 0 ? end - begin : out_.shape[taps.axis],
                      .inner = element_count(lengths.subspan(axis + 1)),
                      .origin = index == 0 ? low : 0,
                      .step = taps.step,
                      .first = taps.first.data() + skipped,
                      .count = taps.count.data() + skipped,
                      .weights = weights_[index].data() + (is_weighted(combine_) ? skipped : 0),
                      .weight_stride = taps.weight_stride};
      if (stage + 1 == order_.size()) {
        pass.out = out_.as<T>() + (outer * out_.shape[lead_] + begin) * out_.strides[lead_];
      } else {
        source = pass.out = scratch[stage % 2].reserve(pass.outer * pass.to * pass.inner);
        limit = source + scratch[stage % 2].size;
      }
      if (pass.inner > 0) run_pass(pass);
      shape[axis] = pass.to;
    }
  }

  Combine combine_;
  const Strided& out_;
  const Strided& in_;
  std::span<const Taps> taps_;
  size_t lead_;
  std::vector<size_t> order_;
  std::vector<std::vector<T>> weights_;
  bool gathers_ = false;
  int64_t outer_ = 0;
  int64_t outer_tile_ = 0;
  int64_t stretch_ = 0;
};

/// Searches the taps of one place, in row-major order.
template <class T>
struct Search {
  const T* plane;
  const Dims& strides;
  /// What a step along each axis adds to the answer.
  const Dims& worth;
  std::span<const Taps> taps;
  const Dims& place;
  T wanted;

  int64_t from(size_t axis, int64_t offset) const {
    const Taps& along = taps[axis];
    for (int64_t tap = 0; tap < along.count[place[axis]]; ++tap) {
      const int64_t at = along.first[place[axis]] + tap * along.step;
      const int64_t next = offset + at * strides[axis];
      if (axis + 1 < taps.size()) {
        if (const int64_t found = from(axis + 1, next); found >= 0) return found + at * worth[axis];
      } else if (plane[next] == wanted || std::isnan(plane[next])) {
        return at * worth[axis];
      }
    }
    return -1;
  }
};

template <class T>
void locate(int64_t* out, const Strided& largest, const Strided& in, std::span<const Taps> taps, bool column_major) {
  const std::span<const int64_t> lengths = std::span<const int64_t>(in.shape).last(taps.size());
  const std::span<const int64_t> places = std::span<const int64_t>(largest.shape).last(taps.size());
  const Dims strides = contiguous_strides(lengths);
  Dims worth = strides;
  for (size_t axis = 0; column_major && axis < taps.size(); ++axis) worth[axis] = element_count(lengths.first(axis));
  const int64_t plane_size = element_count(lengths);
  const int64_t count = element_count(places);
  const int64_t grain = tile_elements / 8 / count + 1;
  parallel_for(element_count(largest.shape) / count, grain, [&](int64_t begin, int64_t end) {
    Dims place(taps.size());
    for (int64_t plane = begin; plane < end; ++plane) {
      for (int64_t k = plane * count; k < (plane + 1) * count; ++k) {
        const Search<T> search{in.as<T>() + plane * plane_size, strides, worth, taps, place, largest.as<T>()[k]};
        const int64_t found = search.from(0, 0);
        out[k] = found < 0 ? -1 : plane * plane_size + found;
        for (size_t axis = taps.size(); axis-- > 0 && ++place[axis] == places[axis];) place[axis] = 0;
      }
    }
  });
}

}  // namespace

void combine_taps(Combine combine, const Strided& out, const Strided& in, std::span<const Taps> taps) {
  if (element_count(out.shape) == 0) return;
  if (taps.empty()) return copy(out, in);
  if (combine == Combine::pick) {
    // Picking moves bits, so floats stand for any type of their size.
    switch (itemsize(in.dtype)) {
      case 1: return Filter<uint8_t>(combine, out, in, taps).run();
      case 2: return Filter<uint16_t>(combine, out, in, taps).run();
      case 4: return Filter<float>(combine, out, in, taps).run();
      default: return Filter<double>(combine, out, in, taps).run();
    }
  }
  // Bytes fill vectors as they are if channels follow the pooled axes.
  if (combine == Combine::max && out.strides[taps.back().axis] >= 16) {
    if (in.dtype == DType::uint8) return Filter<uint8_t>(combine, out, in, taps).run();
    if (in.dtype == DType::int8) return Filter<int8_t>(combine, out, in, taps).run();
  }
  if (combine == Combine::blend && out.dtype == DType::float32) return Filter<float>(combine, out, in, taps).run();
  const DType dtype = computing_type(in.dtype);
  const Converted source = Converted::input(in, dtype);
  const Converted result = Converted::output(out, dtype);
  dtype == DType::float32 ? Filter<float>(combine, result.block(), source.block(), taps).run()
                          : Filter<double>(combine, result.block(), source.block(), taps).run();
  result.store();
}

void locate_largest(int64_t* out, const Strided& largest, const Strided& in, std::span<const Taps> taps,
                    bool column_major) {
  if (element_count(largest.shape) == 0) return;
  const DType dtype = computing_type(in.dtype);
  const Converted source = Converted::input(in, dtype);
  const Converted wanted = Converted::input(largest, dtype);
  const auto search = dtype == DType::float32 ? locate<float> : locate<double>;
  search(out, wanted.block(), source.block(), taps, column_major);
}

}  // namespace serrate::kernels
