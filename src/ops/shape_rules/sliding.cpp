#include "ops/shape_rules/sliding.h"

#include "base/fail.h"

namespace serrate::ops {
namespace {

/// Keeps every product of a setting and a length that memory can hold within int64.
constexpr int64_t largest_setting = (int64_t{1} << 31) - 1;

Dims bounded(const Attributes& attributes, std::string_view name, int64_t least) {
  Dims values = attributes.integers(name, {});
  for (const int64_t value : values) {
    if (value < least || value > largest_setting) {
      fail(ErrorKind::value, "expected {} from {} to {}, got {}", name, least, largest_setting, shape_text(values));
    }
  }
  return values;
}

void expect_count(const Dims& values, size_t count, std::string_view name, size_t rank) {
  if (values.empty() || values.size() == count) return;
  fail(ErrorKind::value, "expected {} {} for {} spatial axes, got {}", count, name, rank, shape_text(values));
}

int64_t entry(const Dims& values, size_t index, int64_t fallback) { return values.empty() ? fallback : values[index]; }

Expr divide_up(const Expr& count, int64_t size) { return floor_divide(count + (size - 1), size); }

}  // namespace

Sliding::Sliding(const Attributes& attributes)
    : strides_(bounded(attributes, "strides", 1)),
      dilations_(bounded(attributes, "dilations", 1)),
      pads_(bounded(attributes, "pads", 0)),
      output_padding_(bounded(attributes, "output_padding", 0)),
      output_shape_(bounded(attributes, "output_shape", 0)),
      padding_(static_cast<Padding>(attributes.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}))),
      rounds_up_(attributes.flag("ceil_mode")) {}

std::vector<SlidingAxis> Sliding::start(std::span<const Expr> lengths, std::span<const Expr> kernel) const {
  const size_t rank = lengths.size();
  if (kernel.size() != rank) {
    fail(ErrorKind::value, "expected a kernel with {} axes, got {}", rank, lengths_text(kernel));
  }
  expect_count(strides_, rank, "strides", rank);
  expect_count(dilations_, rank, "dilations", rank);
  expect_count(pads_, 2 * rank, "pads", rank);
  expect_count(output_padding_, rank, "entries of output_padding", rank);
  std::vector<SlidingAxis> axes(rank);
  for (size_t k = 0; k < rank; ++k) {
    if (kernel[k].known().value_or(1) < 1) {
      fail(ErrorKind::value, "expected a kernel of at least one element, got {}", lengths_text(kernel));
    }
    SlidingAxis& axis = axes[k];
    axis.stride = entry(strides_, k, 1);
    axis.dilation = entry(dilations_, k, 1);
    axis.span = (kernel[k] - 1) * axis.dilation + 1;
    if (padding_ != Padding::given) continue;
    axis.before = entry(pads_, k, 0);
    axis.after = entry(pads_, rank + k, 0);
  }
  return axes;
}

void Sliding::share_padding(SlidingAxis& axis, const Expr& total) const {
  const Expr padding = max(total, 0);
  axis.before = floor_divide(padding_ == Padding::same_upper ? padding : padding + 1, 2);
  axis.after = padding - axis.before;
}

Expr Sliding::count_steps(const SlidingAxis& axis, const Expr& length) const {
  const Expr room = length + axis.before + axis.after - axis.span;
  if (!rounds_up_) return floor_divide(room, axis.stride) + 1;
  const Expr count = divide_up(room, axis.stride) + 1;
  // The kernel never starts in the padding after the input. It could only if padding and stride exceed its span.
  if (provably_at_most(axis.after + axis.stride, axis.span)) return count;
  return min(count, divide_up(length + axis.before, axis.stride));
}

std::vector<SlidingAxis> Sliding::over(std::span<const Expr> lengths, std::span<const Expr> kernel) const {
  std::vector<SlidingAxis> axes = start(lengths, kernel);
  for (size_t k = 0; k < axes.size(); ++k) {
    SlidingAxis& axis = axes[k];
    if (keeps_size()) {
      axis.length = divide_up(lengths[k], axis.stride);
      share_padding(axis, (axis.length - 1) * axis.stride + axis.span - lengths[k]);
    } else {
      axis.length = count_steps(axis, lengths[k]);
    }
    // An empty result would reach the user as NaN from the next mean, or as nothing at all.
    if (axis.length.known().value_or(1) < 1) {
      fail(ErrorKind::value, "a kernel that spans {} does not fit in axis {} of length {} with {} of padding",
           axis.span.text(), k + 2, lengths[k].text(), (axis.before + axis.after).text());
    }
  }
  return axes;
}

std::vector<SlidingAxis> Sliding::transposed(std::span<const Expr> lengths, std::span<const Expr> kernel) const {
  std::vector<SlidingAxis> axes = start(lengths, kernel);
  // Some exporters list the batch and the channels too.
  const size_t skipped = output_shape_.size() == axes.size() + 2 ? 2 : 0;
  expect_count(output_shape_, axes.size() + skipped, "entries of output_shape", axes.size());
  for (size_t k = 0; k < axes.size(); ++k) {
    SlidingAxis& axis = axes[k];
    const Expr whole = (lengths[k] - 1) * axis.stride + axis.span + entry(output_padding_, k, 0);
    if (!output_shape_.empty() || keeps_size()) {
      axis.length = output_shape_.empty() ? lengths[k] * axis.stride : Expr(output_shape_[skipped + k]);
      share_padding(axis, whole - axis.length);
    } else {
      axis.length = whole - axis.before - axis.after;
    }
    if (axis.length.known().value_or(1) < 1) {
      fail(ErrorKind::value, "axis {} of length {} leaves a result of length {}", k + 2, lengths[k].text(),
           axis.length.text());
    }
  }
  return axes;
}

}  // namespace serrate::ops
