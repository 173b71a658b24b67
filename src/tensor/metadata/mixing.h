#pragma once

// What becomes of a record when data from several samples meets.
//
// For each key, a position has a value, has none, or is *mixed*. Two positions join like this:
//
//     "a" and "a"  ->  "a"        "a" and none   ->  "a"
//     "a" and "b"  ->  mixed      "a" and mixed  ->  mixed
//
// Users see no difference between mixed and none. It shows in `a + b + c`: `a + b` is mixed, so the sum cannot take the
// record of `c`. Only assigning the key ends that.
//
// A *hidden* entry joins in the same way, but users never see it. `x.mean()` has one, so `x - x.mean()` keeps the
// record if `x` is one sample, and is mixed if `x` is a batch of several.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/metadata/metadata.h"

namespace serrate::tensor {

/// The key of the hidden entry that is mixed where data from different grids has met. Those positions have no geometry.
/// As an entry it follows the data through every operation, also through those that break up a grid.
inline constexpr std::string_view mixed_grid_key = "__serrate__.grid";

/// A hidden entry that is mixed everywhere.
Entry mixed_entry(std::string_view key);

/// An entry with one of these rows for each position of `own`. It is hidden if some are mixed and none has a value.
Entry tabled_entry(Entry entry, const Structure& own, std::vector<int64_t> rows);

/// Whether two positions are in the same state, with equal values if they have any.
bool same_record(const Column& a, int64_t row_a, const Column& b, int64_t row_b);

/// The row of a hidden entry in a column that users will see, which must not give the value away.
int64_t concealed_row(const Column& column, int64_t row);

/// Makes the entry mixed at these positions of `axes`, which are numbered in row-major order and include its own axes.
void mix_positions(const Structure& structure, Entry& entry, AxisSet axes, std::span<const int64_t> positions);

/// The rule for several operands, whose entries all lie on `structure`: the union of the keys, joined row by row.
Metadata join_entries(const Structure& structure, std::span<const Entry> entries);

/// The entries of a result that combines all positions along `axes`. Those that lie along one become hidden.
std::vector<Entry> fold_entries(const Structure& structure, std::vector<Entry> entries, AxisSet axes);

/// Hidden entries of a whole tensor, for a result that may hold any of this data at any position.
std::vector<Entry> traces_of(const Structure& structure, const Metadata& metadata);

}  // namespace serrate::tensor
