#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "kernels/bfloat16/filters.h"
#include "kernels/convolution/receptive_fields.h"
#include "kernels/copy.h"
#include "kernels/spare_memory.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/bfloat16/unfolded_convolution.cpp"
#include <hwy/foreach_target.h>

#include "kernels/bfloat16/arrays-inl.h"

#ifndef SERRATE_KERNELS_UNFOLDING
#define SERRATE_KERNELS_UNFOLDING
namespace serrate::kernels {

/// Makes a row of (tap, channel) for each place in a table, from the channels of one group.
struct Unfolding {
  const FieldTable& table;
  bool is_narrow;
  int64_t first_channel;
  int64_t channels;
  /// How many a row has, and where each lies in it.
  int64_t taps;
  const int64_t* place_of_tap;
};

}  // namespace serrate::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

template <class T>
void unfold_from(BFloat16* out, const Unfolding unfolding) {
  const Narrowing narrowing;
  const FieldTable& table = unfolding.table;
  const int64_t depth = unfolding.taps * unfolding.channels;
  for (const FieldTable::Tile& tile : std::span(table.tiles).first(table.size)) {
    // The table leaves out the taps that are padding for all rows of a tile.
    if (tile.segment_count * tile.taps_in_segment < unfolding.taps) std::fill_n(out, tile.rows * depth, BFloat16());
    const int64_t length = tile.taps_in_segment * unfolding.channels;
    const int64_t rows = tile.rows;
    for (const auto& segment : std::span(table.segments).subspan(tile.first_segment, tile.segment_count)) {
      BFloat16* to = out + unfolding.place_of_tap[segment.tap] * unfolding.channels;
      for (int64_t row = 0; row < rows; ++row, to += depth) {
        narrowing.copy(to, reinterpret_cast<const T*>(segment.rows[row]) + unfolding.first_channel, length);
      }
    }
    out += rows * depth;
  }
}

}  // namespace

HWY_FLATTEN void unfold(BFloat16* out, const Unfolding& unfolding) {
  unfolding.is_narrow ? unfold_from<BFloat16>(out, unfolding) : unfold_from<float>(out, unfolding);
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {
namespace {

/// Equal for the taps that reach the same places of the result.
int64_t phase_of_tap(const Convolution& shape, int64_t tap) {
  int64_t phase = 0;
  for (size_t axis = 3; shape.is_transposed && axis-- > 0; tap /= shape.axes[axis].taps) {
    const ConvolutionAxis& along = shape.axes[axis];
    phase = phase * along.stride + tap % along.taps * along.dilation % along.stride;
  }
  return phase;
}

/// Row-major (output channel, tap, input channel), for some taps of one group.
std::vector<float> gather_weights(const Convolution& shape, const float* weights, std::span<const int64_t> taps) {
  const int64_t out_step = shape.taps() * (shape.is_transposed ? 1 : shape.in_channels);
  const int64_t in_step = shape.taps() * (shape.is_transposed ? shape.out_channels : 1);
  std::vector<float> gathered(shape.out_channels * taps.size() * shape.in_channels);
  float* next = gathered.data();
  for (int64_t out = 0; out < shape.out_channels; ++out) {
    for (const int64_t tap : taps) {
      for (int64_t in = 0; in < shape.in_channels; ++in) *next++ = weights[out * out_step + in * in_step + tap];
    }
  }
  return gathered;
}

std::vector<int64_t> places_in(const FieldTable& table) {
  std::vector<int64_t> places;
  places.reserve(table.size * FieldTable::most_rows);
  for (const FieldTable::Tile& tile : std::span(table.tiles).first(table.size)) {
    places.insert(places.end(), tile.places.begin(), tile.places.begin() + tile.rows);
  }
  return places;
}

/// A guess at the input that as many places after the table's will read and these do not: what follows the last that
/// each plane of the kernel has read.
std::vector<Upcoming> upcoming_inputs(const Convolution& shape, const FieldTable& table, FloatArray x, int64_t places) {
  const auto& [depth, height, width] = shape.axes;
  const int64_t steps = shape.is_transposed ? 1 : height.stride * width.stride;
  const int64_t bytes = x.bytes(places * steps * shape.groups * shape.in_channels);
  const FieldTable::Tile& last = table.tiles[table.size - 1];
  std::vector<Upcoming> planes;
  int64_t plane = -1;
  for (const auto& segment : std::span(table.segments).subspan(last.first_segment, last.segment_count)) {
    if (const int64_t own = segment.tap / (height.taps * width.taps); std::exchange(plane, own) != own) {
      planes.emplace_back();
    }
    // The last row is padding more often than the middle one.
    planes.back() = {segment.rows[last.rows / 2], bytes};
  }
  return planes;
}

/// The table counts in float32, so a pair of narrow channels stands for one.
ReceptiveFields fields_of(Convolution shape, FloatArray x) {
  if (x.is_narrow) shape.in_channels /= 2;
  return {shape, x.wide()};
}

}  // namespace

HWY_EXPORT(unfold);

UnfoldedConvolution::UnfoldedConvolution(const Convolution& shape, const float* weights, BFloat16Products products) {
  std::map<int64_t, int64_t> by_phase;
  for (int64_t tap = 0; tap < shape.taps(); ++tap) {
    const int64_t set = by_phase.try_emplace(phase_of_tap(shape, tap), std::ssize(sets_)).first->second;
    sets_.resize(by_phase.size());
    set_of_.push_back(set);
    place_in_set_.push_back(std::ssize(sets_[set].taps));
    sets_[set].taps.push_back(tap);
  }
  for (TapSet& set : sets_) {
    const int64_t depth = std::ssize(set.taps) * shape.in_channels;
    for (int64_t group = 0; group < shape.groups; ++group) {
      std::vector<float> gathered =
          gather_weights(shape, weights + group * shape.out_channels * shape.in_channels * shape.taps(), set.taps);
      const Strided matrix{
          reinterpret_cast<std::byte*>(gathered.data()), DType::float32, {depth, shape.out_channels}, {1, depth}};
      set.matrices.push_back(matrix_method(matrix, products));
    }
  }
}

void UnfoldedConvolution::convolve(const Convolution& shape, const MixedData& data, const Epilogue& epilogue) const {
  const MatrixMethod& first = *sets_[0].matrices[0];
  if (is_pointwise(shape) && shape.groups == 1) {
    return multiply_rows(first, data, shape.batch * shape.in_places(), epilogue);
  }
  const LayerResults results(data, epilogue);
  const ReceptiveFields fields = fields_of(shape, data.x);
  Tiling tiling = first.tiling(fields.places(0));
  tiling.threads = first.tiling(fields.places(0) * fields.phases() * shape.groups).threads;
  for_each_block(tiling, [&](Interval block, Interval panels) {
    thread_local FieldTable table;
    thread_local SpareMemory spare;
    // No set has more taps than the first.
    SpareMemory::Block memory = spare.take(block.size() * first.depth() * int64_t{sizeof(BFloat16)});
    auto* rows = reinterpret_cast<BFloat16*>(memory.data.get());
    for (int64_t phase = 0; phase < fields.phases(); ++phase) {
      const Interval range{block.begin, std::min(block.end, fields.places(phase))};
      if (range.size() <= 0) continue;
      fields.fill(table, phase, range, FieldTable::most_rows);
      const std::vector<int64_t> places = places_in(table);
      const std::vector<Upcoming> upcoming = upcoming_inputs(shape, table, data.x, phase == 0 ? range.size() : 0);
      // If no place reads the input, the rows are zeros and any set will do.
      const FieldTable::Tile& last = table.tiles[table.size - 1];
      const TapSet& set = sets_[last.first_segment + last.segment_count > 0 ? set_of_[table.segments[0].tap] : 0];
      for (int64_t group = 0; group < shape.groups; ++group) {
        const Unfolding unfolding{table,
                                  data.x.is_narrow,
                                  group * shape.in_channels,
                                  shape.in_channels,
                                  std::ssize(set.taps),
                                  place_in_set_.data()};
        HWY_DYNAMIC_DISPATCH(unfold)(rows, unfolding);
        set.matrices[group]->multiply({rows, places, group * shape.out_channels, upcoming}, panels, results);
      }
    }
    spare.keep(std::move(memory));
  });
}

}  // namespace serrate::kernels
#endif
