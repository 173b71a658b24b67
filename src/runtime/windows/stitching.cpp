#include "runtime/windows/stitching.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "kernels/copy.h"
#include "kernels/elementwise/elementwise.h"

namespace serrate::runtime {
namespace {

using kernels::Binary;

constexpr double least_weight = 1e-3;
/// The weights are summed in slabs of about this many voxels, so that their sum never takes a whole volume of memory.
constexpr int64_t slab_places = 1 << 22;

/// A bell over a window of `size`, read at `count` evenly spread places.
std::vector<double> bell(int64_t size, int64_t count) {
  std::vector<double> weights;
  for (int64_t place = 0; place < count; ++place) {
    const int64_t voxel = (2 * place + 1) * size / (2 * count);
    const double distance =
        (static_cast<double>(voxel) - static_cast<double>(size - 1) / 2) / (static_cast<double>(size) / 8);
    weights.push_back(std::exp(-distance * distance / 2));
  }
  return weights;
}

}  // namespace

bool advance(Dims& places, const Dims& counts) {
  for (size_t index = places.size(); index-- > 0;) {
    if (++places[index] < counts[index]) return true;
    places[index] = 0;
  }
  return false;
}

Strided narrowed(Strided block, int64_t axis, int64_t start, int64_t length) {
  if (length > 0) block.data += start * block.strides[axis] * itemsize(block.dtype);
  block.shape[axis] = length;
  return block;
}

void fill(const Strided& block, double value) {
  kernels::copy(block, ops::Constant::scalar(block.dtype, value).block());
}

Stitcher::Stitcher(const Window& window, const std::string& name, const Tiling::Output& plan, const Strided& out)
    : name_(name),
      plan_(plan),
      sum_(kernels::Converted::output(out, blends(window) ? kernels::computing_type(out.dtype) : out.dtype)),
      is_weighted_(window.blend == "gaussian") {
  if (!blends(window)) return;
  fill(sum_.block(), 0);
  weights_ = make_weights(window);
}

ops::Constant Stitcher::make_weights(const Window& window) const {
  const DType dtype = sum_.block().dtype;
  Dims shape(plan_.shape.size(), 1);
  for (const Tiling::Axis& axis : plan_.axes) shape[axis.axis] = axis.pieces[0].whole;
  ops::Constant weights = ops::Constant::empty(dtype, shape);
  const Strided block = weights.block();
  fill(block, 1);
  if (!is_weighted_) return weights;
  for (size_t k = 0; k < plan_.axes.size(); ++k) {
    Dims line(shape.size(), 1);
    line[plan_.axes[k].axis] = shape[plan_.axes[k].axis];
    const std::vector<double> factors = bell(window.size[window.size.size() == 1 ? 0 : k], element_count(line));
    kernels::binary(Binary::multiply, block, block, contiguous(factors.data(), DType::float64, line));
  }
  kernels::binary(Binary::max, block, block, ops::Constant::scalar(dtype, least_weight).block());
  return weights;
}

bool Stitcher::needs(const Dims& tile) const {
  for (size_t k = 0; k < plan_.axes.size(); ++k) {
    if (plan_.axes[k].pieces[tile[k]].length == 0) return false;
  }
  return true;
}

std::pair<Strided, Strided> Stitcher::match(const Dims& tile, Strided block, Strided target, size_t first) const {
  for (size_t k = first; k < plan_.axes.size(); ++k) {
    const Tiling::Piece& piece = plan_.axes[k].pieces[tile[k]];
    block = narrowed(block, plan_.axes[k].axis, piece.from, piece.length);
    target = narrowed(target, plan_.axes[k].axis, piece.to, piece.length);
  }
  return {block, target};
}

void Stitcher::add(const Dims& tile, const Strided& result) const {
  if (!needs(tile)) return;
  Dims expected = plan_.shape;
  for (size_t k = 0; k < plan_.axes.size(); ++k) expected[plan_.axes[k].axis] = plan_.axes[k].pieces[tile[k]].whole;
  if (result.shape != expected) {
    fail(ErrorKind::model, "expected output \"{}\" to have shape {}, got {}", name_, shape_text(expected),
         shape_text(result.shape));
  }
  const kernels::Converted values = kernels::Converted::input(result, sum_.block().dtype);
  const auto [part, target] = match(tile, values.block(), sum_.block());
  if (!weights_) return kernels::copy(target, part);
  if (is_weighted_) kernels::binary(Binary::multiply, values.block(), values.block(), weights_->block());
  kernels::binary(Binary::add, target, target, part);
}

void Stitcher::divide_slab(int64_t begin, int64_t end) const {
  const Tiling::Axis& lead = plan_.axes[0];
  Dims shape(plan_.shape.size(), 1);
  Dims counts;
  for (const Tiling::Axis& axis : plan_.axes) {
    shape[axis.axis] = plan_.shape[axis.axis];
    counts.push_back(std::ssize(axis.pieces));
  }
  shape[lead.axis] = end - begin;
  const ops::Constant total = ops::Constant::empty(weights_->dtype, shape);
  fill(total.block(), 0);
  Dims tile(counts.size());
  do {
    const Tiling::Piece& piece = lead.pieces[tile[0]];
    const int64_t first = std::max(piece.to, begin);
    const int64_t length = std::min(piece.to + piece.length, end) - first;
    if (length <= 0) continue;
    Strided part = narrowed(weights_->block(), lead.axis, piece.from + first - piece.to, length);
    Strided target = narrowed(total.block(), lead.axis, first - begin, length);
    std::tie(part, target) = match(tile, part, target, 1);
    kernels::binary(Binary::add, target, target, part);
  } while (advance(tile, counts));
  const Strided slab = narrowed(sum_.block(), lead.axis, begin, end - begin);
  kernels::binary(Binary::divide, slab, slab, total.block());
}

void Stitcher::finish() const {
  if (weights_ && element_count(plan_.shape) > 0) {
    const int64_t length = plan_.shape[plan_.axes[0].axis];
    int64_t places = 1;
    for (const Tiling::Axis& axis : plan_.axes) places *= plan_.shape[axis.axis];
    const int64_t thickness = std::max<int64_t>(slab_places / (places / length), 1);
    for (int64_t begin = 0; begin < length; begin += thickness) divide_slab(begin, std::min(begin + thickness, length));
  }
  sum_.store();
}

}  // namespace serrate::runtime
