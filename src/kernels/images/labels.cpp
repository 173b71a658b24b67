#include "kernels/images/labels.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/parallel.h"
#include "base/types.h"
#include "kernels/convert.h"

namespace serrate::kernels {
namespace {

/// Voxels of one label that follow each other in a row. Joining runs rather than voxels saves time and memory.
struct Run {
  int64_t begin;
  int64_t end;
  uint64_t label;
  /// An earlier run of its component; for the first one, minus the component's size.
  int64_t link;
};

class Components {
 public:
  template <class Bits>
  void add_row(const Bits* row, int64_t width) {
    for (int64_t begin = 0, end = 0; begin < width; begin = end) {
      while (end < width && row[end] == row[begin]) ++end;
      if (row[begin] != 0) runs_.push_back({begin, end, row[begin], begin - end});
    }
    row_starts_.push_back(std::ssize(runs_));
  }

  /// Joins the runs of two rows that touch, at a corner too.
  void join_rows(int64_t row, int64_t other_row) {
    int64_t first = row_starts_[other_row];
    const int64_t stop = row_starts_[other_row + 1];
    for (int64_t run = row_starts_[row]; run < row_starts_[row + 1]; ++run) {
      while (first < stop && runs_[first].end < runs_[run].begin) ++first;
      for (int64_t other = first; other < stop && runs_[other].begin <= runs_[run].end; ++other) {
        if (runs_[other].label == runs_[run].label) join(run, other);
      }
    }
  }

  /// Calls `visit(row, run)` for the runs outside their label's largest component.
  void for_each_stray(FunctionRef<void(int64_t, const Run&)> visit) {
    std::unordered_map<uint64_t, int64_t> largest;
    for (int64_t run = 0; run < std::ssize(runs_); ++run) {
      if (runs_[run].link >= 0) continue;
      int64_t& best = largest.try_emplace(runs_[run].label, run).first->second;
      if (runs_[run].link <= runs_[best].link) best = run;
    }
    for (int64_t row = 0; row + 1 < std::ssize(row_starts_); ++row) {
      for (int64_t run = row_starts_[row]; run < row_starts_[row + 1]; ++run) {
        if (first_of(run) != largest[runs_[run].label]) visit(row, runs_[run]);
      }
    }
  }

 private:
  int64_t first_of(int64_t run) {
    int64_t first = run;
    while (runs_[first].link >= 0) first = runs_[first].link;
    while (run != first) run = std::exchange(runs_[run].link, first);
    return first;
  }

  void join(int64_t a, int64_t b) {
    const auto [early, late] = std::minmax({first_of(a), first_of(b)});
    if (early != late) runs_[early].link += std::exchange(runs_[late].link, early);
  }

  std::vector<Run> runs_;
  std::vector<int64_t> row_starts_{0};
};

constexpr size_t few_labels = 32;

struct ValueSurvey {
  /// It stops growing once there are more than a few.
  std::vector<int64_t> distinct;
  int64_t lowest = 0;
  int64_t foreground = 0;
  int64_t in_patches = 0;
};

/// Looks at every `step`-th row along each axis. Rows run along the axis whose voxels lie closest in memory.
ValueSurvey survey_values(const Strided& volume, int64_t step) {
  std::array<size_t, 3> axes{0, 1, 2};
  const auto distance = [&](size_t axis) {
    return volume.shape[axis] == 1 ? INT64_MAX : std::abs(volume.strides[axis]);
  };
  std::sort(axes.begin(), axes.end(), [&](size_t a, size_t b) { return distance(a) > distance(b); });
  const int64_t height = volume.shape[axes[0]];
  const int64_t depth = volume.shape[axes[1]];
  const int64_t width = volume.shape[axes[2]];
  const Converter convert = converter(DType::int64, volume.dtype);
  const auto read = [&](std::vector<int64_t>& row, int64_t i, int64_t j) {
    const int64_t offset =
        std::min(i, height - 1) * volume.strides[axes[0]] + std::min(j, depth - 1) * volume.strides[axes[1]];
    row.resize(width);
    convert(reinterpret_cast<std::byte*>(row.data()), 1, volume.data + offset * itemsize(volume.dtype),
            volume.strides[axes[2]], width);
  };
  std::vector<int64_t> row;
  std::vector<int64_t> below;
  std::vector<int64_t> behind;
  read(row, 0, 0);
  // A CT is often padded with some value other than 0.
  const int64_t corner = row[0];
  ValueSurvey survey{.distinct = {corner}, .lowest = corner};
  for (int64_t i = std::min(step, height) / 2; i < height; i += step) {
    for (int64_t j = std::min(step, depth) / 2; j < depth; j += step) {
      read(row, i, j);
      read(below, i + 1, j);
      read(behind, i, j + 1);
      for (int64_t k = 0; k < width; ++k) {
        const int64_t value = row[k];
        if (value == corner) continue;
        const bool is_in_patch = value == row[std::min(k + 1, width - 1)] && value == below[k] && value == behind[k];
        survey.foreground += value != 0 ? 1 : 0;
        survey.in_patches += value != 0 && is_in_patch ? 1 : 0;
        if (k > 0 && value == row[k - 1]) continue;
        survey.lowest = std::min(survey.lowest, value);
        std::vector<int64_t>& seen = survey.distinct;
        if (seen.size() <= few_labels && std::find(seen.begin(), seen.end(), value) == seen.end())
          seen.push_back(value);
      }
    }
  }
  return survey;
}

}  // namespace

bool looks_like_labels(const Strided& volume) {
  constexpr double sample_size = 1 << 15;
  const int64_t count = element_count(volume.shape);
  if (count == 0) return true;
  const auto step = static_cast<int64_t>(std::sqrt(static_cast<double>(count) / sample_size)) + 1;
  ValueSurvey survey = survey_values(volume, step);
  // Few values in a sample may only mean that it has missed the foreground.
  if (step > 1 && survey.distinct.size() <= few_labels) survey = survey_values(volume, 1);
  if (survey.lowest < -1) return false;
  if (survey.distinct.size() <= few_labels) return std::ssize(survey.distinct) < count;
  return 4 * survey.in_patches >= survey.foreground;
}

void keep_largest_components(std::byte* labels, DType dtype, const std::array<int64_t, 3>& size) {
  const int64_t height = size[1];
  const int64_t width = size[2];
  if (width == 0) return;
  Components components;
  for (int64_t row = 0; row < size[0] * height; ++row) {
    dispatch_size(dtype,
                  [&]<class Bits>() { components.add_row(reinterpret_cast<Bits*>(labels) + row * width, width); });
    const int64_t line = row % height;
    if (line > 0) components.join_rows(row, row - 1);
    if (row < height) continue;
    for (int64_t other = std::max<int64_t>(line - 1, 0); other < std::min(line + 2, height); ++other) {
      components.join_rows(row, row - height - line + other);
    }
  }
  const int64_t bytes = itemsize(dtype);
  components.for_each_stray([&](int64_t row, const Run& run) {
    std::memset(labels + (row * width + run.begin) * bytes, 0, (run.end - run.begin) * bytes);
  });
}

void strongest_channels(uint8_t* out, const float* scores, int64_t channels, int64_t count) {
  constexpr int64_t piece = 1024;
  parallel_for(count, 16 * piece, [=](int64_t begin, int64_t end) {
    std::array<float, piece> best;
    std::array<int32_t, piece> labels;
    for (int64_t start = begin; start < end; start += piece) {
      const int64_t length = std::min(piece, end - start);
      std::copy_n(scores + start, length, best.begin());
      labels.fill(0);
      for (int32_t channel = 1; channel < channels; ++channel) {
        const float* own = scores + channel * count + start;
        for (int64_t i = 0; i < length; ++i) {
          labels[i] += (own[i] > best[i] ? 1 : 0) * (channel - labels[i]);
          best[i] = std::max(best[i], own[i]);
        }
      }
      std::copy_n(labels.begin(), length, out + start);
    }
  });
}

}  // namespace serrate::kernels
