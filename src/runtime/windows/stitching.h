#pragma once

#include <optional>
#include <string>

#include "kernels/computed.h"
#include "runtime/windows/tiling.h"

namespace serrate::runtime {

/// Puts one result of a sample together from those of its tiles. A tile is named by the index of its stretch in
/// each direction.
class Stitcher {
 public:
  Stitcher(const Window& window, const std::string& name, const Tiling::Output& plan, const Strided& out);

  /// Whether any of the tile's result is kept.
  bool needs(const Dims& tile) const;
  /// It may overwrite `result`.
  void add(const Dims& tile, const Strided& result) const;
  void finish() const;

 private:
  ops::Constant make_weights(const Window& window) const;
  /// What the tile gives of `block`, and where that goes in `target`, in the directions from `first` on.
  std::pair<Strided, Strided> match(const Dims& tile, Strided block, Strided target, size_t first = 0) const;
  void divide_slab(int64_t begin, int64_t end) const;

  const std::string& name_;
  const Tiling::Output& plan_;
  kernels::Converted sum_;
  /// For blending: the weight of each element of a tile's result. Axes that the window does not cut have length 1.
  std::optional<ops::Constant> weights_;
  bool is_weighted_;
};

/// Steps to the next combination of places below `counts`. Says whether there was one.
bool advance(Dims& places, const Dims& counts);
Strided narrowed(Strided block, int64_t axis, int64_t start, int64_t length);
void fill(const Strided& block, double value);

}  // namespace serrate::runtime
