#include "backends/layout_rule.h"

#include <algorithm>
#include <numeric>

#include "ops/layer.h"
#include "passes/fusion.h"

namespace serrate::backends {
namespace {

using graph::ValueId;
using ops::AxisSetting;
using passes::made_by;

/// Where each axis of the usual layout lies when the channels are last. As a permutation, it moves them back.
Dims moved_axes(size_t rank) {
  Dims axes(rank);
  std::iota(axes.begin() + 1, axes.end(), 0);
  axes[1] = static_cast<int64_t>(rank) - 1;
  return axes;
}

/// Makes one node again with its channels last.
class Relayout {
 public:
  explicit Relayout(const passes::Match& match)
      : match_(match),
        source_(match.source()),
        target_(match.target()),
        node_(match.node()),
        name_(node_.op->name()),
        attributes_(node_.op->attributes()),
        operands_(source_.operands(node_.inputs)),
        in_(operands_, findings_) {}

  std::optional<ValueId> run(SuitsChannelsLast suits, const AddChannelsLast& add) {
    if (name_ == "quantization_range") return find_range();
    if (node_.outputs.size() != 1 || attributes_.flag("channels_last")) return std::nullopt;
    for (const ValueId id : node_.inputs) inputs_.push_back(through_split(target_.copy_of(id)));
    if (suits(source_, node_)) {
      rank_ = in_[0].rank();
      return put_back(add ? add(match_, moved(inputs_[0])) : move_layer());
    }
    const auto held = std::find_if(inputs_.begin(), inputs_.end(), [&](ValueId id) { return is_put_back(id); });
    if (held == inputs_.end()) return std::nullopt;
    rank_ = target_[*held].rank();
    const AxisSetting setting = node_.op->axis_setting();
    if (setting == AxisSetting::axis || is_elementwise()) return move_all(setting == AxisSetting::axis);
    if (held != inputs_.begin()) return std::nullopt;
    if (setting == AxisSetting::channels_last && layer() != nullptr) return put_back(move_layer());
    inputs_[0] = moved(inputs_[0]);
    if (made_by(source_, match_.root(), "transpose"))
      return target_.add(name_, inputs_, {{"perm", renumbered(attributes_.get<Dims>("perm"))}});
    if (setting == AxisSetting::reduced) return reduce();
    if (made_by(source_, match_.root(), "layer_norm")) return instance_norm();
    return adapt(setting) ? std::optional(put_back(target_.add(name_, inputs_, attributes_))) : std::nullopt;
  }

 private:
  /// Moves the channels back to axis 1. The transpose is marked, so that the rule pushes only its own through the
  /// graph, and leaves the model's for other rules to match.
  ValueId put_back(ValueId id) {
    return target_.add("transpose", {id}, {{"perm", moved_axes(rank_)}, {"channels", "first"}});
  }

  bool is_put_back(ValueId id) const {
    const graph::Node* producer = made_by(target_, id, "transpose");
    return producer != nullptr && producer->op->attributes().has("channels");
  }

  /// A rule replaces one result only, so a split is made again for each piece that is read. The copies are one node.
  ValueId through_split(ValueId id) {
    const graph::Node* producer = made_by(target_, id, "split");
    if (producer == nullptr || !is_put_back(producer->inputs[0])) return id;
    graph::Node split = *producer;
    rank_ = target_[id].rank();
    ops::Attributes attributes = split.op->attributes();
    attributes.set("axis", renumbered({attributes.integer("axis", 0)})[0]);
    split.inputs[0] = moved(split.inputs[0]);
    const auto piece = std::find(split.outputs.begin(), split.outputs.end(), id) - split.outputs.begin();
    return put_back(target_.add(ops::make("split", attributes), split.inputs)[piece]);
  }

  /// The value with its channels last. One of a lower rank first gets leading axes of length 1, as in broadcasting.
  ValueId moved(ValueId id) {
    if (id == graph::omitted || target_[id].rank() == 0) return id;
    if (Dims added(rank_ - target_[id].rank()); !added.empty()) {
      std::iota(added.begin(), added.end(), 0);
      id = target_.add("unsqueeze", {id, target_.integers(added)});
    }
    const graph::Node* producer = made_by(target_, id, "transpose");
    if (producer != nullptr && producer->op->attributes().get<Dims>("perm") == moved_axes(rank_)) {
      return producer->inputs[0];
    }
    Dims order(rank_);
    std::iota(order.begin() + 1, order.end(), 2);
    order.back() = 1;
    return target_.add("transpose", {id}, {{"perm", order}});
  }

  Dims renumbered(Dims axes) const {
    for (int64_t& axis : axes) axis = moved_axes(rank_)[normalize_axis(axis, rank_)];
    return axes;
  }

  bool is_elementwise() const {
    const graph::Type& out = source_[node_.outputs[0]];
    const bool converts = (name_ == "quantize" || name_ == "dequantize") && attributes_.key().empty();
    return out.rank() == rank_ && (converts || passes::is_elementwise(*node_.op, in_, out));
  }

  const ops::Layer* layer() const { return dynamic_cast<const ops::Layer*>(node_.op.get()); }

  /// For a layer that is told its layout by a flag. Its residual moves too.
  ValueId move_layer() {
    for (const size_t input : {size_t{0}, layer()->residual_input()}) {
      if (input < inputs_.size()) inputs_[input] = moved(inputs_[input]);
    }
    attributes_.set("channels_last", 1);
    return target_.add(layer()->with(attributes_), inputs_)[0];
  }

  /// The range of a tensor does not depend on the order of its elements.
  std::optional<ValueId> find_range() {
    const ValueId x = through_split(target_.copy_of(node_.inputs[0]));
    if (!is_put_back(x)) return std::nullopt;
    const graph::ValueIds range = target_.add(node_.op, {target_.producer(x)->inputs[0]});
    target_.replace(node_.outputs[1], range[1]);
    return range[0];
  }

  /// For a node whose data may come from any of its inputs.
  ValueId move_all(bool has_axis) {
    for (size_t input = 0; input < inputs_.size(); ++input) {
      if (!has_axis || node_.op->moves(input)) inputs_[input] = moved(inputs_[input]);
    }
    if (!has_axis) return put_back(target_.add(node_.op, inputs_)[0]);
    attributes_.set("axis", renumbered({attributes_.integer("axis", 0)})[0]);
    return put_back(target_.add(name_, inputs_, attributes_));
  }

  std::optional<ValueId> reduce() {
    const std::optional<Dims> axes = in_.axes(1, rank_);
    if (!axes || axes->empty() || ops::contains(*axes, 0)) return std::nullopt;
    const bool keeps_axes = attributes_.flag("keepdims", true);
    // If the result kept both the channels and a spatial axis, they would come out in the wrong order.
    if (!keeps_axes && !ops::contains(*axes, 1) && axes->size() + 2 < rank_) return std::nullopt;
    const ValueId result = target_.add(name_, {inputs_[0], target_.integers(renumbered(*axes))}, attributes_);
    return keeps_axes ? put_back(result) : result;
  }

  /// An instance norm that is spelt out looks like a layer norm of the spatial axes.
  std::optional<ValueId> instance_norm() {
    const int64_t channels = in_[0].shape[1].known().value_or(0);
    if (inputs_.size() > 1 || normalize_axis(attributes_.get<int64_t>("axis"), rank_) != 2 || channels == 0 ||
        in_[0].dtype != DType::float32) {
      return std::nullopt;
    }
    const ops::Attributes settings = {{"epsilon", attributes_.get<double>("epsilon")}, {"channels_last", 1}};
    const Epilogue plain{std::vector(channels, 1.0F), std::vector(channels, 0.0F)};
    return put_back(target_.add("fused_norm", inputs_, ops::with_epilogue(settings, plain)));
  }

  /// Changes the attributes or inputs that name axes, if the operator is one that can be told so.
  bool adapt(AxisSetting setting) {
    if (setting == AxisSetting::channels_last) {
      attributes_.set("channels_last", 1);
      return true;
    }
    Dims all(rank_);
    std::iota(all.begin(), all.end(), 0);
    if (setting == AxisSetting::axes) {
      const Dims listed = attributes_.integers("axes", {});
      attributes_.set("axes", renumbered(listed.empty() ? all : listed));
      return true;
    }
    if (setting != AxisSetting::listed) return false;
    constexpr size_t axes_input = 3;
    // A slice lists a start for each of its axes, and a pad two amounts for each of all axes.
    if (!in_.has(axes_input) && made_by(source_, match_.root(), "slice")) all.resize(in_.list_size(1));
    const std::optional<Dims> axes = in_.has(axes_input) ? in_.axes(axes_input, rank_) : all;
    if (!axes) return false;
    inputs_.resize(std::max(inputs_.size(), axes_input + 1), graph::omitted);
    inputs_[axes_input] = target_.integers(renumbered(*axes));
    return true;
  }

  const passes::Match& match_;
  const graph::Graph& source_;
  graph::Rewriter& target_;
  const graph::Node& node_;
  std::string_view name_;
  ops::Attributes attributes_;
  std::vector<const ops::Operand*> operands_;
  ops::Findings findings_;
  ops::Inference in_;
  graph::ValueIds inputs_;
  size_t rank_ = 0;
};

}  // namespace

passes::Rule layout_rule(SuitsChannelsLast suits, AddChannelsLast add) {
  auto rewrite = [suits, add = std::move(add)](const passes::Match& match) { return Relayout(match).run(suits, add); };
  return {"channels_last", passes::any(), std::move(rewrite), suits};
}

}  // namespace serrate::backends
