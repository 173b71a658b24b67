// The tensor's own rules, applied to shadows.

#include <algorithm>
#include <unordered_set>

#include "base/fail.h"
#include "tensor/layout/broadcasting.h"
#include "tensor/layout/index_arrays.h"
#include "tensor/metadata/mixing.h"
#include "tensor/shadows/shadow.h"

namespace serrate::tensor::shadows {
namespace {

std::vector<Entry> entries_of(const Layout& layout) { return layout.metadata.entries(layout.structure); }

/// The result of a rule that has dropped the entries along these axes, and no others.
Shadow derived(Layout layout, const Shadow& source, AxisSet dropped = 0) {
  if ((source.layout().metadata.placed_axes() & dropped) == 0) return Shadow(std::move(layout), source.losses());
  return accounted(std::move(layout), std::array{&source});
}

using Rule = FunctionRef<Layout(std::span<const Layout>)>;

/// Whether the axes are those of `model`, with its lengths wherever it has placed anything.
bool has_axes_of(const Layout& model, const Structure& other) {
  const AxisSet placed = model.metadata.placed_axes();
  return std::equal(
      model.structure.begin(), model.structure.end(), other.begin(), other.end(),
      [&](const Axis& a, const Axis& b) { return a.id == b.id && (!contains(placed, a.id) || a.length == b.length); });
}

/// Whether all have the very same entries in the same places, as the branches of a network do. Then no value needs to
/// be compared.
bool are_branches(Operands operands) {
  if (operands.empty()) return false;
  const Layout& first = operands[0]->layout();
  std::optional<std::vector<Entry>> entries;
  return std::all_of(operands.begin() + 1, operands.end(), [&](const Shadow* operand) {
    const Layout& layout = operand->layout();
    if (operand->losses() != operands[0]->losses() || operand->find_loss("") != nullptr) return false;
    if (!has_axes_of(first, layout.structure)) return false;
    if (layout.metadata.shares_entries(first.metadata)) return true;
    if (!entries) entries = entries_of(first);
    return entries_of(layout) == *entries;
  });
}

/// Whether none has geometry, or all have the very same.
bool share_geometry(Operands operands) {
  const Geometry* first = operands[0]->layout().metadata.geometry();
  return std::all_of(operands.begin(), operands.end(), [&](const Shadow* operand) {
    const Geometry* own = operand->layout().metadata.geometry();
    return own == first || (own != nullptr && first != nullptr && *own == *first);
  });
}

/// Applies a rule to the grids alone of operands that `are_branches`. Gives nothing if that moves or adds an entry.
std::optional<Shadow> rejoined(Operands operands, Rule rule) {
  const Layout& first = operands[0]->layout();
  if (first.metadata.find(first.structure, mixed_grid_key)) return std::nullopt;
  std::vector<Layout> grids;
  for (const Shadow* operand : operands) {
    grids.push_back({operand->layout().structure, 0, operand->layout().metadata.with_entries({})});
  }
  Layout result = rule(grids);
  if (!has_axes_of(first, result.structure) || !entries_of(result).empty()) return std::nullopt;
  const Geometry* geometry = result.metadata.geometry();
  Metadata metadata = first.metadata;
  metadata.set_geometry(geometry != nullptr ? std::optional(*geometry) : std::nullopt);
  return Shadow({std::move(result.structure), 0, std::move(metadata)}, operands[0]->losses());
}

/// Applies a rule for several operands.
Shadow combined(Operands operands, Rule rule) {
  if (std::optional<Shadow> quick = are_branches(operands) ? rejoined(operands, rule) : std::nullopt) return *quick;
  std::vector<Layout> layouts;
  for (const Shadow* operand : operands) layouts.push_back(layout_among(*operand, operands));
  return accounted(rule(layouts), operands);
}

/// Branches on one grid, joined along an axis that carries nothing, have only that axis to lengthen.
std::optional<Shadow> lengthened(Operands parts, int axis) {
  if (!are_branches(parts) || !share_geometry(parts)) return std::nullopt;
  const Layout& first = parts[0]->layout();
  const int number = normalize_axis(axis, first.structure.rank());
  const AxisId id = first.structure[number].id;
  const Geometry* geometry = first.metadata.geometry();
  if (contains(first.metadata.placed_axes() | (geometry != nullptr ? geometry->spatial_axes() : 0), id)) {
    return std::nullopt;
  }
  int64_t length = 0;
  for (const Shadow* part : parts) length += part->layout().structure[number].length.constant();
  Structure structure;
  structure.reserve(first.structure.rank());
  for (const Axis& own : first.structure) structure.push_back(own.id == id ? Axis{id, length} : own);
  return Shadow({std::move(structure), 0, first.metadata}, parts[0]->losses());
}

/// The number of the first axis that index arrays give in PyTorch: where they stand, or 0 if an axis lies between them.
int place_of_arrays(std::span<const Index> indices, int rank) {
  int left_over = rank;
  for (const Index& index : indices) {
    if (const auto* array = index.get<Tensor>()) left_over -= axes_covered(*array);
    if (index.get<int64_t>() != nullptr || index.get<Slice>() != nullptr) --left_over;
  }
  int axes = 0;
  std::optional<int> place;
  for (const Index& index : indices) {
    if (index.get<Tensor>() != nullptr) {
      if (place.value_or(axes) != axes) return 0;
      place = axes;
    } else if (index.get<int64_t>() == nullptr) {
      axes += index.get<Ellipsis>() != nullptr ? left_over : 1;
    }
  }
  return place.value_or(0);
}

}  // namespace

Selection selected_as_in_pytorch(const Layout& source, std::span<const Index> indices) {
  Selection selection = selected(source, indices);
  if (selection.array_axes == 0) return selection;
  const Structure& structure = selection.layout.structure;
  std::vector<int> order = structure.numbers(~selection.array_axes);
  const std::vector<int> arrays = structure.numbers(selection.array_axes);
  order.insert(order.begin() + place_of_arrays(indices, source.structure.rank()), arrays.begin(), arrays.end());
  selection.layout = permuted(selection.layout, order);
  return selection;
}

Shadow accounted(Layout layout, Operands operands, bool is_unexplained) {
  std::unordered_set<std::string> settled;
  for (Entry& entry : layout.metadata.visible_entries(layout.structure)) settled.insert(std::move(entry.key));
  std::vector<Loss> losses;
  for (const Shadow* operand : operands) {
    for (Entry& entry : operand->layout().metadata.visible_entries(operand->layout().structure)) {
      if (settled.insert(entry.key).second) losses.push_back({std::move(entry.key), {}, is_unexplained});
    }
  }
  for (const Shadow* operand : operands) {
    if (!operand->losses()) continue;
    for (const Loss& loss : *operand->losses()) {
      if (settled.insert(loss.key).second) losses.push_back(loss);
    }
  }
  return Shadow(std::move(layout), Shadow::share(std::move(losses)));
}

Layout layout_among(const Shadow& operand, Operands operands) {
  Layout layout = operand.layout();
  if (operand.find_loss("") == nullptr) return layout;
  const auto mix = [&](std::string_view key) {
    if (!layout.metadata.find(layout.structure, key)) layout.metadata.put(layout.structure, mixed_entry(key));
  };
  for (const Shadow* other : operands) {
    for (const Entry& entry : entries_of(other->layout())) mix(entry.key);
    if (other->layout().metadata.geometry() != nullptr && layout.metadata.geometry() == nullptr) mix(mixed_grid_key);
  }
  return layout;
}

Shadow unexplained(Operands operands, Lengths shape) {
  std::vector<Entry> entries;
  for (const Shadow* operand : operands) {
    const Layout layout = layout_among(*operand, operands);
    for (Entry& entry : fold_entries(layout.structure, entries_of(layout), layout.structure.ids())) {
      entries.push_back(std::move(entry));
    }
    // The operation may have moved the voxels.
    if (layout.metadata.geometry() != nullptr) entries.push_back(mixed_entry(mixed_grid_key));
  }
  Layout layout{Structure(shape), 0, {}};
  layout.metadata = join_entries(layout.structure, entries);
  return accounted(std::move(layout), operands, true);
}

Shadow joined(Operands operands, Lengths shape) {
  std::vector<const Shadow*> distinct;
  for (const Shadow* operand : operands) {
    const auto is_same = [&](const Shadow* other) { return &other->layout() == &operand->layout(); };
    const bool is_blank = operand->layout().metadata.empty() && !operand->losses();
    if (!is_blank && std::none_of(distinct.begin(), distinct.end(), is_same)) distinct.push_back(operand);
  }
  const auto full = std::ranges::find_if(distinct, [&](const Shadow* operand) { return operand->has_shape(shape); });
  if (full != distinct.end() && share_geometry(distinct) && are_branches(distinct)) return **full;

  const Layout target{Structure(shape), 0, {}};
  const auto rule = [&](std::span<const Layout> all) {
    std::vector<const Layout*> pointers;
    for (const Layout& one : all) pointers.push_back(&one);
    pointers.push_back(&target);
    return broadcast(pointers, GridClash::forget).layout;
  };
  return combined(distinct, [&](std::span<const Layout> all) { return with_joined_paths(all, rule); });
}

Shadow multiplied(Operands factors, Lengths shape) {
  const auto geometry = [&](size_t index) { return factors[index]->layout().metadata.geometry(); };
  const bool is_table = factors.size() >= 2 && geometry(0) != nullptr && geometry(1) != nullptr &&
                        geometry(0)->spatial_axes() != geometry(1)->spatial_axes();
  if (!is_table) return joined(factors, shape);
  std::vector<Shadow> plain;
  std::vector<const Shadow*> pointers;
  plain.reserve(factors.size());
  for (const Shadow* factor : factors) {
    Layout layout = factor->layout();
    layout.metadata.set_geometry(std::nullopt);
    pointers.push_back(&plain.emplace_back(std::move(layout), factor->losses()));
  }
  return joined(pointers, shape);
}

Shadow carried(const Shadow& source, std::span<const int> places, Lengths shape) {
  const Structure& old = source.layout().structure;
  if (std::ssize(places) != old.rank()) {
    fail(ErrorKind::value, "expected a place for each axis of shape {}, got {}", old.text(), numbers_text(places));
  }
  const Structure structure(shape);
  AxisSet dropped = 0;
  AxisSet taken = 0;
  for (int number = 0; number < old.rank(); ++number) {
    const int place = places[number];
    if (place < 0) {
      dropped |= only(old[number].id);
    } else if (place < structure.rank() && !contains(taken, place) &&
               (old[number].length == shape[place] || old[number].length == 1)) {
      taken |= only(place);
    } else {
      fail(ErrorKind::value, "cannot carry shape {} to the axes {} of {}", old.text(), numbers_text(places),
           structure.text());
    }
  }
  Layout kept{old, 0, source.layout().metadata.without_axes(old, dropped)};
  const auto stays = [&](int number) {
    return places[number] == old[number].id && old[number].length == shape[places[number]];
  };
  bool moves = false;
  for (int number = 0; number < old.rank(); ++number) moves = moves || (places[number] >= 0 && !stays(number));
  if (!moves) return derived({structure, 0, std::move(kept.metadata)}, source, dropped);

  ViewBuilder view(kept);
  for (int number = 0; number < old.rank(); ++number) {
    if (places[number] >= 0 && old[number].length == shape[places[number]]) {
      view.step_along(old[number].id, places[number]);
    } else {
      view.express(old[number].id, 0);
    }
  }
  return derived(view.finish(structure), source, dropped);
}

Shadow reduced(const Shadow& source, std::span<const int> axes, Lengths shape) {
  const Structure& old = source.layout().structure;
  const AxisSet gone = axes.empty() || old.rank() == 0 ? old.ids() : old.ids(axis_numbers(axes, old.rank()));
  return derived(tensor::reduced(source.layout(), gone, std::ssize(shape) == old.rank()), source, gone);
}

Shadow indexed(const Shadow& source, std::span<const Index> indices) {
  Layout layout = selected_as_in_pytorch(source.layout(), indices).layout;
  follow_slice(source.layout(), layout);
  return derived(std::move(layout), source);
}

Shadow reshaped(const Shadow& source, Lengths shape) {
  if (source.has_shape(shape)) return source;
  return derived(tensor::reshaped(source.layout(), shape).layout, source);
}

Shadow swapped(const Shadow& source, int first, int second) {
  const Structure& old = source.layout().structure;
  if (old.rank() == 0) return source;
  const int one = normalize_axis(first, old.rank());
  const int other = normalize_axis(second, old.rank());
  Structure structure;
  structure.reserve(old.rank());
  for (int number = 0; number < old.rank(); ++number) {
    structure.push_back(old[number == one ? other : number == other ? one : number]);
  }
  return Shadow({std::move(structure), 0, source.layout().metadata}, source.losses());
}

Shadow rolled(const Shadow& source, int64_t shift, int axis) {
  const int number = normalize_axis(axis, source.layout().structure.rank());
  return derived(tensor::rolled(source.layout(), shift, number).layout, source);
}

Shadow stacked(Operands samples, int axis) {
  const auto has_losses = [](const Shadow* sample) { return sample->losses() != nullptr; };
  std::vector<const Layout*> layouts;
  for (const Shadow* sample : samples) layouts.push_back(&sample->layout());
  Shadow result(tensor::stacked(layouts, axis, {}));
  if (std::none_of(samples.begin(), samples.end(), has_losses)) return result;
  // The first result has the keys of all samples, so an unknown one need not look at each of the others.
  std::vector<Layout> marked;
  for (const Shadow* sample : samples) marked.push_back(layout_among(*sample, std::array<const Shadow*, 1>{&result}));
  std::ranges::transform(marked, layouts.begin(), [](const Layout& layout) { return &layout; });
  return accounted(tensor::stacked(layouts, axis, {}), samples);
}

Shadow concatenated(Operands parts, int axis) {
  if (std::optional<Shadow> quick = lengthened(parts, axis)) return *quick;
  const auto rule = [axis](std::span<const Layout> all) {
    std::vector<Layout> numbered;
    for (const Layout& part : all) numbered.push_back(renumbered(part));
    return tensor::concatenated(numbered, axis, GridClash::forget).layout;
  };
  return combined(parts, [&](std::span<const Layout> all) { return with_joined_paths(all, rule, axis); });
}

Shadow regridded(const Shadow& source, Lengths shape, std::span<const std::optional<AxisMap>> maps,
                 bool mixes_channels) {
  const Structure& old = source.layout().structure;
  const int first = old.rank() - static_cast<int>(maps.size()) - (mixes_channels ? 1 : 0);
  if (first < 0) fail(ErrorKind::value, "cannot map {} axes of shape {}", maps.size(), old.text());
  return derived(tensor::regridded(source.layout(), shape, maps, mixes_channels ? only(old[first].id) : 0), source,
                 old.ids(first, old.rank()));
}

}  // namespace serrate::tensor::shadows
