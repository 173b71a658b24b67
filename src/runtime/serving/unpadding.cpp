#include "runtime/serving/unpadding.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "base/fork_delay.h"
#include "base/parallel.h"
#include "base/warnings.h"
#include "graph/node_error.h"
#include "runtime/arguments.h"
#include "runtime/execute.h"
#include "runtime/serving/stacking.h"

namespace serrate::runtime {
namespace {

/// The positions from `start` up to `end`.
struct Stretch {
  int64_t start = 0;
  int64_t end = 0;

  int64_t length() const { return end - start; }
};

/// A row of the batch, and the columns of the mask that it is cut to.
struct MaskRow {
  int64_t index = 0;
  Stretch columns;
};

/// The inputs of one call, and the way from their rows to samples and back.
class PaddedBatch {
 public:
  PaddedBatch(const Signature& signature, const PaddedAxes& axes, const NamedTensors& inputs)
      : axes_(axes), inputs_(inputs) {
    for (const ValueInfo& input : signature.inputs()) {
      const ops::Constant& value = values_[input.name] = whole_input(input, inputs.at(input.name));
      const AxisRoles& roles = axes_.inputs.at(input.name);
      const auto past = std::ranges::find(roles, AxisRole::past_tokens);
      if (past != roles.end()) past_ = value.shape[past - roles.begin()];
    }
    shape_ = values_.at(mask_name).shape;
    mask_ = inputs.at(mask_name).astype(DType::float64);
  }

  bool is_empty() const { return element_count(shape_) == 0; }

  /// Why this call cannot be unpadded, or nothing.
  std::string obstacle() const {
    if (!std::ranges::all_of(mask_.values<double>(), [](double value) { return value >= 0; })) {
      return fmt::format("expected \"{}\" to have 0 for padding and 1 for a token, and it has a negative number or NaN",
                         mask_name);
    }
    for (const auto& [name, value] : values_) {
      const AxisRoles& roles = axes_.inputs.at(name);
      for (size_t axis = 0; axis < roles.size(); ++axis) {
        const int64_t length = value.shape[axis];
        const bool is_repeated = roles[axis] == AxisRole::batch && length == 1;
        if (roles[axis] == AxisRole::other || is_repeated) continue;
        if (length == covered(roles[axis]).length() && past_ < shape_[1]) continue;
        return fmt::format("axis {} of input \"{}\" of shape {} does not line up with \"{}\" of shape {}", axis, name,
                           shape_text(value.shape), mask_name, shape_text(shape_));
      }
    }
    return "";
  }

  /// Those that have a real token. If none has, one token is computed for the shapes of the results.
  std::vector<MaskRow> rows() const {
    std::vector<MaskRow> found;
    for (int64_t index = 0; index < shape_[0]; ++index) {
      const std::span<const double> flags = flags_of(index);
      Stretch columns{0, shape_[1]};
      while (columns.length() > 0 && flags[columns.start] == 0) ++columns.start;
      while (columns.length() > 0 && flags[columns.end - 1] == 0) --columns.end;
      // A decoder needs a new token to hand its cache on, even for a row that has ended.
      if (columns.length() > 0) found.push_back({index, {columns.start, std::max(columns.end, past_ + 1)}});
    }
    if (found.empty()) found.push_back({0, {past_, past_ + 1}});
    return found;
  }

  /// The batches for `map`. It adds the other inputs and the batch axes to the options.
  NamedTensors cut(std::span<const MaskRow> rows, MapOptions& options) const {
    NamedTensors batches;
    for (const auto& [name, value] : values_) {
      const AxisRoles& roles = axes_.inputs.at(name);
      if (std::ranges::count(roles, AxisRole::other) == std::ssize(roles)) {
        options.shared.emplace(name, inputs_.at(name));
        continue;
      }
      // `map` puts the batch axis back, and its plan for one row is then the simplest.
      const auto axis = static_cast<int>(std::ranges::find(roles, AxisRole::batch) - roles.begin());
      const bool has_axis = axis < std::ssize(roles);
      std::vector<Strided> blocks;
      for (const MaskRow& row : rows) {
        Strided& block = blocks.emplace_back(part_of(value.block(), roles, row));
        if (has_axis) drop_axis(block, axis);
      }
      batches.emplace(name, stack_blocks(blocks));
      options.in_axes.emplace(name, has_axis ? std::optional(axis) : std::nullopt);
    }
    return batches;
  }

  /// The padded output, from the results of the rows.
  Tensor join(const std::string& name, const Tensor& results, std::span<const MaskRow> rows) const {
    const AxisRoles& roles = axes_.outputs.at(name);
    const tensor::SampleReader reader(results);
    Dims shape = reader.shape(0);
    if (shape.size() != roles.size()) fail_misfit(name, shape, rows[0]);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (roles[axis] != AxisRole::other) shape[axis] = covered(roles[axis]).length();
    }
    ops::Constant padded = ops::Constant::empty(results.dtype(), shape);
    std::memset(padded.data.get(), 0, padded.bytes());
    for (int64_t sample = 0; sample < std::ssize(rows); ++sample) {
      const ops::Constant result = copy_sample(reader, padded.dtype, sample);
      const Strided place = part_of(padded.block(), roles, rows[sample]);
      if (result.shape != place.shape) fail_misfit(name, result.shape, rows[sample]);
      if (std::ranges::count(flags_of(rows[sample].index), 0) == shape_[1]) continue;
      ops::copy(place, result.block());
      clear_holes(place, roles, rows[sample]);
    }
    return tensor::from_dense(std::move(padded.data), padded.dtype, shape);
  }

 private:
  std::span<const double> flags_of(int64_t row) const {
    return mask_.values<double>().subspan(row * shape_[1], shape_[1]);
  }

  /// The rows or the columns of the mask that an axis stands for.
  Stretch covered(AxisRole role) const {
    if (role == AxisRole::batch) return {0, shape_[0]};
    return {role == AxisRole::new_tokens ? past_ : 0, role == AxisRole::past_tokens ? past_ : shape_[1]};
  }

  /// Those of them that belong to a row.
  Stretch kept(AxisRole role, const MaskRow& row) const {
    if (role == AxisRole::batch) return {row.index, row.index + 1};
    const auto [low, high] = covered(role);
    return {std::clamp(row.columns.start, low, high), std::clamp(row.columns.end, low, high)};
  }

  static void narrow(Strided& block, size_t axis, int64_t start, int64_t length) {
    block.data += start * block.strides[axis] * itemsize(block.dtype);
    block.shape[axis] = length;
  }

  static void drop_axis(Strided& block, int axis) {
    for (Dims* numbers : {&block.shape, &block.strides}) {
      std::copy(numbers->begin() + axis + 1, numbers->end(), numbers->begin() + axis);
      numbers->pop_back();
    }
  }

  Strided part_of(Strided block, const AxisRoles& roles, const MaskRow& row) const {
    for (size_t axis = 0; axis < roles.size(); ++axis) {
      if (roles[axis] == AxisRole::other || (roles[axis] == AxisRole::batch && block.shape[axis] == 1)) continue;
      const Stretch own = kept(roles[axis], row);
      narrow(block, axis, own.start - covered(roles[axis]).start, own.length());
    }
    return block;
  }

  void clear_holes(const Strided& place, const AxisRoles& roles, const MaskRow& row) const {
    const std::span<const double> flags = flags_of(row.index);
    constexpr int64_t zero = 0;
    for (size_t axis = 0; axis < roles.size(); ++axis) {
      if (roles[axis] == AxisRole::other || roles[axis] == AxisRole::batch) continue;
      const Stretch own = kept(roles[axis], row);
      for (int64_t column = own.start; column < own.end; ++column) {
        if (flags[column] != 0) continue;
        Strided hole = place;
        narrow(hole, axis, column - own.start, 1);
        ops::copy(hole, contiguous(&zero, hole.dtype, {}));
      }
    }
  }

  [[noreturn]] static void fail_misfit(const std::string& name, const Dims& shape, const MaskRow& row) {
    fail(ErrorKind::model, "cannot unpad: output \"{}\" has shape {} for the {} tokens of row {}, which fits no place",
         name, shape_text(shape), row.columns.length(), row.index);
  }

  const PaddedAxes& axes_;
  const NamedTensors& inputs_;
  std::map<std::string, ops::Constant> values_;
  Tensor mask_;
  Dims shape_;
  /// The tokens in the cache.
  int64_t past_ = 0;
};

}  // namespace

Unpadder::Unpadder(const Program& program, std::vector<onnx::Port> declared_outputs, bool insists)
    : program_(program), declared_outputs_(std::move(declared_outputs)), insists_(insists) {
  const Variant& loaded = program.loaded();
  const bool has_mask = std::ranges::count(loaded.signature().inputs(), mask_name, &ValueInfo::name) > 0;
  if (has_mask && loaded.has_open_ranks()) return;
  if (const auto* why = std::get_if<std::string>(&finding_for(loaded))) fail(ErrorKind::model, "{}", *why);
}

const Unpadder::Finding& Unpadder::finding_for(const Variant& variant) const {
  const ForkDelay delay;
  const std::lock_guard lock(mutex_);
  const std::pair key(variant.key().given, variant.key().ranks);
  if (const auto found = findings_.find(key); found != findings_.end()) return found->second;
  try {
    return findings_.emplace(key, find_padded_axes(variant.graph(), declared_outputs_)).first->second;
  } catch (const Error& error) {
    return findings_.emplace(key, std::string(error.what())).first->second;
  }
}

NamedTensors Unpadder::run_padded(const NamedTensors& inputs, const RunOptions& options,
                                  const std::string& obstacle) const {
  if (insists_ && !obstacle.empty()) fail(ErrorKind::model, "cannot unpad: {}", obstacle);
  return runtime::run(program_, inputs, options);
}

NamedTensors Unpadder::run(const NamedTensors& inputs, const RunOptions& options) const {
  const ThreadScope threads(program_.threads());
  const VariantPointer variant = program_.cache().variant_for(inputs);
  const Signature& signature = variant->signature();
  // A missing input is said first, since it leaves the ranks unknown.
  match_inputs(signature.inputs(), inputs);
  const Finding& finding = finding_for(*variant);
  if (const auto* why = std::get_if<std::string>(&finding)) return run_padded(inputs, options, *why);
  const auto& axes = std::get<PaddedAxes>(finding);
  const PaddedBatch batch(signature, axes, inputs);
  MapOptions map_options{.outputs = options.outputs, .stop = options.stop};
  std::string obstacle = batch.is_empty() ? "" : batch.obstacle();
  for (const size_t index : match_outputs(signature.outputs(), options.outputs)) {
    const std::string& name = signature.outputs()[index].name;
    map_options.out_axes.emplace(name, std::nullopt);
    const auto found = axes.obstacles.find(name);
    if (found != axes.obstacles.end()) obstacle = fmt::format("output \"{}\": {}", name, found->second);
  }
  if (batch.is_empty() || !obstacle.empty()) return run_padded(inputs, options, obstacle);

  const std::vector<MaskRow> rows = batch.rows();
  const auto is_shifted = [](const MaskRow& row) { return row.columns.start > 0; };
  if (axes.counts_positions && std::ranges::any_of(rows, is_shifted)) {
    // Only a caller who has asked for it gets other positions than the padded run has.
    if (!insists_) return runtime::run(program_, inputs, options);
    if (!has_warned_.exchange(true)) {
      warn(
          "with unpad=True, positions count from each row's first real token, so a row that is padded on the left "
          "gives what it gives alone. The padded run of this model may count the padding too");
    }
  }
  const NamedTensors batches = batch.cut(rows, map_options);
  NamedTensors results;
  try {
    results = map(program_, batches, map_options);
  } catch (const graph::NodeError& error) {
    // A row may be too short for a node that the padded batch is long enough for.
    if (!insists_) return runtime::run(program_, inputs, options);
    error.throw_for(error.sample() ? std::optional(rows[*error.sample()].index) : std::nullopt);
  }
  for (auto& [name, result] : results) result = batch.join(name, result, rows);
  return results;
}

}  // namespace serrate::runtime
