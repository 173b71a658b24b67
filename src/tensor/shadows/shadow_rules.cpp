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

/// Whether an operand may hold samples of any kind, of which nothing is known any more.
bool is_in_doubt(Operands operands, std::string_view key) {
  return std::any_of(operands.begin(), operands.end(), [&](const Shadow* operand) {
    const Loss* loss = operand->find_loss(key);
    return loss != nullptr && loss->is_unexplained;
  });
}

/// Drops the entries in doubt: those of the whole tensor, which a column would have beaten, or all.
void drop_doubtful(Layout& layout, Operands operands, bool columns_too) {
  if (std::none_of(operands.begin(), operands.end(), [](const Shadow* one) { return one->losses() != nullptr; }))
    return;
  std::vector<Entry> entries = entries_of(layout);
  const auto goes = [&](const Entry& entry) {
    return (columns_too || entry.placement.axes == 0) && is_in_doubt(operands, entry.key);
  };
  if (std::erase_if(entries, goes) > 0) layout.metadata = layout.metadata.with_entries(std::move(entries));
}

using Rule = FunctionRef<Layout(std::span<const Layout>)>;

/// Metadata never stops a computation: where the operands' grids clash, the rule runs again without them.
Layout forgiving_grids(std::vector<Layout> operands, Rule rule) {
  try {
    return rule(operands);
  } catch (const Error&) {
    for (Layout& operand : operands) operand.metadata.set_geometry(std::nullopt);
    return rule(operands);
  }
}

/// Whether the axes are those of `model`, with its lengths wherever it has placed anything.
bool has_axes_of(const Layout& model, const Structure& other) {
  const AxisSet placed = model.metadata.placed_axes();
  return std::equal(
      model.structure.begin(), model.structure.end(), other.begin(), other.end(),
      [&](const Axis& a, const Axis& b) { return a.id == b.id && (!contains(placed, a.id) || a.length == b.length); });
}

/// Branches of a network meet with the same entries in the same places, whose values then need no comparing.
bool are_branches(Operands operands) {
  if (operands.empty()) return false;
  const Layout& first = operands[0]->layout();
  std::optional<std::vector<Entry>> entries;
  return std::all_of(operands.begin() + 1, operands.end(), [&](const Shadow* operand) {
    const Layout& layout = operand->layout();
    if (operand->losses() != operands[0]->losses() || !has_axes_of(first, layout.structure)) return false;
    if (layout.metadata.shares_entries(first.metadata)) return true;
    if (!entries) entries = entries_of(first);
    return std::ranges::equal(entries_of(layout), *entries, [](const Entry& a, const Entry& b) {
      return a.column == b.column && a.placement == b.placement && a.key == b.key;
    });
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

/// Applies a rule to the grids alone of operands that `are_branches`. Gives nothing if it moves their entries.
std::optional<Shadow> rejoined(Operands operands, Rule rule) {
  const Layout& first = operands[0]->layout();
  std::vector<Layout> grids;
  for (const Shadow* operand : operands) {
    grids.push_back({operand->layout().structure, 0, operand->layout().metadata.with_entries({})});
  }
  Layout result = forgiving_grids(std::move(grids), rule);
  if (!has_axes_of(first, result.structure)) return std::nullopt;
  const Geometry* geometry = result.metadata.geometry();
  Metadata metadata = first.metadata;
  metadata.set_geometry(geometry != nullptr ? std::optional(*geometry) : std::nullopt);
  return Shadow({std::move(result.structure), 0, std::move(metadata)}, operands[0]->losses());
}

/// Applies a rule for several operands.
Shadow combined(Operands operands, Rule rule, bool drops_doubtful) {
  if (std::optional<Shadow> quick = are_branches(operands) ? rejoined(operands, rule) : std::nullopt) return *quick;
  std::vector<Layout> layouts;
  for (const Shadow* operand : operands) layouts.push_back(operand->layout());
  Layout layout = forgiving_grids(std::move(layouts), rule);
  if (drops_doubtful) drop_doubtful(layout, operands, false);
  return accounted(std::move(layout), operands);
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

Selection select(const Layout& source, std::span<const Index> indices) {
  Selection selection = selected(source, indices);
  if (selection.array_axes == 0) return selection;
  const Structure& structure = selection.layout.structure;
  std::vector<int> order = structure.numbers(~selection.array_axes);
  const std::vector<int> arrays = structure.numbers(selection.array_axes);
  order.insert(order.begin() + place_of_arrays(indices, source.structure.rank()), arrays.begin(), arrays.end());
  selection.layout = permuted(selection.layout, order);
  return selection;
}

}  // namespace

Shadow accounted(Layout layout, Operands operands, bool is_unexplained) {
  std::unordered_set<std::string> settled;
  for (Entry& entry : entries_of(layout)) settled.insert(std::move(entry.key));
  std::vector<Loss> losses;
  for (const Shadow* operand : operands) {
    for (Entry& entry : entries_of(operand->layout())) {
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

Shadow unexplained(Operands operands, Lengths shape) {
  std::vector<Entry> whole;
  std::unordered_set<std::string> columns;
  for (const Shadow* operand : operands) {
    for (Entry& entry : entries_of(operand->layout())) {
      if (entry.placement.axes == 0) {
        whole.push_back(std::move(entry));
      } else {
        columns.insert(std::move(entry.key));
      }
    }
  }
  std::erase_if(whole, [&](const Entry& entry) { return columns.contains(entry.key); });
  Layout layout{Structure(shape), 0, {}};
  layout.metadata = join_entries(layout.structure, whole);
  drop_doubtful(layout, operands, true);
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
    return broadcast(pointers).layout;
  };
  return combined(
      distinct, [&](std::span<const Layout> all) { return with_joined_paths(all, rule); }, true);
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
  Layout layout = select(source.layout(), indices).layout;
  follow_slice(source.layout(), layout);
  return derived(std::move(layout), source);
}

Shadow written(const Shadow& target, std::span<const Index> indices, const Shadow& values) {
  if (&target.layout() == &values.layout() && indices.empty()) return target;
  const Selection selection = select(target.layout(), indices);
  const Structure& structure = selection.layout.structure;
  // Values may have more axes than their place if the first ones have length 1.
  const std::vector<Index> firsts(std::max(0, values.layout().structure.rank() - structure.rank()), 0);
  const Layout spread = stretched(tensor::indexed(values.layout(), firsts), structure);
  Layout layout{target.layout().structure, 0, tensor::written(target.layout(), selection, spread)};
  drop_doubtful(layout, std::array{&values}, true);
  return accounted(std::move(layout), std::array{&target});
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
  std::vector<const Layout*> layouts;
  bool has_losses = false;
  for (const Shadow* sample : samples) {
    layouts.push_back(&sample->layout());
    has_losses = has_losses || sample->losses();
  }
  Layout layout = tensor::stacked(layouts, axis, {});
  return has_losses ? accounted(std::move(layout), samples) : Shadow(std::move(layout));
}

Shadow concatenated(Operands parts, int axis) {
  if (std::optional<Shadow> quick = lengthened(parts, axis)) return *quick;
  const auto rule = [axis](std::span<const Layout> all) {
    std::vector<Layout> numbered;
    for (const Layout& part : all) numbered.push_back(renumbered(part));
    return tensor::concatenated(numbered, axis).layout;
  };
  return combined(
      parts, [&](std::span<const Layout> all) { return with_joined_paths(all, rule, axis); }, false);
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
