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
///
/// A column is never edited, so a view changes only this. Say `id` is the column ["a", "b", "c"] of a tensor with shape
/// (3, 8), whose axes are `n` and `t`:
///
///     x                axes {n}   row = n
///     x[::-1]          axes {n}   row = 2 - n
///     x[1]             axes {}    row = 1             the entry of the whole tensor, "b"
///     x[[2, 2, 0]]     axes {k}   row = [2, 2, 0][k]
///     x.reshape(6, 4)  axes {r}   row = floor(r / 2)
struct Placement {
  /// None for an entry of the whole tensor. A ragged axis may be here without a parent that its length does not really
  /// vary along, so use `structure_of` to walk the positions.
  AxisSet axes = 0;
  /// Those of the axes along which some positions may lack the entry. Without any, either all have it or none has.
  AxisSet sample_axes = 0;
  Formula row;

  friend bool operator==(const Placement&, const Placement&) = default;
};

struct Entry {
  std::string key;
  std::shared_ptr<const Column> column;
  Placement placement;
  /// Users do not see the entry. It only remembers where the data came from, for the rules in mixing.h.
  bool is_hidden = false;

  friend bool operator==(const Entry&, const Entry&) = default;
};

/// An entry of the whole tensor.
Entry whole_entry(std::string key, MetaValue value);

struct GridHistory;

/// Where the elements lie in the world: each at `affine × (i, j, k, 1)`. Which affine, and where the voxel indices
/// start, are placements like those of entries, so a view changes no matrix. geometry/geometry.h has what is built on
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
  /// The lengths of the directions that a reshape has merged into one axis, 0 for the others. Such geometry is hidden
  /// until a reshape restores them.
  std::array<int64_t, 3> merged = {};
  /// The grids that layers led here from, if any. See tensor/geometry/regridding.h.
  std::shared_ptr<const GridHistory> history = {};

  bool is_merged() const { return merged != std::array<int64_t, 3>{}; }
  AxisSet spatial_axes() const;
  /// The axes along which the grid varies. None of them is spatial.
  AxisSet batch_axes() const;

  /// The history does not count.
  bool operator==(const Geometry& other) const;
};

/// What to do with operands on different grids: throw an `ErrorKind::value`, or leave those samples without geometry.
enum class GridClash { refuse, forget };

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
  /// Geometry whose affine varies along one of its own spatial axes describes no grid, and is dropped.
  void set_geometry(std::optional<Geometry> geometry);
  /// Other entries with the same geometry.
  Metadata with_entries(std::vector<Entry> entries) const;
  /// A quick test of whether the two have the same entries in the same places. It can miss entries that are equal.
  bool shares_entries(const Metadata& other) const { return keys_ == other.keys_ && placements_ == other.placements_; }

  /// An entry takes the place of the one with its key. `erase` says whether there was one. Both take constant time
  /// unless a copy shares the keys.
  void put(const Structure& structure, Entry entry);
  bool erase(const Structure& structure, std::string_view key);

  /// With the hidden entries, which every rule has to pass on. Those that no position has are left out.
  std::vector<Entry> entries(const Structure& structure) const;
  std::optional<Entry> find(const Structure& structure, std::string_view key) const;
  /// What users see.
  std::vector<Entry> visible_entries(const Structure& structure) const;
  std::optional<Entry> find_visible(const Structure& structure, std::string_view key) const;

  /// For a result that combines all positions along these axes, as a sum does. Entries on them become hidden: they keep
  /// the value that the positions share, or are mixed. Geometry goes with any of its spatial axes.
  Metadata without_axes(const Structure& structure, AxisSet axes) const;

 private:
  struct Keyed;
  struct Keys;
  std::optional<Entry> entry_of(const Structure& structure, const Keyed& keyed) const;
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

/// These axes, with their parents if a column cannot lie along them alone.
AxisSet column_axes(const Structure& structure, AxisSet axes);

/// The entry's value, or lists of values nested once for each of its axes.
MetaValue read_entry(const Structure& structure, const Entry& entry);

/// A column from values nested once for each of these axes.
Entry column_entry(const Structure& structure, std::string key, const MetaValue& values, AxisSet axes);

/// The entries of `source`, each on the same axis numbers of `target`. Throws where their lengths differ,
/// unless the entry is hidden: that one becomes mixed.
std::vector<Entry> transfer_entries(const Structure& source, std::vector<Entry> entries, const Structure& target);

/// Whether two entries on `structure` lie on the same axes and have equal values.
bool equal_entries(const Structure& structure, const Entry& a, const Entry& b);

}  // namespace serrate::tensor
