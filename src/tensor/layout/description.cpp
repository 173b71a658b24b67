// Version 1, in which axes go by their numbers:
//
//   description  (1, [axis, ...], [entry, ...], None or (spatial axes, entry)), and a fifth field
//                [entry, ...] if any position is mixed. Those entries have no values, and the row -2 where they are
//   axis         a length, or (parents, lengths in row-major order)
//   entry        (key, axes, sample axes, None or the row of each position, values)
//   values       a list, an array of NumPy's values, {"numbers": an array of Python's own} or
//                {"texts": their bytes end to end, "ends": where each ends}

#include "tensor/layout/description.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <numeric>
#include <set>

#include "base/fail.h"
#include "base/types.h"
#include "tensor/elements.h"
#include "tensor/layout/row_budget.h"
#include "tensor/metadata/mixing.h"
#include "tensor/samples.h"

namespace serrate::tensor {
namespace {

using Kind = MetaValue::Kind;
using Tuple = MetaValue::Tuple;

constexpr int64_t version = 1;
/// A layout that comes without its elements gets the `RowBudget` of a tensor with this many.
constexpr int64_t assumed_elements = int64_t{1} << 25;

void check_nesting(const MetaValue& value, int depth) {
  if (depth > max_rank) fail(ErrorKind::value, "expected metadata nested at most {} deep, got deeper", max_rank);
  if (value.kind() == Kind::dict) {
    for (const auto& [key, item] : value.dict()) {
      check_nesting(key, depth + 1);
      check_nesting(item, depth + 1);
    }
  } else if (value.kind() == Kind::list || value.kind() == Kind::tuple) {
    for (const MetaValue& item : value.items()) check_nesting(item, depth + 1);
  } else if (value.kind() == Kind::array) {
    const size_t rank = value.array().shape.size();
    if (rank > max_rank) fail(ErrorKind::value, "expected at most {} axes in metadata, got {}", max_rank, rank);
    for (const MetaValue& item : value.array().objects) check_nesting(item, depth + 1);
  }
}

MetaValue describe_numbers(std::span<const int64_t> numbers) {
  const std::span<const std::byte> bytes = std::as_bytes(numbers);
  return MetaValue::Array{.type = "int64", .shape = {std::ssize(numbers)}, .bytes = {bytes.begin(), bytes.end()}};
}

std::vector<int64_t> first_rows(int64_t count) {
  std::vector<int64_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

/// Arrays are compact, but serve only where each of their rows reads back as the value that it was.
MetaValue describe_values(const Column& column) {
  if (const std::optional<Column::Flat> rows = column.size() > 1 ? column.flat() : std::nullopt) {
    if (rows->kind != Kind::text) return MetaValue::Dict{{"numbers", *column.numbers(first_rows(column.size()))}};
    MetaValue::Array bytes{
        .type = "uint8", .shape = {std::ssize(rows->bytes)}, .bytes = {rows->bytes.begin(), rows->bytes.end()}};
    return MetaValue::Dict{{"texts", std::move(bytes)}, {"ends", describe_numbers(rows->ends)}};
  }
  const MetaValue first = column[0].value_or(MetaValue());
  if (first.kind() == Kind::array && first.array().scalar == first.array().shape.empty() &&
      first.array().shape.size() < max_rank) {
    if (std::optional<MetaValue::Array> array = column.numbers(first_rows(column.size()))) return std::move(*array);
  }
  MetaValue::List values;
  for (int64_t row = 0; row < column.size(); ++row) {
    check_nesting(values.emplace_back(column[row].value_or(MetaValue())), 0);
  }
  return values;
}

std::vector<int64_t> rows_of(const Structure& structure, const Entry& entry) {
  return structure_of(structure, entry.placement).tabulate(entry.placement.axes, entry.placement.row);
}

MetaValue describe_entry(const Structure& structure, const Entry& entry, std::vector<int64_t> rows) {
  const Placement& placement = entry.placement;
  Column seen;
  seen.take(*entry.column, rows);
  return Tuple{{entry.key, structure.numbers(placement.axes), structure.numbers(placement.sample_axes & placement.axes),
                std::ssize(rows) == seen.size() ? MetaValue() : describe_numbers(rows), describe_values(seen)}};
}

/// Mixed positions are described apart, so that a reader which knows nothing of them finds no value there.
MetaValue describe_visible(const Structure& structure, const Entry& entry) {
  std::vector<int64_t> rows = rows_of(structure, entry);
  std::replace(rows.begin(), rows.end(), mixed_row, no_row);
  return describe_entry(structure, entry, std::move(rows));
}

/// A hidden value is stored as mixed, since a file must not hold a name that the user believes to be gone.
MetaValue::List describe_mixed(const Layout& layout) {
  MetaValue::List described;
  for (Entry& entry : layout.metadata.entries(layout.structure)) {
    std::vector<int64_t> rows = rows_of(layout.structure, entry);
    for (int64_t& row : rows) row = entry.is_hidden || row == mixed_row ? concealed_row(*entry.column, row) : no_row;
    if (std::find(rows.begin(), rows.end(), mixed_row) == rows.end()) continue;
    entry.placement.sample_axes = entry.placement.axes;
    described.push_back(describe_entry(layout.structure, entry, std::move(rows)));
  }
  return described;
}

void expect(bool holds, std::string_view what, const MetaValue& given) {
  if (!holds) fail(ErrorKind::value, "expected {}, got {}", what, given.str());
}

const MetaValue::List& fields(const MetaValue& value, size_t count) {
  expect(value.items().size() == count, fmt::format("{} fields", count), value);
  return value.items();
}

std::vector<int64_t> restore_numbers(const MetaValue& value, int64_t count, int64_t lowest) {
  const MetaValue::Array& array = value.array();
  expect(array.type == "int64" && array.shape == std::vector{count}, fmt::format("{} integers", count), value);
  std::vector<int64_t> numbers(count);
  if (count > 0) std::memcpy(numbers.data(), array.bytes.data(), array.bytes.size());
  for (const int64_t number : numbers) {
    if (number < lowest) fail(ErrorKind::value, "expected numbers of at least {}, got {}", lowest, number);
  }
  return numbers;
}

AxisSet restore_axes(const MetaValue& numbers, const Structure& structure) {
  AxisSet axes = 0;
  for (const MetaValue& number : numbers.items()) {
    expect(number.integer() >= 0 && number.integer() < structure.rank(), "axes that exist", numbers);
    axes |= only(structure[static_cast<int>(number.integer())].id);
  }
  return axes;
}

Column restore_flat(const MetaValue& values) {
  const MetaValue::Dict& parts = values.dict();
  const bool are_numbers = parts.size() == 1 && parts[0].first == "numbers";
  expect(are_numbers || (parts.size() == 2 && parts[0].first == "texts" && parts[1].first == "ends"),
         "numbers or texts", values);
  const MetaValue::Array& array = parts[0].second.array();
  if (are_numbers) {
    const Kind kind = array.type == "bool" ? Kind::boolean : array.type == "int64" ? Kind::integer : Kind::real;
    expect(array.shape.size() == 1 && (kind != Kind::real || array.type == "float64"), "a row of Python's numbers",
           values);
    return Column(Column::Flat{kind, array.bytes, {}});
  }
  const std::vector<int64_t> ends = restore_numbers(parts[1].second, element_count(parts[1].second.array().shape), 0);
  const bool fit =
      std::is_sorted(ends.begin(), ends.end()) && (ends.empty() ? 0 : ends.back()) == std::ssize(array.bytes);
  expect(fit, fmt::format("ends of texts that rise to {}", array.bytes.size()), parts[1].second);
  return Column(Column::Flat{Kind::text, array.bytes, ends});
}

Column restore_values(const MetaValue& values) {
  if (values.kind() == Kind::dict) return restore_flat(values);
  if (values.kind() == Kind::array) {
    expect(!values.array().shape.empty() && dtype_named(values.array().type), "an array with rows of numbers", values);
    check_nesting(values, 0);
    return {values.array(), 1};
  }
  Column column;
  for (const MetaValue& value : values.items()) {
    check_nesting(value, 0);
    column.push_back(value);
  }
  return column;
}

/// How many numbers a table or a list brings.
int64_t numbers_in(const MetaValue& table) {
  switch (table.kind()) {
    case Kind::none: return 0;
    case Kind::array: return std::ssize(table.array().bytes);
    case Kind::dict: return table.dict().empty() ? 0 : numbers_in(table.dict().back().second);
    default: return std::ssize(table.items());
  }
}

class Restorer {
 public:
  Layout restore(const MetaValue& description, std::optional<int64_t> count) {
    const MetaValue found = description.items().empty() ? MetaValue() : description.items()[0];
    expect(found == version, fmt::format("format version {}", version), found);
    const MetaValue::List& parts = fields(description, description.items().size() > 4 ? 5 : 4);
    budget_.earn(count.value_or(assumed_elements));
    for (const MetaValue& axis : parts[1].items()) structure_.push_back({structure_.rank(), length(axis)});
    budget_.spend_on_offsets(structure_);
    structure_.remember_numbering();
    const int64_t needed = structure_.count(structure_.ids());
    expect(count.value_or(needed) == needed, fmt::format("{} elements", needed), count.value_or(0));

    std::vector<Entry> entries;
    for (const MetaValue& described : parts[2].items()) entries.push_back(entry(described));
    Metadata metadata(std::move(entries));
    if (parts.size() > 4) add_mixed(metadata, parts[4].items());
    if (parts[3].kind() != Kind::none) {
      const MetaValue::List& grid = fields(parts[3], 2);
      metadata.set_geometry(checked_geometry(structure_, {entry(grid[1]), restore_axes(grid[0], structure_)}));
    }
    return contiguous_layout(structure_, std::move(metadata));
  }

 private:
  /// The positions of some axes, counted once for all entries that lie along them.
  struct Places {
    int64_t count;
    Formula numbering;
  };

  Formula length(const MetaValue& axis) {
    if (axis.kind() == Kind::integer) {
      expect(axis.integer() >= 0, "a length of at least 0", axis);
      return axis.integer();
    }
    const MetaValue::List& parts = fields(axis, 2);
    const AxisSet parents = restore_axes(parts[0], structure_);
    expect(structure_.closure(parents) == parents, "parents that come with their own", parts[0]);
    budget_.earn(std::ssize(parts[1].array().bytes) / int64_t{sizeof(int64_t)});
    budget_.spend(structure_, parents);
    return structure_.lookup(parents, restore_numbers(parts[1], structure_.count(parents), 0));
  }

  void add_mixed(Metadata& metadata, const MetaValue::List& described) {
    std::set<std::string> keys;
    for (const MetaValue& item : described) {
      Entry mixed = entry(item, mixed_row);
      mixed.is_hidden = true;
      const std::optional<Entry> visible = metadata.find(structure_, mixed.key);
      const bool fits = !visible || visible->placement.axes == mixed.placement.axes;
      expect(fits && keys.insert(mixed.key).second, "mixed positions once for each key, on its axes", item);
      if (visible) mixed = join_entries(structure_, std::array{*visible, mixed}).entries(structure_).at(0);
      metadata.put(structure_, std::move(mixed));
    }
  }

  const Places& places_of(AxisSet axes) {
    if (const auto known = places_.find(axes); known != places_.end()) return known->second;
    budget_.spend(structure_, structure_.closure(axes));
    const Structure own = structure_of(structure_, {.axes = axes});
    budget_.spend(own, axes);
    return places_.emplace(axes, Places{own.count(axes), own.numbering(axes)}).first->second;
  }

  Entry entry(const MetaValue& described, int64_t lowest_row = no_row) {
    const MetaValue::List& parts = fields(described, 5);
    const MetaValue& values = parts[4];
    Column column = restore_values(values);
    budget_.earn(numbers_in(parts[3]) + numbers_in(values));
    Placement placement{restore_axes(parts[1], structure_)};
    placement.sample_axes = restore_axes(parts[2], structure_) & placement.axes;
    const Places& places = places_of(placement.axes);
    if (parts[3].kind() == Kind::none) {
      expect(column.size() == places.count, fmt::format("{} values", places.count), values);
      placement.row = places.numbering;
    } else {
      std::vector<int64_t> rows = restore_numbers(parts[3], places.count, lowest_row);
      const auto exists = [&](int64_t row) { return row < column.size(); };
      expect(std::all_of(rows.begin(), rows.end(), exists), "rows that exist", parts[3]);
      placement.row = Formula::lookup(Table(std::move(rows)), places.numbering);
    }
    return {parts[0].text(), std::make_shared<const Column>(std::move(column)), std::move(placement)};
  }

  Structure structure_;
  RowBudget budget_;
  std::map<AxisSet, Places> places_;
};

}  // namespace

Geometry checked_geometry(const Structure& structure, const Grid& grid) {
  const bool are_free = (grid.spatial_axes & grid.affines.placement.axes) == 0;
  expect(are_free && std::popcount(grid.spatial_axes) <= 3, "at most 3 spatial axes that count no samples",
         structure.numbers(grid.spatial_axes));
  const Column& affines = *grid.affines.column;
  for (int64_t row = 0; row < affines.size(); ++row) {
    const std::optional<MetaValue> affine = affines[row];
    if (!affine) continue;
    expect(affine->array().type == "float64" && affine->array().shape == std::vector<int64_t>{4, 4}, "an affine",
           *affine);
    check_affine(affine_at(affines, row));
  }
  return geometry_of(structure, grid);
}

MetaValue describe(const Layout& layout) {
  const Structure& structure = layout.structure;
  MetaValue::List axes;
  for (const Axis& axis : structure) {
    const AxisSet parents = structure.parents(only(axis.id));
    if (parents == 0) {
      axes.emplace_back(axis.length.constant());
    } else {
      axes.emplace_back(
          Tuple{{structure.numbers(parents), describe_numbers(structure.tabulate(parents, axis.length))}});
    }
  }
  MetaValue::List entries;
  for (const Entry& entry : layout.metadata.visible_entries(structure))
    entries.push_back(describe_visible(structure, entry));
  MetaValue geometry;
  if (const std::optional<Grid> grid = grid_of(structure, layout.metadata)) {
    geometry = Tuple{{structure.numbers(grid->spatial_axes), describe_visible(structure, grid->affines)}};
  }
  Tuple description{{version, std::move(axes), std::move(entries), std::move(geometry)}};
  if (MetaValue::List mixed = describe_mixed(layout); !mixed.empty()) description.items.emplace_back(std::move(mixed));
  return description;
}

Layout restore(const MetaValue& description, std::optional<int64_t> count) try {
  return Restorer().restore(description, count);
} catch (const Error& error) {
  fail(ErrorKind::value, "cannot restore a tensor: {}", error.what());
}

Tensor elements_in_a_row(const Tensor& x, bool as_bits) {
  const Layout& layout = layout_of(x);
  const DType dtype = as_bits && x.dtype() == DType::bfloat16 ? DType::uint16 : x.dtype();
  if (x.numel() == 0) return from_dense(allocate(0), dtype, Dims{0});
  const Tensor bare = Access::make(Access::data(x), dtype, {layout.structure, layout.offset, {}});
  const std::optional<std::byte*> start = contiguous_start(bare);
  return from_dense(start ? Bytes(Access::data(x), *start) : Access::data(bare.copy()), dtype, Dims{x.numel()});
}

Tensor restore(const MetaValue& description, std::string_view dtype, const Tensor& elements) {
  const std::optional<DType> own = dtype_named(dtype);
  if (own != elements.dtype() && (own != DType::bfloat16 || elements.dtype() != DType::uint16)) {
    fail(ErrorKind::value, "cannot restore a tensor: expected elements of {}, got {}", MetaValue(dtype).str(),
         name(elements.dtype()));
  }
  const bool is_writable = Access::is_writable(elements) || !elements.is_contiguous();
  return Access::make(dense_values(elements).data, *own, restore(description, elements.numel()), is_writable);
}

void check_nesting(const MetaValue& value) { check_nesting(value, 0); }

}  // namespace serrate::tensor
