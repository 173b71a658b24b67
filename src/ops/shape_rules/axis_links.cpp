// An operator with no rule here carries the axes that count its rows, as its packing rule tells them.

#include "ops/shape_rules/axis_links.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "ops/shape_rules/resizing.h"
#include "ops/shape_rules/sliding.h"

namespace serrate::ops {
namespace {

using Link = std::optional<AxisLink>;

/// One axis of input 0.
struct Question {
  const Inference& in;
  const Attributes& attributes;
  std::span<const Type> results;
  size_t output;
  int64_t axis;

  size_t rank() const { return in[0].rank(); }
  int64_t length() const { return in[0].shape[axis].constant(); }
  const Type& result() const { return results[output]; }
  int64_t axis_attribute(int64_t fallback) const {
    return normalize_axis(attributes.integer("axis", fallback), rank());
  }
  AxisLink kept(bool sees_all = false) const { return {.axis = axis, .sees_all = sees_all}; }
  AxisLink from(int64_t origin, int64_t step = 1) const {
    return {.axis = axis, .origin = static_cast<double>(origin), .step = static_cast<double>(step)};
  }
};

int64_t count_before(const Dims& axes, int64_t axis) {
  return std::count_if(axes.begin(), axes.end(), [&](int64_t other) { return other < axis; });
}

/// The axis's place in an input that lists axes: -1 if it is not listed. By default they are the first `count`.
std::optional<int64_t> place_in_list(const Question& q, size_t input, int64_t count) {
  if (!q.in.has(input)) return q.axis < count ? q.axis : -1;
  const std::optional<Dims> axes = q.in.axes(input, q.rank());
  if (!axes) return std::nullopt;
  return contains(*axes, q.axis) ? std::find(axes->begin(), axes->end(), q.axis) - axes->begin() : -1;
}

Link slide(const Question& q, std::span<const Expr> kernel, bool is_transposed) {
  const Sliding sliding(q.attributes);
  const std::span<const Expr> lengths = std::span(q.in[0].shape).subspan(2);
  const SlidingAxis axis =
      (is_transposed ? sliding.transposed(lengths, kernel) : sliding.over(lengths, kernel))[q.axis - 2];
  const double radius = static_cast<double>(axis.span.constant() - 1) / 2;
  const double centre = radius - static_cast<double>(axis.before.constant());
  const auto stride = static_cast<double>(axis.stride);
  if (!is_transposed) return AxisLink{q.axis, centre, stride, radius, true};
  return AxisLink{q.axis, -centre / stride, 1 / stride, radius / stride, true};
}

template <bool IsTransposed>
Link convolution(const Question& q) {
  if (q.axis < 2) return q.axis == 0 ? Link(q.kept()) : std::nullopt;
  return slide(q, std::span(q.in[1].shape).subspan(2), IsTransposed);
}

Link pool(const Question& q) {
  Link link = q.axis < 2 ? q.kept() : slide(q, to_lengths(q.attributes.get<Dims>("kernel_shape")), false);
  // Indices count from the start of the whole input.
  link->sees_all = q.output > 0;
  return link;
}

/// Its offsets may reach anywhere.
Link deformed(const Question& q) {
  Link link = convolution<false>(q);
  if (link) link->sees_all = true;
  return link;
}

/// So may its indices.
Link unpool(const Question& q) {
  Link link = q.axis < 2 ? q.kept() : slide(q, to_lengths(q.attributes.get<Dims>("kernel_shape")), true);
  link->sees_all = true;
  return link;
}

template <bool ToSpace>
Link shuffle(const Question& q) {
  if (q.axis < 2) return q.axis == 0 ? Link(q.kept()) : std::nullopt;
  const auto size = static_cast<double>(q.attributes.get<int64_t>("blocksize"));
  const double step = ToSpace ? 1 / size : size;
  return AxisLink{q.axis, (step - 1) / 2, step, std::abs(step - 1) / 2, true};
}

Link resize(const Question& q) {
  for (size_t index = 1; index < q.in.size(); ++index) {
    if (q.in.has(index) && q.in[index].data == nullptr) return std::nullopt;
  }
  const Resizing resizing(q.attributes);
  for (const ResizedAxis& axis : resizing.changed_axes(q.in)) {
    if (static_cast<int64_t>(axis.axis) != q.axis) continue;
    const Resizing::Line line = resizing.line(axis);
    if (!std::isnormal(line.step) || !std::isfinite(line.origin)) return std::nullopt;
    // A region is a deliberate move, whatever the lengths.
    return AxisLink{q.axis, line.origin, line.step, line.reach, axis.start == 0 && axis.end == 1};
  }
  return q.kept();
}

Link group_norm(const Question& q) { return q.kept(q.axis > 0); }
Link row_norm(const Question& q) { return q.kept(q.axis >= q.axis_attribute(-1)); }

Link softmax(const Question& q) {
  return q.attributes.flag("flatten") ? row_norm(q) : q.kept(q.axis == q.axis_attribute(-1));
}

Link running_sum(const Question& q) {
  const std::optional<int64_t> place = place_in_list(q, 1, 0);
  return q.kept(place != -1);
}

Link without_axes(const Question& q, const Dims& axes) {
  if (contains(axes, q.axis)) return std::nullopt;
  return AxisLink{q.axis - (q.result().rank() == q.rank() ? 0 : count_before(axes, q.axis))};
}

Link reduce(const Question& q) {
  const std::optional<Dims> axes = q.in.axes(1, q.rank());
  return axes ? without_axes(q, *axes) : std::nullopt;
}

Link reduce_one(const Question& q) { return without_axes(q, {q.axis_attribute(0)}); }

Link top_k(const Question& q) { return without_axes(q, {q.axis_attribute(-1)}); }

Link transpose(const Question& q) {
  const Dims order = checked_axes(q.attributes.get<Dims>("perm"), q.rank());
  return AxisLink{std::find(order.begin(), order.end(), q.axis) - order.begin()};
}

Link squeeze(const Question& q) {
  std::optional<Dims> axes = q.in.has(1) ? q.in.axes(1, q.rank()) : Dims();
  if (!axes) return std::nullopt;
  if (axes->empty()) {
    for (size_t axis = 0; axis < q.rank(); ++axis) {
      if (q.in[0].shape[axis] == 1) axes->push_back(static_cast<int64_t>(axis));
    }
  }
  return AxisLink{contains(*axes, q.axis) ? AxisLink::no_axis : q.axis - count_before(*axes, q.axis)};
}

Link unsqueeze(const Question& q) {
  const std::optional<Dims> axes = q.in.axes(1, q.result().rank());
  if (!axes) return std::nullopt;
  int64_t axis = 0;
  while (contains(*axes, axis) || axis - count_before(*axes, axis) < q.axis) ++axis;
  return AxisLink{axis};
}

Link right_aligned(const Question& q) {
  return AxisLink{q.axis + std::ssize(q.result().shape) - std::ssize(q.in[0].shape)};
}

Link tile(const Question& q) { return q.result().shape[q.axis] == q.length() ? Link(q.kept()) : std::nullopt; }

Link gather(const Question& q) {
  const int64_t gathered = q.axis_attribute(0);
  if (q.axis == gathered) return std::nullopt;
  return q.axis < gathered ? q.kept() : right_aligned(q);
}

Link split(const Question& q) {
  if (q.axis != q.axis_attribute(0)) return q.kept();
  int64_t start = 0;
  for (const Type& earlier : q.results.first(q.output)) start += earlier.shape[q.axis].constant();
  return q.from(start);
}

Link slice(const Question& q) {
  const std::optional<int64_t> place = place_in_list(q, 3, q.in[1].count().constant());
  if (place == -1) return q.kept();
  const std::optional<Dims> starts = q.in[1].known_integers();
  const std::optional<Dims> steps = q.in.has(4) ? q.in[4].known_integers() : Dims(max_rank, 1);
  if (!place || !starts || !steps) return std::nullopt;
  const int64_t start = (*starts)[*place];
  const int64_t first = std::max<int64_t>(start < 0 ? start + q.length() : std::min(start, q.length() - 1), 0);
  return q.from(first, (*steps)[*place]);
}

Link pad(const Question& q) {
  const std::optional<int64_t> place = place_in_list(q, 3, max_rank);
  if (place == -1) return q.kept();
  const std::optional<Dims> pads = q.in[1].known_integers();
  if (!place || !pads) return std::nullopt;
  AxisLink link = q.from(-(*pads)[*place]);
  const auto widest = static_cast<double>(std::max((*pads)[*place], (*pads)[*place + pads->size() / 2]));
  const auto* mode = q.attributes.find<std::string>("mode");
  if (widest <= 0 || mode == nullptr || *mode == "constant") return link;
  link.sees_all = *mode == "wrap";
  link.mirrored = widest;
  return link;
}

Link crop_or_pad(const Question& q) { return q.from((q.length() - q.result().shape[q.axis].constant()) / 2); }

using Rule = Link (*)(const Question&);

Rule find_rule(std::string_view name) {
  static const std::map<std::string_view, Rule> rules = {
      {"argmax", reduce_one},
      {"argmin", reduce_one},
      {"average_pool", pool},
      {"center_crop_pad", crop_or_pad},
      {"conv", convolution<false>},
      {"conv_transpose", convolution<true>},
      {"cumsum", running_sum},
      {"deformed_taps", deformed},
      {"depth_to_space", shuffle<true>},
      {"dequantize", right_aligned},
      {"expand", right_aligned},
      {"gather", gather},
      {"group_norm", group_norm},
      {"integer_conv", convolution<false>},
      {"layer_norm", row_norm},
      {"log_softmax", softmax},
      {"max_pool", pool},
      {"pad", pad},
      {"quantize", right_aligned},
      {"reduce_max", reduce},
      {"reduce_mean", reduce},
      {"reduce_min", reduce},
      {"reduce_prod", reduce},
      {"reduce_sum", reduce},
      {"resize", resize},
      {"rms_norm", row_norm},
      {"slice", slice},
      {"softmax", softmax},
      {"space_to_depth", shuffle<false>},
      {"split", split},
      {"squeeze", squeeze},
      {"sum_pool", pool},
      {"tile", tile},
      {"topk", top_k},
      {"transpose", transpose},
      {"unpool", unpool},
      {"unsqueeze", unsqueeze},
  };
  const auto found = rules.find(name);
  return found != rules.end() ? found->second : nullptr;
}

Link along_rows(const LinkedNode& node, size_t input, int64_t axis, const Type& result) {
  for (const Rows& rows : node.op.rows(node.in, node.results[0])) {
    if (input >= rows.inputs.size() || rows.inputs[input] == Rows::whole) continue;
    const int64_t outer = std::ssize(node.in[input].shape) - rows.inputs[input];
    const int64_t linked = axis - outer + std::ssize(result.shape) - rows.outputs;
    if (axis < outer && linked >= 0) return AxisLink{linked};
  }
  return std::nullopt;
}

}  // namespace

std::optional<AxisLink> link_axis(const LinkedNode& node, size_t input, size_t axis, size_t output) {
  const Question question{node.in, node.op.attributes(), node.results, output, static_cast<int64_t>(axis)};
  if (node.op.name() == "concat") {
    const bool is_joined = question.axis == question.axis_attribute(0);
    return is_joined && node.in[input].shape[axis] != question.result().shape[axis] ? Link() : question.kept();
  }
  // Weights on the left mix the rows of each column, as a pointwise convolution does.
  if (node.op.name() == "matmul" && input == 1 && node.in[0].data != nullptr && axis > 0 &&
      axis + 1 == node.in[1].rank()) {
    return AxisLink{std::ssize(question.result().shape) - 1};
  }
  const Rule rule = input == 0 ? find_rule(node.op.name()) : nullptr;
  return rule != nullptr ? rule(question) : along_rows(node, input, question.axis, question.result());
}

bool is_reshape(const Operator& op) {
  const std::string_view name = op.name();
  return name == "reshape" || name == "flatten" || name == "identity" || name == "guard";
}

bool takes_lengths(const Operator& op) {
  const std::string_view name = op.name();
  return is_reshape(op) || name == "center_crop_pad" || name == "expand" || name == "pad" || name == "resize" ||
         name == "slice" || name == "split";
}

}  // namespace serrate::ops
