#include "tensor/metadata/metadata.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/fail.h"
#include "tensor/layout/by_value.h"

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

/// The place of a placement that gives the same rows, added if there is none. Joining and restoring make a table for
/// each key, nearly always of the same numbers. Sharing only saves work, so the search may stop after the latest few.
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

struct Metadata::Keyed {
  std::string key;
  /// Null once the entry has been erased.
  std::shared_ptr<const Column> column;
  size_t placement;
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
  // Taking a share, unlike reading the count alone, orders this after the reads of a thread that has just let go.
  const bool is_alone = std::shared_ptr(keys_).use_count() == 2;
  if (!is_alone) keys_ = keys_ ? std::make_shared<Keys>(*keys_) : std::make_shared<Keys>();
  return *keys_;
}

/// The keys must be its own, here and in the next three.
void Metadata::place(Entry entry) {
  const size_t placement = share_placement(placements_, std::move(entry.placement));
  keys_->users.resize(placements_.size());
  ++keys_->users[placement];
  if (Keyed* keyed = keys_->find(entry.key)) {
    keyed->column = std::move(entry.column);
    release(std::exchange(keyed->placement, placement));
  } else {
    keys_->push_back({std::move(entry.key), std::move(entry.column), placement});
  }
}

void Metadata::release(size_t placement) {
  if (--keys_->users[placement] > 0) return;
  // It then lies along no axis, and holds no table.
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
  // A key that this sample lacks is new to it, and so comes last.
  if (old != nullptr && !is_present(structure, *old)) remove(*old);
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

bool Metadata::is_present(const Structure& structure, const Keyed& keyed) const {
  if (!keyed.column) return false;
  const Placement& placement = placements_[keyed.placement];
  if (placement.sample_axes != 0 || keyed.column->has(placement.row.at({}))) return true;
  if (placement.axes == 0) return false;
  // The origin need not be a position, so the first one that is decides.
  const Structure axes = structure_of(structure, placement);
  bool present = true;
  axes.visit(axes.ids(), [&](const Positions& positions) {
    Positions::Numbers rows;
    placement.row.evaluate(positions, rows);
    present = keyed.column->has(rows[0]);
    return false;
  });
  return present;
}

std::vector<Entry> Metadata::entries(const Structure& structure) const {
  std::vector<Entry> found;
  if (!keys_) return found;
  found.reserve(keys_->items.size());
  for (const Keyed& keyed : keys_->items) {
    if (is_present(structure, keyed)) found.push_back({keyed.key, keyed.column, placements_[keyed.placement]});
  }
  return found;
}

std::optional<Entry> Metadata::find(const Structure& structure, std::string_view key) const {
  const Keyed* keyed = keys_ ? keys_->find(key) : nullptr;
  if (keyed == nullptr || !is_present(structure, *keyed)) return std::nullopt;
  return Entry{keyed->key, keyed->column, placements_[keyed->placement]};
}

Metadata Metadata::without_axes(const Structure& structure, AxisSet axes) const {
  const auto lies_there = [&](const Placement& placement) { return (placement.axes & axes) != 0; };
  Metadata result = *this;
  if (geometry_ && ((geometry_->spatial_axes() | geometry_->batch_axes()) & axes) != 0) result.geometry_ = nullptr;
  if (std::none_of(placements_.begin(), placements_.end(), lies_there)) return result;
  std::vector<Entry> kept = entries(structure);
  std::erase_if(kept, [&](const Entry& entry) { return lies_there(entry.placement); });
  return result.with_entries(std::move(kept));
}

Structure structure_of(const Structure& structure, const Placement& placement) {
  return arrange(structure, structure.numbers(placement.axes), "lay a metadata column along these axes alone");
}

MetaValue read_entry(const Structure& structure, const Entry& entry) {
  Dims position(std::bit_width(entry.placement.axes));
  return read_level(structure_of(structure, entry.placement), entry, 0, position);
}

Entry column_entry(const Structure& structure, std::string key, const MetaValue& values, AxisSet axes) {
  if (!try_arrange(structure, structure.numbers(axes))) axes = structure.closure(axes);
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
      const std::vector<int> numbers = source.numbers(old.axes);
      if (numbers.back() >= target.rank()) {
        fail(ErrorKind::value, "metadata \"{}\" lies along axis {}, which shape {} lacks", entry.key, numbers.back(),
             target.text());
      }
      const Structure own = arrange(target, numbers, fmt::format("take over metadata \"{}\"", entry.key));
      if (const auto mismatch = compare_lengths(structure_of(source, old), own)) {
        fail_length(entry.key, mismatch->first, numbers[mismatch->number], mismatch->second);
      }
      checked = old.axes;
    }
    entry.placement = {rename.image(old.axes), rename.image(old.sample_axes), rename(old.row)};
  }
  return entries;
}

bool equal_entries(const Structure& structure, const Entry& a, const Entry& b) {
  if (a.placement.axes != b.placement.axes) return false;
  if (a.column == b.column && a.placement.row == b.placement.row) return true;
  const Structure axes = structure_of(structure, a.placement);
  return axes.visit(axes.ids(), [&](const Positions& positions) {
    Positions::Numbers rows_a;
    Positions::Numbers rows_b;
    a.placement.row.evaluate(positions, rows_a);
    b.placement.row.evaluate(positions, rows_b);
    for (int64_t i = 0; i < positions.count; ++i) {
      if ((*a.column)[rows_a[i]] != (*b.column)[rows_b[i]]) return false;
    }
    return true;
  });
}

Metadata join_entries(const Structure& structure, std::span<const Entry> entries) {
  struct Claim {
    const Entry* entry;
    bool disputed = false;
  };
  std::vector<Claim> claims;
  std::unordered_map<std::string_view, size_t> places;
  for (const Entry& entry : entries) {
    const auto [place, is_new] = places.try_emplace(entry.key, claims.size());
    if (is_new) {
      claims.push_back({&entry});
      continue;
    }
    Claim& claim = claims[place->second];
    const bool is_column = entry.placement.axes != 0;
    if (is_column == (claim.entry->placement.axes != 0)) {
      claim.disputed = claim.disputed || !equal_entries(structure, *claim.entry, entry);
    } else if (is_column) {
      claim = {&entry};
    }
  }
  std::vector<Entry> kept;
  for (const Claim& claim : claims) {
    if (!claim.disputed) kept.push_back(*claim.entry);
  }
  return Metadata(std::move(kept));
}

}  // namespace serrate::tensor
