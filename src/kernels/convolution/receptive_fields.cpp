#include "kernels/convolution/receptive_fields.h"

#include <algorithm>
#include <bit>

namespace serrate::kernels {
namespace {

constexpr int64_t most_rows = FieldTable::most_rows;
constexpr unsigned all_rows = (1U << most_rows) - 1;

bool is_within(int64_t place, int64_t length) { return place >= 0 && place < length; }

}  // namespace

bool is_pointwise(const Convolution& shape) {
  return std::all_of(shape.axes.begin(), shape.axes.end(), [](const ConvolutionAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.before == 0 && axis.in == axis.out;
  });
}

/// Steps through the places of a phase, a tile at a time.
class ReceptiveFields::Cursor {
 public:
  Cursor(const ReceptiveFields& fields, int64_t phase, int64_t first)
      : fields_(fields), axes_(fields.shape_.axes), walks_(fields.find(phase)), sample_(first) {
    for (size_t axis = 3; axis-- > 0; sample_ /= walks_[axis]->count) steps_[axis] = sample_ % walks_[axis]->count;
  }

  /// Finds the places of the tile's rows, and moves past them.
  void advance(FieldTable::Tile& tile) {
    const Convolution& shape = fields_.shape_;
    const int64_t in_channels = shape.groups * shape.in_channels;
    const int64_t out_channels = shape.groups * shape.out_channels;
    const int64_t in_step = walks_[2]->in_step * in_channels;
    const int64_t out_step = walks_[2]->out_step * out_channels;
    run_count_ = 0;
    for (int64_t row = 0; row < tile.rows;) {
      Run& run = runs_[run_count_++];
      run.first = row;
      run.count = std::min(tile.rows - row, walks_[2]->count - steps_[2]);
      run.bits = ((1U << run.count) - 1) << row;
      int64_t in = sample_;
      int64_t out = sample_;
      for (size_t axis = 0; axis < 3; ++axis) {
        run.start[axis] = steps_[axis] * walks_[axis]->in_step;
        in = in * axes_[axis].in + run.start[axis];
        out = out * axes_[axis].out + steps_[axis] * walks_[axis]->out_step + walks_[axis]->out_first;
      }
      in *= in_channels;
      out *= out_channels;
      for (const int64_t end = row + run.count; row < end; ++row, in += in_step, out += out_step) {
        starts_[row] = in;
        tile.places[row] = out;
      }
      step(run.count);
    }
    rows_ = all_rows >> (most_rows - tile.rows);
  }

  /// Lists what the rows of the last tile read, and gives the end of the list.
  FieldTable::Segment* list_segments(FieldTable::Tile& tile, FieldTable::Segment* next) {
    const Convolution& shape = fields_.shape_;
    const auto [depth, height, width] = axes_;
    // Where no row meets an edge, the taps along a line are one run of floats.
    std::span<const Tap> line = walks_[2]->taps;
    const bool is_inside =
        !line.empty() && (inside_line(line.front().offset) & inside_line(line.back().offset)) == rows_;
    const bool joins = is_inside && !shape.is_transposed && shape.groups == 1 && width.dilation == 1;
    is_whole_ = is_inside && run_count_ == 1;
    tile.taps_in_segment = joins ? width.taps : 1;
    const int64_t channels = shape.groups * shape.in_channels;
    for (const Tap z : walks_[0]->taps) {
      const unsigned in_depth = inside(0, z.offset);
      for (const Tap y : walks_[1]->taps) {
        const unsigned in_height = in_depth & inside(1, y.offset);
        for (const Tap x : joins ? line.first(1) : line) {
          const unsigned bits = joins ? in_height : in_height & inside_line(x.offset);
          if (bits == 0) continue;
          next->tap = (z.index * height.taps + y.index) * width.taps + x.index;
          point(*next++, ((z.offset * height.in + y.offset) * width.in + x.offset) * channels, bits);
        }
      }
    }
    return next;
  }

  /// Whether the next tile reads what the last one did, only further along the line: neither meets an end of it.
  bool repeats(const FieldTable::Tile& tile, const FieldTable::Tile& last) const {
    const Walk& walk = *walks_[2];
    const int64_t end = steps_[2] + tile.rows;
    return tile.rows == last.rows && steps_[2] >= last.rows && end <= walk.count && !walk.taps.empty() && is_whole_ &&
           (end - 1) * walk.in_step + std::max(walk.taps.front().offset, walk.taps.back().offset) < axes_[2].in;
  }

  /// Does the work of `advance` and `list_segments` for such a tile. The last tile's segments end at `next`.
  FieldTable::Segment* repeat(FieldTable::Tile& tile, const FieldTable::Tile& last, FieldTable::Segment* next) {
    const Convolution& shape = fields_.shape_;
    const int64_t in = tile.rows * walks_[2]->in_step * shape.groups * shape.in_channels;
    const int64_t out = tile.rows * walks_[2]->out_step * shape.groups * shape.out_channels;
    const int64_t rows = tile.rows;
    const int64_t count = last.segment_count;
    tile.places = last.places;
    for (int64_t& place : tile.places) place += out;
    tile.taps_in_segment = last.taps_in_segment;
    for (const FieldTable::Segment* end = next + count; next < end; ++next) {
      *next = next[-count];
      for (int64_t row = 0; row < rows; ++row) next->rows[row] += in;
    }
    step(rows);
    return next;
  }

 private:
  /// The rows of a tile that lie in one line.
  struct Run {
    int64_t first;
    int64_t count;
    unsigned bits;
    std::array<int64_t, 3> start;
  };

  void step(int64_t count) {
    steps_[2] += count;
    for (size_t axis = 3; axis-- > 0 && steps_[axis] == walks_[axis]->count;) {
      steps_[axis] = 0;
      ++(axis > 0 ? steps_[axis - 1] : sample_);
    }
  }

  /// A bit for each row whose tap lies in the input along one of the first two axes.
  unsigned inside(size_t axis, int64_t offset) const {
    unsigned bits = 0;
    for (const Run& run : std::span(runs_).first(run_count_)) {
      bits |= is_within(run.start[axis] + offset, axes_[axis].in) ? run.bits : 0;
    }
    return bits;
  }

  /// The same along the last.
  unsigned inside_line(int64_t offset) const {
    const int64_t stride = walks_[2]->in_step;
    unsigned bits = rows_;
    for (const Run& run : std::span(runs_).first(run_count_)) {
      const int64_t first = run.start[2] + offset;
      for (int64_t k = 0; k < run.count && first + k * stride < 0; ++k) bits &= ~(1U << (run.first + k));
      for (int64_t k = run.count; k-- > 0 && first + k * stride >= axes_[2].in;) bits &= ~(1U << (run.first + k));
    }
    return bits;
  }

  void point(FieldTable::Segment& segment, int64_t offset, unsigned bits) const {
    const float* x = fields_.x_;
    for (int64_t row = 0; row < most_rows; ++row) segment.rows[row] = x + (starts_[row] + offset);
    for (unsigned outside = all_rows & ~bits; outside != 0; outside &= outside - 1) {
      segment.rows[std::countr_zero(outside)] = fields_.zeros_.data();
    }
  }

  const ReceptiveFields& fields_;
  std::array<ConvolutionAxis, 3> axes_;
  Phase walks_;
  int64_t sample_;
  std::array<int64_t, 3> steps_{};

  // Of the last tile: its runs, a bit for each of its rows, and where their receptive fields start, in floats.
  std::array<Run, most_rows> runs_{};
  size_t run_count_ = 0;
  unsigned rows_ = 0;
  /// Whether it lies in one line, and meets neither end of the lines that it reads.
  bool is_whole_ = false;
  std::array<int64_t, most_rows> starts_{};
};

ReceptiveFields::ReceptiveFields(const Convolution& shape, const float* x)
    : shape_(shape), x_(x), zeros_(shape.groups * shape.in_channels * shape.axes[2].taps) {
  if (is_pointwise(shape)) {
    shape_.axes = {{{}, {}, {.in = shape.batch * shape.in_places(), .out = shape.batch * shape.in_places()}}};
    shape_.batch = 1;
  }
  for (size_t axis = 0; axis < 3; ++axis) walks_[axis] = walks_along(shape_.axes[axis], shape.is_transposed);
}

std::vector<ReceptiveFields::Walk> ReceptiveFields::walks_along(const ConvolutionAxis& axis, bool is_transposed) {
  const int64_t step = is_transposed ? axis.stride : 1;
  std::vector<Walk> walks;
  for (int64_t first = 0; first < std::min(step, axis.out); ++first) {
    Walk& walk = walks.emplace_back(Walk{(axis.out - first + step - 1) / step, first, step, axis.stride / step, {}});
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      const int64_t offset = tap * axis.dilation - axis.before;
      if ((first - offset) % step == 0) walk.taps.push_back({tap, is_transposed ? (first - offset) / step : offset});
    }
  }
  return walks;
}

ReceptiveFields::Phase ReceptiveFields::find(int64_t phase) const {
  Phase walks{};
  for (size_t axis = 3; axis-- > 0; phase /= std::ssize(walks_[axis])) {
    walks[axis] = &walks_[axis][phase % std::ssize(walks_[axis])];
  }
  return walks;
}

int64_t ReceptiveFields::places(int64_t phase) const {
  const Phase walks = find(phase);
  return shape_.batch * walks[0]->count * walks[1]->count * walks[2]->count;
}

void ReceptiveFields::fill(FieldTable& table, int64_t phase, Interval places, int64_t height) const {
  const auto most_tiles = static_cast<size_t>((places.end - places.begin) / height + 1);
  table.tiles.resize(std::max(table.tiles.size(), most_tiles));
  table.segments.resize(std::max(table.segments.size(), most_tiles * shape_.taps()));
  table.size = 0;
  Cursor cursor(*this, phase, places.begin);
  FieldTable::Segment* next = table.segments.data();
  for (int64_t left = places.end - places.begin; left > 0;) {
    FieldTable::Tile& tile = table.tiles[table.size++];
    tile.rows = next_tile(left, height, 2);
    left -= tile.rows;
    tile.first_segment = next - table.segments.data();
    if (table.size > 1 && cursor.repeats(tile, (&tile)[-1])) {
      next = cursor.repeat(tile, (&tile)[-1], next);
    } else {
      cursor.advance(tile);
      next = cursor.list_segments(tile, next);
    }
    tile.segment_count = next - table.segments.data() - tile.first_segment;
  }
}

}  // namespace serrate::kernels
