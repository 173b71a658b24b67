#include "ops/shape_rules/resizing.h"

#include <cmath>
#include <numeric>

#include "base/fail.h"
#include "kernels/copy.h"

namespace serrate::ops {
namespace {

constexpr size_t region_input = 1;
constexpr size_t scales_input = 2;
constexpr size_t sizes_input = 3;

std::vector<double> read_numbers(const Operand& operand) {
  const Dims shape = {operand.count().constant()};
  std::vector<double> numbers(shape[0]);
  kernels::copy(contiguous(numbers.data(), DType::float64, shape), contiguous(operand.data, operand.dtype, shape));
  return numbers;
}

/// The simplest fraction that a float32 scale stands for. 0.7 is stored a little low, and must still make 7 of 10.
std::pair<int64_t, int64_t> as_fraction(double scale) {
  if (!(scale >= 0x1p-30 && scale <= 0x1p30))
    fail(ErrorKind::value, "expected a scale from 2^-30 to 2^30, got {}", scale);
  // The convergents of its continued fraction.
  std::pair<int64_t, int64_t> previous = {0, 1};
  std::pair<int64_t, int64_t> current = {1, 0};
  int64_t below = int64_t{1} << (31 - std::ilogb(scale));
  auto above = static_cast<int64_t>(static_cast<double>(static_cast<float>(scale)) * static_cast<double>(below));
  while (true) {
    const int64_t whole = above / below;
    previous =
        std::exchange(current, {whole * current.first + previous.first, whole * current.second + previous.second});
    above = std::exchange(below, above % below);
    const double value = static_cast<double>(current.first) / static_cast<double>(current.second);
    if (below == 0 || static_cast<float>(value) == static_cast<float>(scale)) return current;
  }
}

void expect_list(const Inference& in, size_t index, size_t count, std::string_view what) {
  in.expect_rank(index, 1, 1);
  if (in[index].shape[0].known().value_or(count) != static_cast<int64_t>(count)) {
    fail(ErrorKind::value, "expected {} {}, got {}", count, what, in[index].shape[0].text());
  }
}

}  // namespace

Resizing::Resizing(const Attributes& attributes)
    : axes_(attributes.has("axes") ? std::optional(attributes.get<Dims>("axes")) : std::nullopt),
      mode_(static_cast<Mode>(attributes.choice("mode", {"nearest", "linear", "cubic"}))),
      transform_(static_cast<Transform>(
          attributes.choice("coordinate_transformation_mode",
                            {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                             "tf_crop_and_resize", "tf_half_pixel_for_nn"}))),
      rounding_(static_cast<Rounding>(
          attributes.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"}))),
      policy_(
          static_cast<Policy>(attributes.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}))),
      cubic_coefficient_(attributes.number("cubic_coeff_a", -0.75)),
      antialiases_(attributes.flag("antialias")),
      excludes_outside_(attributes.flag("exclude_outside")) {}

Dims Resizing::listed_axes(size_t rank) const {
  if (axes_ && !axes_->empty()) return checked_axes(*axes_, rank);
  Dims all(rank);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

Lengths Resizing::fitted(const Lengths& lengths, const Lengths& sizes) const {
  if (policy_ == Policy::stretch) return sizes;
  // Rounding keeps the order, so the extreme scale gives the extreme length.
  Lengths result;
  for (const Expr& length : lengths) {
    Expr best;
    for (size_t k = 0; k < sizes.size(); ++k) {
      const Expr scaled = floor_divide(sizes[k] * length * 2 + lengths[k], max(lengths[k], 1) * 2);
      best = k == 0 ? scaled : policy_ == Policy::not_larger ? min(best, scaled) : max(best, scaled);
    }
    result.push_back(best);
  }
  return result;
}

Lengths Resizing::shape(const Inference& in) const {
  if (in.has(scales_input) == in.has(sizes_input)) fail(ErrorKind::value, "expected either scales or sizes");
  const Dims axes = listed_axes(in[0].rank());
  if (transform_ == Transform::crop && in.has(region_input)) {
    in.expect_floats(region_input);
    expect_list(in, region_input, 2 * axes.size(), "bounds of the region");
  }
  Lengths lengths;
  for (const int64_t axis : axes) lengths.push_back(in[0].shape[axis]);
  std::optional<Lengths> resized;
  if (in.has(sizes_input)) {
    in.expect_integers(sizes_input);
    expect_list(in, sizes_input, axes.size(), "sizes");
    resized = in[sizes_input].integers();
    if (resized) resized = fitted(lengths, *resized);
  } else {
    in.expect_floats(scales_input);
    expect_list(in, scales_input, axes.size(), "scales");
    if (in[scales_input].data != nullptr) {
      resized.emplace();
      for (const double scale : read_numbers(in[scales_input])) {
        const auto [numerator, denominator] = as_fraction(scale);
        resized->push_back(floor_divide(lengths[resized->size()] * numerator, denominator));
      }
    }
  }
  Lengths shape = in[0].shape;
  for (size_t k = 0; k < axes.size(); ++k) {
    const Expr& length = shape[axes[k]] = resized ? (*resized)[k] : in.unknown();
    if (length.known().value_or(0) < 0 || (lengths[k] == 0 && length.known().value_or(0) > 0)) {
      fail(ErrorKind::value, "cannot resize axis {} from length {} to {}", axes[k], lengths[k].text(), length.text());
    }
  }
  return shape;
}

std::vector<ResizedAxis> Resizing::changed_axes(const Inference& in) const {
  const Lengths result = shape(in);
  // Scales so near 1 that no length changes leave the values alone, in PyTorch as in ONNX Runtime.
  if (result == in[0].shape && transform_ != Transform::crop) return {};
  const bool has_region = transform_ == Transform::crop && in.has(region_input);
  const std::vector<double> region = has_region ? read_numbers(in[region_input]) : std::vector<double>();
  const std::vector<double> given = read_numbers(in[in.has(scales_input) ? scales_input : sizes_input]);
  std::vector<ResizedAxis> axes;
  for (const int64_t listed : listed_axes(result.size())) {
    const size_t k = axes.size();
    ResizedAxis axis{static_cast<size_t>(listed), in[0].shape[listed].constant(), result[listed].constant()};
    std::tie(axis.numerator, axis.denominator) =
        in.has(scales_input) ? as_fraction(given[k]) : std::pair(static_cast<int64_t>(given[k]), axis.from);
    if (has_region) std::tie(axis.start, axis.end) = std::pair(region[k], region[given.size() + k]);
    axes.push_back(axis);
  }
  if (in.has(sizes_input) && policy_ != Policy::stretch) {
    const auto [least, most] = std::minmax_element(axes.begin(), axes.end(), [](const auto& a, const auto& b) {
      return checked_multiply(a.numerator, b.denominator) < checked_multiply(b.numerator, a.denominator);
    });
    const ResizedAxis chosen = policy_ == Policy::not_larger ? *least : *most;
    for (ResizedAxis& axis : axes)
      std::tie(axis.numerator, axis.denominator) = std::pair(chosen.numerator, chosen.denominator);
  }
  std::erase_if(axes, [](const ResizedAxis& axis) {
    return axis.numerator == axis.denominator && axis.start == 0 && axis.end == 1;
  });
  std::sort(axes.begin(), axes.end(), [](const ResizedAxis& a, const ResizedAxis& b) { return a.axis < b.axis; });
  return axes;
}

// Each case is one division of whole numbers. So a place that lies on an element, or halfway between two, comes out
// exactly, and rounding it picks the right element.
double Resizing::source(const ResizedAxis& axis, int64_t place) const {
  const auto at = static_cast<double>(place);
  const auto from = static_cast<double>(axis.from);
  const auto to = static_cast<double>(axis.to);
  const auto up = static_cast<double>(axis.numerator);
  const auto down = static_cast<double>(axis.denominator);
  const double centre = (2 * at + 1) * down;
  switch (transform_) {
    case Transform::half_pixel: return (centre - up) / (2 * up);
    case Transform::symmetric: return (centre - up + from * up - to * down) / (2 * up);
    case Transform::pytorch_half_pixel: return axis.to > 1 ? (centre - up) / (2 * up) : 0;
    case Transform::align_corners: return axis.to > 1 ? at * (from - 1) / (to - 1) : 0;
    case Transform::asymmetric: return at * down / up;
    case Transform::shifted: return centre / (2 * up);
    case Transform::crop: break;
  }
  return axis.to > 1 ? axis.start * (from - 1) + at * (axis.end - axis.start) * (from - 1) / (to - 1)
                     : (axis.start + axis.end) * (from - 1) / 2;
}

double Resizing::nearest(const ResizedAxis& axis, int64_t place) const {
  const double at = source(axis, place);
  switch (rounding_) {
    case Rounding::half_down: return std::ceil(at - 0.5);
    case Rounding::half_up: return std::floor(at + 0.5);
    case Rounding::down: return std::floor(at);
    case Rounding::up: return std::ceil(at);
    case Rounding::by_direction: break;
  }
  return axis.numerator < axis.denominator ? std::ceil(at) : std::floor(at);
}

double Resizing::narrowing(const ResizedAxis& axis) const {
  return antialiases_ ? std::min(static_cast<double>(axis.numerator) / static_cast<double>(axis.denominator), 1.0) : 1;
}

tensor::AxisMap Resizing::map(const ResizedAxis& axis) const {
  if (transform_ == Transform::align_corners && axis.from == 1) return tensor::corner_map(axis.from, axis.to);
  const double start = source(axis, 0);
  // A single element spans the whole input.
  const double step =
      source(axis, 1) != start || axis.to > 1 ? source(axis, 1) - start : static_cast<double>(axis.from);
  tensor::AxisMap result{start, step, mode_ == Mode::nearest ? 0.5 : radius(axis), tensor::AxisMap::Kind::resize};
  // Rounding always in one direction moves the picture.
  if (mode_ == Mode::nearest && rounding_ != Rounding::half_down && rounding_ != Rounding::half_up) {
    result = tensor::nearest_map(step, axis.to, [&](int64_t place) { return nearest(axis, place); });
  }
  // With a region of interest the model crops on purpose, so the grid moves even if the length stays the same.
  if (axis.start != 0 || axis.end != 1) result.kind = tensor::AxisMap::Kind::move;
  return result;
}

double Resizing::weight(double distance) const {
  if (mode_ == Mode::linear) return std::max(1 - distance, 0.0);
  const double a = cubic_coefficient_;
  if (distance < 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

kernels::Taps Resizing::taps(const ResizedAxis& axis) const {
  kernels::Taps taps{
      .axis = axis.axis, .first = std::vector<int64_t>(axis.to), .count = std::vector<int64_t>(axis.to, 1)};
  const int64_t last = axis.from - 1;
  const auto within = [&](double at) { return at > 0 ? std::min(at, static_cast<double>(last)) : 0; };
  if (mode_ == Mode::nearest) {
    for (int64_t place = 0; place < axis.to; ++place)
      taps.first[place] = static_cast<int64_t>(within(nearest(axis, place)));
    return taps;
  }
  const double narrowing = this->narrowing(axis);
  const double radius = this->radius(axis);
  taps.weight_stride = axis.to;
  taps.weights.resize(checked_multiply(axis.to, std::min(static_cast<int64_t>(2 * radius) + 2, axis.from)));
  for (int64_t place = 0; place < axis.to; ++place) {
    double at = source(axis, place);
    // Such a place gets the extrapolation value afterwards.
    if (transform_ == Transform::crop) at = within(at);
    // An element of no weight is no tap, so that a NaN there stays out.
    const bool is_exact = narrowing == 1 && at == std::floor(at);
    const auto low = static_cast<int64_t>(is_exact ? at : std::floor(at - radius) + 1);
    const auto high = static_cast<int64_t>(is_exact ? at : std::ceil(at + radius) - 1);
    const int64_t first = taps.first[place] = std::clamp<int64_t>(low, 0, last);
    taps.count[place] = std::clamp<int64_t>(high, 0, last) - first + 1;
    double total = 0;
    for (int64_t index = low; index <= high; ++index) {
      const int64_t inside = std::clamp<int64_t>(index, 0, last);
      if (excludes_outside_ && inside != index && taps.count[place] > 1) continue;
      const double share = weight(std::abs(static_cast<double>(index) - at) * narrowing);
      taps.weights[(inside - first) * axis.to + place] += share;
      total += share;
    }
    for (int64_t tap = 0; tap < taps.count[place]; ++tap) taps.weights[tap * axis.to + place] /= total;
  }
  return taps;
}

}  // namespace serrate::ops
