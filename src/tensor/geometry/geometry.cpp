#include "tensor/geometry/geometry.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/fail.h"
#include "tensor/layout/by_value.h"

namespace serrate::tensor {
namespace {

constexpr double grid_tolerance = 1e-4;
constexpr int origin_column = 3;

bool is_absent(const Affine& affine) { return std::isnan(affine[0]); }

/// Files hold affines in float32, whose steps are 1.2e-4 wide at a table position of 1,300 mm. The voxels of a
/// microscope are so small that the usual tolerance would be much of one.
double tolerance_of_column(const Affine& affine, int column) {
  const auto largest = [&](int at) {
    return std::max({std::abs(affine[at]), std::abs(affine[4 + at]), std::abs(affine[8 + at])});
  };
  const double voxel = std::max({largest(0), largest(1), largest(2)});
  return std::min(grid_tolerance, 1e-3 * voxel) + 4 * std::numeric_limits<float>::epsilon() * largest(column);
}

MetaValue::Array as_array(std::span<const Affine> affines, std::vector<int64_t> shape) {
  const std::span<const std::byte> bytes = std::as_bytes(affines);
  return {.type = "float64", .shape = std::move(shape), .bytes = {bytes.begin(), bytes.end()}};
}

/// The directions in the order of their axes, then those that have lost theirs.
std::array<size_t, 3> column_order(const Structure& structure, const Geometry& geometry) {
  std::array<size_t, 3> order{};
  size_t count = 0;
  const auto take = [&](std::optional<AxisId> axis) {
    for (size_t index = 0; index < order.size(); ++index) {
      if (geometry.directions[index].axis == axis) order.at(count++) = index;
    }
  };
  for (const Axis& axis : structure) take(axis.id);
  take(std::nullopt);
  return order;
}

std::vector<Affine> multiply_out(const Structure& structure, const Geometry& geometry) {
  const AxisSet axes = geometry.batch_axes();
  const Structure own = structure_of(structure, {.axes = axes});
  const std::vector<Affine> stored = read_affines(own, axes, {{}, geometry.affines, geometry.placement});
  std::vector<Affine> affines = stored;
  int column = 0;
  for (const size_t index : column_order(structure, geometry)) {
    const Geometry::Direction& direction = geometry.directions[index];
    const std::vector<int64_t> origins = own.tabulate(axes, direction.origin.row);
    for (size_t sample = 0; sample < affines.size(); ++sample) {
      for (size_t row = 0; row < 3; ++row) {
        const double unit = stored[sample][4 * row + index];
        // Adding 0 turns the -0 of a flip into 0.
        affines[sample][4 * row + column] = unit * static_cast<double>(direction.step) + 0.0;
        affines[sample][4 * row + origin_column] += unit * static_cast<double>(origins[sample]);
      }
    }
    ++column;
  }
  return affines;
}

}  // namespace

bool has_grid(const Structure& structure, const Metadata& metadata) {
  const Geometry* geometry = metadata.geometry();
  if (geometry == nullptr || geometry->is_merged()) return false;
  const Structure own = structure_of(structure, geometry->placement);
  bool has_samples = false;
  const bool all_lack_it = own.visit(own.ids(), [&](const Positions& positions) {
    Positions::Numbers rows;
    geometry->placement.row.evaluate(positions, rows);
    has_samples = true;
    return std::none_of(rows.begin(), rows.begin() + positions.count,
                        [&](int64_t row) { return geometry->affines->has(row); });
  });
  return !has_samples || !all_lack_it;
}

std::optional<Grid> grid_of(const Structure& structure, const Metadata& metadata) {
  if (!has_grid(structure, metadata)) return std::nullopt;
  const Geometry& geometry = *metadata.geometry();
  Grid grid{{"affine", geometry.affines, geometry.placement}, geometry.spatial_axes()};
  if (geometry_of(structure, grid) != geometry) {
    grid.affines = affine_entry(structure, geometry.batch_axes(), multiply_out(structure, geometry));
  }
  return grid;
}

Geometry geometry_of(const Structure& structure, const Grid& grid) {
  Geometry geometry{grid.affines.column, grid.affines.placement};
  size_t count = 0;
  for (const Axis& axis : structure) {
    if (contains(grid.spatial_axes, axis.id)) geometry.directions.at(count++).axis = axis.id;
  }
  return geometry;
}

Affine affine_at(const Column& affines, int64_t row) {
  Affine affine;
  affine.fill(std::numeric_limits<double>::quiet_NaN());
  if (const auto value = affines[row]) std::memcpy(affine.data(), value->array().bytes.data(), sizeof(Affine));
  return affine;
}

std::vector<Affine> read_affines(const Structure& structure, AxisSet axes, const Entry& affines) {
  const std::vector<int64_t> rows = structure_of(structure, {.axes = axes}).tabulate(axes, affines.placement.row);
  std::vector<Affine> result(rows.size());
  if (rows.empty()) return result;
  if (const std::optional<MetaValue::Array> all = affines.column->numbers(rows)) {
    std::memcpy(result.data(), all->bytes.data(), result.size() * sizeof(Affine));
    return result;
  }
  for (size_t index = 0; index < rows.size(); ++index) result[index] = affine_at(*affines.column, rows[index]);
  return result;
}

Entry affine_entry(const Structure& structure, AxisSet axes, std::span<const Affine> affines) {
  Column column;
  if (std::none_of(affines.begin(), affines.end(), is_absent)) {
    column = Column(as_array(affines, {std::ssize(affines), 4, 4}), 1);
  } else {
    for (const Affine& affine : affines) {
      column.push_back(is_absent(affine) ? std::nullopt : std::optional<MetaValue>(as_array({&affine, 1}, {4, 4})));
    }
  }
  Formula row = structure_of(structure, {.axes = axes}).numbering(axes);
  return {"affine", std::make_shared<const Column>(std::move(column)), {axes, axes, std::move(row)}};
}

std::string affine_text(const Affine& affine) {
  std::string text;
  for (size_t row = 0; row < 3; ++row) {
    const double* numbers = &affine[4 * row];
    text += fmt::format("{}[{}, {}, {}, {}]", row == 0 ? "[" : ", ", numbers[0], numbers[1], numbers[2], numbers[3]);
  }
  return text + "]";
}

void check_affine(const Affine& affine) {
  if (!std::all_of(affine.begin(), affine.end(), [](double number) { return std::isfinite(number); })) {
    fail(ErrorKind::value, "expected an affine of finite numbers, got {}", affine_text(affine));
  }
  const double error = std::abs(affine[12]) + std::abs(affine[13]) + std::abs(affine[14]) + std::abs(affine[15] - 1);
  if (error > grid_tolerance) {
    fail(ErrorKind::value, "expected an affine whose last row is [0, 0, 0, 1], got [{}, {}, {}, {}]", affine[12],
         affine[13], affine[14], affine[15]);
  }
}

bool are_different_grids(const Affine& a, const Affine& b, int spatial_count) {
  for (int index = 0; index < 12; ++index) {
    const bool matters = index % 4 < spatial_count || index % 4 == origin_column;
    const double difference = std::abs(a[index] - b[index]);
    if (matters && difference > 0 && difference > tolerance_of_column(a, index % 4)) return true;
  }
  return false;
}

bool shift_origin(Geometry& geometry, size_t direction, const Structure& structure, Formula start) {
  AxisSet axes = structure.closure(start.axes());
  if (const AxisSet spatial = axes & geometry.spatial_axes(); spatial != 0) {
    // A spatial axis may be marked as a parent although the start does not really vary along it.
    Formula common = start.at_origin_of(spatial);
    axes &= ~spatial;
    if (constant_value(structure, start - common) != 0 || !try_arrange(structure, structure.numbers(axes)))
      return false;
    start = std::move(common);
  }
  Placement& origin = geometry.directions[direction].origin;
  origin.row.add(start, geometry.directions[direction].step);
  origin.axes |= axes;
  return true;
}

std::optional<Geometry> transfer_geometry(const Structure& source, const Metadata& metadata, const Structure& target) {
  const std::optional<Grid> grid = grid_of(source, metadata);
  if (!grid) return std::nullopt;
  const std::vector<int> numbers = source.numbers(source.closure(grid->spatial_axes | grid->affines.placement.axes));
  const bool has_axes = numbers.empty() || numbers.back() < target.rank();
  const std::optional<Structure> own = has_axes ? try_arrange(target, numbers) : std::nullopt;
  if (!own) {
    fail(ErrorKind::value, "expected a shape that fits the geometry on axes {} of {}, got {}", numbers_text(numbers),
         source.text(), target.text());
  }
  if (const auto mismatch = compare_lengths(arrange(source, numbers, "take over geometry"), *own)) {
    fail(ErrorKind::value, "expected the length {} on axis {} to take over geometry, got {}", mismatch->first,
         numbers[mismatch->number], mismatch->second);
  }
  return geometry_of(target, {transfer_entries(source, {grid->affines}, target)[0],
                              renaming(source, target).image(grid->spatial_axes)});
}

}  // namespace serrate::tensor
