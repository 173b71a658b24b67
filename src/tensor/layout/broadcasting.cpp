#include "tensor/layout/broadcasting.h"

#include <algorithm>

#include "base/fail.h"
#include "tensor/geometry/geometry.h"
#include "tensor/metadata/mixing.h"

namespace serrate::tensor {
namespace {

/// One operand on its way to the common axes.
struct Operand {
  explicit Operand(const Layout& layout) : source(layout), view(layout) {}

  const Layout& source;
  ViewBuilder view;
  /// The common axes that it lacks, or along which some row of it repeats.
  AxisSet repeated = 0;
  /// Its own axis for the common one in hand, if it has one, and that axis's length over the common axes.
  const Axis* axis = nullptr;
  Formula length;
};

/// Settles the common axes one after the other, so that each length is known in the rows that it meets.
class Broadcaster {
 public:
  /// The common axes take the identities of `model`, which has the highest rank. With `is_fixed`, also its lengths.
  Broadcaster(std::span<const Layout* const> layouts, const Structure& model, bool is_fixed)
      : model_(model), is_fixed_(is_fixed) {
    operands_.reserve(layouts.size());
    for (const Layout* layout : layouts) operands_.emplace_back(*layout);
    structure_.reserve(model.rank());
    for (int number = 0; number < model.rank(); ++number) add_axis(number);
  }

  /// The model if that is equal, because it may have its numbering cached.
  const Structure& structure() const { return structure_ == model_ ? model_ : structure_; }
  std::span<Operand> operands() { return operands_; }

 private:
  void add_axis(int number) {
    const Axis& model = model_[number];
    const Formula* longest = is_fixed_ ? &model.length : nullptr;
    bool agree = true;
    for (Operand& operand : operands_) {
      const int own = number - model_.rank() + operand.source.structure.rank();
      operand.axis = own >= 0 ? &operand.source.structure[own] : nullptr;
      operand.length = own >= 0 ? operand.view.translate(operand.axis->length) : 1;
      if (operand.length == 1) continue;
      if (longest == nullptr) longest = &operand.length;
      agree = agree && operand.length == *longest;
    }
    if (!agree) return add_axis_by_value(model);
    structure_.push_back({model.id, longest != nullptr ? *longest : 1});
    for (Operand& operand : operands_) {
      place(operand, model.id, operand.length == structure_[number].length ? 1 : 0);
    }
  }

  /// `moves` is 1 in the rows where the operand has the common length, and 0 where it repeats.
  static void place(Operand& operand, AxisId id, const Formula& moves) {
    if (operand.axis == nullptr || moves != 1) operand.repeated |= only(id);
    if (operand.axis == nullptr) return;
    if (moves == 1) {
      operand.view.step_along(operand.axis->id, id);
    } else {
      operand.view.express(operand.axis->id, Formula::coordinate(id).times(moves));
    }
  }

  void add_axis_by_value(const Axis& model) {
    AxisSet rows = is_fixed_ ? model.length.axes() : 0;
    for (const Operand& operand : operands_) rows |= operand.length.axes();
    rows = structure_.closure(rows);
    std::vector<std::vector<int64_t>> lengths;
    std::vector<int64_t> common = structure_.tabulate(rows, is_fixed_ ? model.length : 1);
    for (const Operand& operand : operands_) {
      merge(common, lengths.emplace_back(structure_.tabulate(rows, operand.length)), rows);
    }

    std::optional<Formula> length = is_fixed_ ? std::optional(model.length) : std::nullopt;
    for (size_t index = 0; index < operands_.size(); ++index) {
      Operand& operand = operands_[index];
      std::vector<int64_t>& own = lengths[index];
      if (own == common && (operand.length != 1 || !common.empty())) {
        if (!length || (!is_fixed_ && length->is_constant())) length = operand.length;
        place(operand, model.id, 1);
      } else if (std::all_of(own.begin(), own.end(), [](int64_t one) { return one == 1; })) {
        place(operand, model.id, 0);
      } else {
        std::transform(own.begin(), own.end(), common.begin(), own.begin(), std::equal_to());
        place(operand, model.id, structure_.lookup(rows, std::move(own)));
      }
    }
    structure_.push_back({model.id, length ? *length : structure_.lookup(rows, std::move(common))});
  }

  void merge(std::vector<int64_t>& common, std::span<const int64_t> lengths, AxisSet rows) const {
    for (int64_t row = 0; row < std::ssize(common); ++row) {
      if (lengths[row] == common[row] || lengths[row] == 1) continue;
      if (common[row] != 1 || is_fixed_) fail_lengths(common[row], lengths[row], row_text(structure_, rows, row));
      common[row] = lengths[row];
    }
  }

  [[noreturn]] void fail_lengths(int64_t first, int64_t second, const std::string& row) const {
    std::string shapes;
    for (const Operand& operand : operands_)
      shapes += (shapes.empty() ? "" : " with ") + operand.source.structure.text();
    if (is_fixed_) shapes += " to " + model_.text();
    fail(ErrorKind::value, "cannot broadcast shape {}: axis {} has the lengths {} and {}{}", shapes, structure_.rank(),
         first, second, row);
  }

  const Structure& model_;
  bool is_fixed_;
  std::vector<Operand> operands_;
  Structure structure_;
};

/// An operand's metadata on the common axes.
struct Placed {
  Metadata metadata;
  AxisSet repeated = 0;
};

/// Data whose grid was lost on the way may still remember whose it is. Where that is another sample than `gridded`
/// holds, it must not take that one's grid.
void mix_foreign_grids(const Structure& structure, Metadata& joined, const Metadata& gridded, const Entry& trace) {
  const std::optional<Entry> own = gridded.find_visible(structure, trace.key);
  if (!own || joined.geometry() == nullptr) return;
  const AxisSet axes = column_axes(structure, own->placement.axes | trace.placement.axes);
  if ((axes & joined.geometry()->spatial_axes()) != 0) return;
  const Structure samples = structure_of(structure, {.axes = axes});
  const std::vector<int64_t> ours = samples.tabulate(axes, own->placement.row);
  const std::vector<int64_t> theirs = samples.tabulate(axes, trace.placement.row);
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < std::ssize(ours); ++i) {
    const bool are_known = own->column->has(ours[i]) && (theirs[i] == mixed_row || trace.column->has(theirs[i]));
    if (are_known && !same_record(*own->column, ours[i], *trace.column, theirs[i])) positions.push_back(i);
  }
  mix_grids(structure, joined, axes, positions);
}

Metadata join_metadata(const Structure& structure, std::span<const Placed> operands, GridClash on_clash) {
  if (operands.empty()) return {};
  if (operands.size() == 1) return operands[0].metadata;
  AxisSet spatial = 0;
  for (const Placed& operand : operands) {
    if (has_grid(structure, operand.metadata)) spatial |= operand.metadata.geometry()->spatial_axes();
  }
  std::vector<Entry> entries;
  std::vector<Entry> gridless_traces;
  std::vector<const Metadata*> with_grid;
  for (const Placed& operand : operands) {
    // An operand that repeats along a spatial axis, such as a mean, has no say in where the voxels lie.
    const bool places_voxels = (operand.repeated & spatial) == 0;
    const bool lacks_grid = spatial != 0 && places_voxels && operand.metadata.geometry() == nullptr;
    for (Entry& entry : operand.metadata.entries(structure)) {
      if (lacks_grid && entry.is_hidden) gridless_traces.push_back(entry);
      if (places_voxels || entry.key != mixed_grid_key) entries.push_back(std::move(entry));
    }
    if (places_voxels && operand.metadata.geometry() != nullptr) with_grid.push_back(&operand.metadata);
  }
  Metadata joined = join_entries(structure, entries);
  join_geometry(structure, joined, with_grid, on_clash);
  for (const Entry& trace : gridless_traces) {
    for (const Metadata* gridded : with_grid) mix_foreign_grids(structure, joined, *gridded, trace);
  }
  return joined;
}

/// Of those with the highest rank, the first that is ragged.
const Structure& choose_model(std::span<const Layout* const> operands) {
  const Structure* model = &operands[0]->structure;
  for (const Layout* operand : operands.subspan(1)) {
    const Structure& other = operand->structure;
    if (other.rank() > model->rank() || (other.rank() == model->rank() && model->is_regular() && !other.is_regular())) {
      model = &other;
    }
  }
  return *model;
}

}  // namespace

Broadcast broadcast(std::span<const Layout* const> operands, GridClash on_clash) {
  if (operands.empty()) return {contiguous_layout(Structure()), {}};
  const Structure& model = choose_model(operands);
  Broadcast result;
  result.offsets.reserve(operands.size());
  std::vector<Placed> placed;
  const auto add = [&](const Layout& layout, AxisSet repeated) {
    result.offsets.push_back(layout.offset);
    if (!layout.metadata.empty()) placed.push_back({layout.metadata, repeated});
  };
  const auto fits = [&](const Layout* one) { return one->structure.rank() == 0 || one->structure == model; };
  if (std::all_of(operands.begin(), operands.end(), fits)) {
    result.layout = contiguous_layout(model);
    for (const Layout* operand : operands) add(*operand, model.ids() & ~operand->structure.ids());
  } else {
    Broadcaster broadcaster(operands, model, false);
    result.layout = contiguous_layout(broadcaster.structure());
    for (Operand& operand : broadcaster.operands()) {
      add(operand.view.finish(result.layout.structure), operand.repeated);
    }
  }
  result.layout.metadata = join_metadata(result.layout.structure, placed, on_clash);
  return result;
}

Layout stretched(const Layout& source, const Structure& target) {
  if (source.structure.rank() > target.rank()) {
    fail(ErrorKind::value, "cannot broadcast shape {} to {}, which has fewer axes", source.structure.text(),
         target.text());
  }
  const Layout* const operand = &source;
  Broadcaster broadcaster(std::span(&operand, 1), target, true);
  return broadcaster.operands()[0].view.finish(target);
}

}  // namespace serrate::tensor
