#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensor/layout/structure.h"
#include "tensor/metadata/column.h"

namespace serrate::tensor {

/// Which row of a column each position has.
struct Placement {
  /// None for an entry of the whole tensor. The set need not be closed, but it can always shed its other parents.
  AxisSet axes = 0;
  /// Those of the axes along which samples may lack the entry. Once they are all indexed away, it is there or not.
  AxisSet sample_axes = 0;
  Formula row;

  friend bool operator==(const Placement&, const Placement&) = default;
};

struct Entry {
  std::string key;
  std::shared_ptr<const Column> column;
  Placement placement;
};

/// An entry of the whole tensor.
Entry whole_entry(std::string key, MetaValue value);

/// Where the elements lie in the world: each at `affine × (i, j, k, 1)`. Which affine, and where the voxel indices
/// start, are placements like those of entries, so a view changes no matrix. tensor/geometry.h has what is built on
/// this.
struct Geometry {
  /// One voxel index: `origin + step × coordinate`.
  struct Direction {
    /// None once an integer has taken the axis away.
    std::optional<AxisId> axis;
    int64_t step = 1;
    Placement origin;

    friend bool operator==(const Direction&, const Direction&) = default;
  };

  /// Float64 arrays of shape (4, 4). A sample without geometry has no row.
  std::shared_ptr<const Column> affines;
  Placement placement;
  std::array<Direction, 3> directions;

  AxisSet spatial_axes() const;
  /// The axes along which the grid varies. None of them is spatial.
  AxisSet batch_axes() const;

  friend bool operator==(const Geometry&, const Geometry&) = default;
};

/// A tensor's entries and geometry. Entries that lie alike share a placement, and a view changes only the placements,
/// so it costs the same for one key as for many.
class Metadata {
 public:
  Metadata() = default;
  /// Of entries with one key, the last takes the place of the first.
  explicit Metadata(std::vector<Entry> entries);

  bool empty() const { return placements_.empty() && !geometry_; }
  /// Lets `move` change each placement: those of the entries, then those of the geometry.
  void move_placements(FunctionRef<void(Placement&)> move);
  /// The axes that any placement lies along.
  AxisSet placed_axes() const;

  /// Null without geometry.
  const Geometry* geometry() const { return geometry_.get(); }
  /// One that varies along a spatial axis is no grid, and so counts as none.
  void set_geometry(std::optional<Geometry> geometry);
  /// Other entries with the same geometry.
  Metadata with_entries(std::vector<Entry> entries) const;
  /// Whether the two have the very same entries in the same places. It says no rather than compare them one by one.
  bool shares_entries(const Metadata& other) const { return keys_ == other.keys_ && placements_ == other.placements_; }

  /// While no copy shares the keys, these take no time in proportion to their number. An entry takes the place of the
  /// one with its key. `erase` says whether there was one.
  void put(const Structure& structure, Entry entry);
  bool erase(const Structure& structure, std::string_view key);

  /// These leave out the entries that the sample lacks.
  std::vector<Entry> entries(const Structure& structure) const;
  std::optional<Entry> find(const Structure& structure, std::string_view key) const;

  /// Without the entries that lie along any of these axes, and without geometry that involves one.
  Metadata without_axes(const Structure& structure, AxisSet axes) const;

 private:
  struct Keyed;
  struct Keys;
  bool is_present(const Structure& structure, const Keyed& keyed) const;
  Keys& own_keys();
  void place(Entry entry);
  void release(size_t placement);
  void remove(Keyed& keyed);
  void tidy(const Structure& structure);

  /// Copies share them until one is edited. Null without any.
  std::shared_ptr<Keys> keys_;
  std::vector<Placement> placements_;
  std::shared_ptr<const Geometry> geometry_;
};

/// The axes of a placement on their own.
Structure structure_of(const Structure& structure, const Placement& placement);

/// The entry's value, or lists of values nested once for each of its axes.
MetaValue read_entry(const Structure& structure, const Entry& entry);

/// A column from values nested once for each of these axes.
Entry column_entry(const Structure& structure, std::string key, const MetaValue& values, AxisSet axes);

/// The entries of `source`, each on the same axis numbers of `target`. Throws where their lengths differ.
std::vector<Entry> transfer_entries(const Structure& source, std::vector<Entry> entries, const Structure& target);

/// Whether two entries on `structure` lie on the same axes and have equal values.
bool equal_entries(const Structure& structure, const Entry& a, const Entry& b);

/// The rule for several operands, whose entries all lie on `structure`: the union of the keys. In a clash a column
/// beats an entry of the whole tensor; otherwise equal entries stay and unequal ones are dropped.
Metadata join_entries(const Structure& structure, std::span<const Entry> entries);

}  // namespace serrate::tensor
