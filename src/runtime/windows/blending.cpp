// Windows of one size that overlap, laid out as MONAI does.

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/types.h"
#include "runtime/windows/planner.h"

namespace serrate::runtime {
namespace {

class BlendingPlanner : Planner {
 public:
  using Planner::Planner;

  Tiling run() && {
    const Survey tile(subject_, first_tile(window_, directions_));
    for (size_t k = 0; k < directions_.size(); ++k) {
      const int64_t size = directions_[k].size;
      const int64_t step =
          std::max<int64_t>(static_cast<int64_t>(static_cast<double>(size) * (1 - window_.overlap)), 1);
      for (int64_t start = 0; start + size < lengths_[k]; start += step) tiling_.stretches[k].push_back({start, size});
      tiling_.stretches[k].push_back({is_cut(k) ? lengths_[k] - size : -((size - lengths_[k]) / 2), size});
    }
    take_shapes(tile);
    for (size_t index = 0; index < tiling_.outputs.size(); ++index) {
      take_axes(tile, index);
      const size_t output = subject_.outputs[index];
      if (!is_float(tile.result(output).dtype)) {
        fail(ErrorKind::model, "output \"{}\" holds {}, which cannot be blended: give the window a margin",
             name_of(output), name(tile.result(output).dtype));
      }
      for (size_t k = 0; k < directions_.size(); ++k) place_windows(tiling_.outputs[index], k);
    }
    return std::move(tiling_);
  }

 private:
  /// A result that is larger or smaller than its window scales everything, rounded as in MONAI.
  void place_windows(Tiling::Output& output, size_t k) const {
    Tiling::Axis& axis = output.axes[k];
    const int64_t whole = output.shape[axis.axis];
    const int64_t size = directions_[k].size;
    const auto scaled = [&](int64_t place) { return checked_multiply(place, whole) / size; };
    const auto rounded = [&](int64_t place) {
      return std::llrint(static_cast<double>(place) * static_cast<double>(whole) / static_cast<double>(size));
    };
    for (const Tiling::Stretch& stretch : tiling_.stretches[k]) {
      const int64_t from = is_cut(k) ? 0 : rounded(-stretch.start);
      const int64_t length = is_cut(k) ? whole : rounded(lengths_[k] - stretch.start) - from;
      axis.pieces.push_back({whole, from, is_cut(k) ? scaled(stretch.start) : 0, length});
      output.is_traced = output.is_traced && checked_multiply(stretch.start, whole) % size == 0;
    }
    output.shape[axis.axis] = axis.pieces.back().to + axis.pieces.back().length;
  }
};

}  // namespace

Tiling plan_blending(const Window& window, const Subject& subject) { return BlendingPlanner(window, subject).run(); }

}  // namespace serrate::runtime
