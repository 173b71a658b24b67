#include "tensor/metadata/metadata.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/fail.h"
#include "tensor/geometry/geometry.h"
#include "tensor/layout/by_value.h"
#include "tensor/metadata/mixing.h"

namespace serrate::tensor {
namespace {

using Kind = MetaValue::Kind;

[[noreturn]] void fail_length(std::string_view key, int64_t given, int number, int64_t length) {
  fail(ErrorKind::value, "metadata \"{}\" has {} values along axis {}, whose length is {}", key, given, number, length);
}

MetaValue read_level(const Structure& axes, const Entry& entry, int level, Dims& position) {
  if (level == axes.rank()) return (*entry.column)[entry.placement.row.at(position)].value_or(MetaValue());
  MetaValue::List items(axes[level].length.at(position));
  for (int64_t index = 0; index < std::ssize(items); ++index) {
    position[axes[level].id] = index;
    items[index] = read_level(axes, entry, level + 1, position);
  }
  return items;
}

/// Gathers nested values into a column, and checks each list against its axis.
struct ColumnReader {
  std::string_view key;
  const Structure& axes;
  std::span<const int> numbers;
  Dims position = Dims(max_rank);
  Column column;

  void read(const MetaValue& values, int level) {
    if (level == axes.rank()) return column.push_back(values);
    if (values.kind() == Kind::array && !values.array().shape.empty()) {
      const Column rows(values.array(), 1);
      return read_items(level, rows.size(), [&](int64_t index) { return rows[index].value_or(MetaValue()); });
    }
    if (values.kind() != Kind::list && values.kind() != Kind::tuple) {
      fail(ErrorKind::value, "metadata \"{}\" needs a list of {} values along axis {}, got {}", key,
           axes[level].length.at(position), numbers[level], values.str());
    }
    read_items(level, std::ssize(values.items()), [&](int64_t index) { return values.items()[index]; });
  }

  void read_items(int level, int64_t count, FunctionRef<MetaValue(int64_t)> item) {
    const int64_t length = axes[level].length.at(position);
    if (count != length) fail_length(key, count, numbers[level], length);
    for (int64_t index = 0; index < count; ++index) {
      position[axes[level].id] = index;
      read(item(index), level + 1);
    }
  }
};

bool fits_as_it_is(const MetaValue& values, const Structure& axes) {
  if (values.kind() != Kind::array || std::ssize(values.array().shape) < axes.rank()) return false;
  for (int level = 0; level < axes.rank(); ++level) {
    if (axes[level].length != values.array().shape[level]) return false;
  }
  return true;
}

/// Equal in form, with tables that hold the same numbers.
bool are_alike(const Formula& a, const Formula& b) {
  const auto terms_are_alike = [](const auto& x, const auto& y) {
    return x->divisor == y->divisor && are_alike(x->index, y->index) && are_alike(x->factor, y->factor) &&
           (x->table.values == y->table.values || std::ranges::equal(x->table.span(), y->table.span()));
  };
  return a.constant() == b.constant() && a.strides() == b.strides() &&
         std::ranges::equal(a.terms(), b.terms(), terms_are_alike);
}

/// Finds a placement that gives the same rows, or adds this one. Joining and restoring make a table for each key,
/// nearly always of the same numbers. Sharing only saves work, so the search stops after the latest few.
size_t share_placement(std::vector<Placement>& placements, Placement&& placement) {
  constexpr int64_t searched = 16;
  const auto end = placements.rbegin() + std::min(std::ssize(placements), searched);
  auto found = std::find(placements.rbegin(), end, placement);
  if (found == end) {
    found = std::find_if(placements.rbegin(), end, [&](const Placement& other) {
      return other.axes == placement.axes && other.sample_axes == placement.sample_axes &&
             are_alike(other.row, placement.row);
    });
  }
  if (found != end) return placements.rend() - found - 1;
  placements.push_back(std::move(placement));
  return placements.size() - 1;
}

/// For a placement without sample axes, in which one position tells whether all have the entry.
int64_t first_row(const Structure& structure, const Column& column, const Placement& placement) {
  int64_t row = placement.row.at({});
  if (placement.axes == 0 || column.has(row)) return row;
  // If the first rows are empty, the origin is no position, and its row means nothing.
  const Structure axes = structure_of(structure, placement);
  const bool is_empty = axes.visit(axes.ids(), [&](const Positions& positions) {
    Positions::Numbers rows;
    placement.row.evaluate(positions, rows);
    row = rows[0];
    return false;
  });
  return is_empty ? unseen : row;
}

void check_transfer(const Structure& source, const Entry& entry, const Structure& target) {
  const std::vector<int> numbers = source.numbers(entry.placement.axes);
  if (numbers.back() >= target.rank()) {
    fail(ErrorKind::value, "metadata \"{}\" lies along axis {}, which shape {} lacks", entry.key, numbers.back(),
         target.text());
  }
  const Structure own = arrange(target, numbers, fmt::format("take over metadata \"{}\"", entry.key));
  if (const auto mismatch = compare_lengths(structure_of(source, entry.placement), own)) {
    fail_length(entry.key, mismatch->first, numbers[mismatch->number], mismatch->second);
  }
}

bool can_transfer(const Structure& source, const Placement& placement, const Structure& target) {
  const std::vector<int> numbers = source.numbers(placement.axes);
  const std::optional<Structure> own = numbers.back() < target.rank() ? try_arrange(target, numbers) : std::nullopt;
  return own && !compare_lengths(structure_of(source, placement), *own);
}

}  // namespace

Entry whole_entry(std::string key, MetaValue value) {
  return {std::move(key), std::make_shared<const Column>(std::move(value)), {}};
}

AxisSet Geometry::spatial_axes() const {
  AxisSet found = 0;
  for (const Direction& direction : directions) found |= direction.axis ? only(*direction.axis) : 0;
  return found;
}

AxisSet Geometry::batch_axes() const {
  return placement.axes | directions[0].origin.axes | directions[1].origin.axes | directions[2].origin.axes;
}

bool Geometry::operator==(const Geometry& other) const {
  return affines == other.affines && placement == other.placement && directions == other.directions &&
         merged == other.merged;
}

struct Metadata::Keyed {
  std::string key;
  /// Null once the entry has been erased.
  std::shared_ptr<const Column> column;
  size_t placement;
  bool is_hidden;
};

struct Metadata::Keys {
  /// Up to this many, comparing the keys is quicker than an index.
  static constexpr size_t few = 16;

  Keyed* find(std::string_view key) {
    const auto has_key = [&](const Keyed& keyed) { return keyed.column && keyed.key == key; };
    if (index.empty()) {
      const auto found = std::find_if(items.begin(), items.end(), has_key);
      return found != items.end() ? &*found : nullptr;
    }
    const auto found = index.find(std::string(key));
    return found != index.end() && has_key(items[found->second]) ? &items[found->second] : nullptr;
  }

  void push_back(Keyed keyed) {
    items.push_back(std::move(keyed));
    if (items.size() <= few) return;
    for (size_t place = index.empty() ? 0 : items.size() - 1; place < items.size(); ++place) {
      index.insert_or_assign(items[place].key, place);
    }
  }

  std::vector<Keyed> items;
  /// The last item with each key.
  std::unordered_map<std::string, size_t> index;
  /// How many entries have each placement.
  std::vector<size_t> users;
  /// How many items and placements are no longer in use.
  size_t waste = 0;
};

Metadata::Metadata(std::vector<Entry> entries) {
  if (entries.empty()) return;
  own_keys().items.reserve(entries.size());
  for (Entry& entry : entries) place(std::move(entry));
}

Metadata::Keys& Metadata::own_keys() {
  // `use_count` alone does not synchronise with a thread that has just dropped its copy. Copying the pointer does.
  const bool is_alone = std::shared_ptr(keys_).use_count() == 2;
  if (!is_alone) keys_ = keys_ ? std::make_shared<Keys>(*keys_) : std::make_shared<Keys>();
  return *keys_;
}

// This and the next three edit the keys, so `own_keys` must have been called.
void Metadata::place(Entry entry) {
  const size_t placement = share_placement(placements_, std::move(entry.placement));
  keys_->users.resize(placements_.size());
  ++keys_->users[placement];
  if (Keyed* keyed = keys_->find(entry.key)) {
    keyed->column = std::move(entry.column);
    keyed->is_hidden = entry.is_hidden;
    release(std::exchange(keyed->placement, placement));
  } else {
    keys_->push_back({std::move(entry.key), std::move(entry.column), placement, entry.is_hidden});
  }
}

void Metadata::release(size_t placement) {
  if (--keys_->users[placement] > 0) return;
  // An unused placement must not keep a table alive, or count in `placed_axes`.
  placements_[placement] = {};
  ++keys_->waste;
}

void Metadata::remove(Keyed& keyed) {
  keyed.column = nullptr;
  release(keyed.placement);
  ++keys_->waste;
}

void Metadata::tidy(const Structure& structure) {
  if (2 * keys_->waste >= keys_->items.size()) *this = with_entries(entries(structure));
}

void Metadata::put(const Structure& structure, Entry entry) {
  Keyed* old = own_keys().find(entry.key);
  // A key that the user cannot see is new to them, and so comes last.
  if (old != nullptr && !find_visible(structure, entry.key)) remove(*old);
  place(std::move(entry));
  tidy(structure);
}

bool Metadata::erase(const Structure& structure, std::string_view key) {
  if (!find(structure, key)) return false;
  remove(*own_keys().find(key));
  tidy(structure);
  return true;
}

void Metadata::move_placements(FunctionRef<void(Placement&)> move) {
  for (Placement& placement : placements_) move(placement);
  if (!geometry_) return;
  auto moved = std::make_shared<Geometry>(*geometry_);
  move(moved->placement);
  for (Geometry::Direction& direction : moved->directions) move(direction.origin);
  geometry_ = std::move(moved);
}

AxisSet Metadata::placed_axes() const {
  AxisSet found = geometry_ ? geometry_->batch_axes() : 0;
  for (const Placement& placement : placements_) found |= placement.axes;
  return found;
}

void Metadata::set_geometry(std::optional<Geometry> geometry) {
  const bool is_grid = geometry && (geometry->batch_axes() & geometry->spatial_axes()) == 0;
  geometry_ = is_grid ? std::make_shared<const Geometry>(std::move(*geometry)) : nullptr;
}

Metadata Metadata::with_entries(std::vector<Entry> entries) const {
  Metadata result(std::move(entries));
  result.geometry_ = geometry_;
  return result;
}

std::optional<Entry> Metadata::entry_of(const Structure& structure, const Keyed& keyed) const {
  if (!keyed.column) return std::nullopt;
  const Placement& placement = placements_[keyed.placement];
  const int64_t row = placement.sample_axes != 0 ? unseen : first_row(structure, *keyed.column, placement);
  if (row != unseen && row != mixed_row && !keyed.column->has(row)) return std::nullopt;
  return Entry{keyed.key, keyed.column, placement, keyed.is_hidden || row == mixed_row};
}

std::vector<Entry> Metadata::entries(const Structure& structure) const {
  std::vector<Entry> found;
  if (!keys_) return found;
  found.reserve(keys_->items.size());
  for (const Keyed& keyed : keys_->items) {
    if (std::optional<Entry> entry = entry_of(structure, keyed)) found.push_back(std::move(*entry));
  }
  return found;
}

std::optional<Entry> Metadata::find(const Structure& structure, std::string_view key) const {
  const Keyed* keyed = keys_ ? keys_->find(key) : nullptr;
  return keyed != nullptr ? entry_of(structure, *keyed) : std::nullopt;
}

std::vector<Entry> Metadata::visible_entries(const Structure& structure) const {
  std::vector<Entry> found = entries(structure);
  std::erase_if(found, [](const Entry& entry) { return entry.is_hidden; });
  return found;
}

std::optional<Entry> Metadata::find_visible(const Structure& structure, std::string_view key) const {
  std::optional<Entry> entry = find(structure, key);
  if (entry && entry->is_hidden) entry.reset();
  return entry;
}

Metadata Metadata::without_axes(const Structure& structure, AxisSet axes) const {
  const auto lies_there = [&](const Placement& placement) { return (placement.axes & axes) != 0; };
  Metadata result = *this;
  if (std::any_of(placements_.begin(), placements_.end(), lies_there)) {
    result = with_entries(fold_entries(structure, entries(structure), axes));
  }
  if (geometry_ && (geometry_->spatial_axes() & axes) != 0) {
    result.geometry_ = nullptr;
  } else if (geometry_ && (geometry_->batch_axes() & axes) != 0) {
    fold_geometry(structure, result, axes);
  }
  return result;
}

Structure structure_of(const Structure& structure, const Placement& placement) {
  return arrange(structure, structure.numbers(placement.axes), "lay a metadata column along these axes alone");
}

AxisSet column_axes(const Structure& structure, AxisSet axes) {
  return structure.closure(axes) == axes || try_arrange(structure, structure.numbers(axes)) ? axes
                                                                                            : structure.closure(axes);
}

MetaValue read_entry(const Structure& structure, const Entry& entry) {
  Dims position(std::bit_width(entry.placement.axes));
  return read_level(structure_of(structure, entry.placement), entry, 0, position);
}

Entry column_entry(const Structure& structure, std::string key, const MetaValue& values, AxisSet axes) {
  axes = column_axes(structure, axes);
  const Structure own = structure_of(structure, {.axes = axes});
  const std::vector<int> numbers = structure.numbers(axes);
  ColumnReader reader{.key = key, .axes = own, .numbers = numbers};
  if (fits_as_it_is(values, own)) {
    reader.column = Column(values.array(), numbers.size());
  } else {
    reader.read(values, 0);
  }
  return {std::move(key), std::make_shared<const Column>(std::move(reader.column)), {axes, 0, own.numbering(axes)}};
}

std::vector<Entry> transfer_entries(const Structure& source, std::vector<Entry> entries, const Structure& target) {
  const Substitution rename = renaming(source, target);
  AxisSet checked = 0;
  for (Entry& entry : entries) {
    const Placement& old = entry.placement;
    if (old.axes != 0 && old.axes != checked) {
      if (entry.is_hidden && !can_transfer(source, old, target)) {
        entry = mixed_entry(entry.key);
        continue;
      }
      check_transfer(source, entry, target);
      checked = old.axes;
    }
    entry.placement = {rename.image(old.axes), rename.image(old.sample_axes), rename(old.row)};
  }
  return entries;
}

bool equal_entries(const Structure& structure, const Entry& a, const Entry& b) {
  if (a.placement.axes != b.placement.axes || a.is_hidden != b.is_hidden) return false;
  if (a.column == b.column && a.placement.row == b.placement.row) return true;
  const Structure axes = structure_of(structure, a.placement);
  return axes.visit(axes.ids(), [&](const Positions& positions) {
    Positions::Numbers rows_a;
    Positions::Numbers rows_b;
    a.placement.row.evaluate(positions, rows_a);
    b.placement.row.evaluate(positions, rows_b);
    for (int64_t i = 0; i < positions.count; ++i) {
      if (!same_record(*a.column, rows_a[i], *b.column, rows_b[i])) return false;
    }
    return true;
  });
}

}  // namespace serrate::tensor
