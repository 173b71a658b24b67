// The rules for layouts, metadata and geometry, without storage.

#include <gtest/gtest.h>

#include "tensor/geometry/geometry.h"
#include "tensor/layout/alignment.h"
#include "tensor/layout/broadcasting.h"
#include "tensor/layout/by_value.h"
#include "tensor/layout/description.h"

namespace serrate::tensor {
namespace {

using Numbers = std::vector<int64_t>;

Layout dense(const Dims& shape) { return contiguous_layout(Structure(shape)); }

Layout rows_of(Numbers lengths) {
  Structure structure(Dims{std::ssize(lengths)});
  structure.push_back({1, structure.lookup(only(0), std::move(lengths))});
  return contiguous_layout(std::move(structure));
}

Layout with_ids(Layout layout, const Numbers& ids) {
  layout.metadata = layout.metadata.with_entries({column_entry(layout.structure, "id", ids, only(0))});
  return layout;
}

Affine spacing(double size) { return {size, 0, 0, 0, 0, size, 0, 0, 0, 0, size, 0, 0, 0, 0, 1}; }

/// One sample of this shape, whose last three axes are spatial.
Layout scan(const Dims& shape, double size) {
  Layout layout = dense(shape);
  const Structure& axes = layout.structure;
  const Grid grid{affine_entry(axes, 0, std::vector{spacing(size)}), axes.ids(axes.rank() - 3, axes.rank())};
  layout.metadata.set_geometry(geometry_of(axes, grid));
  return layout;
}

std::vector<Affine> affines_of(const Layout& layout) {
  const std::optional<Grid> grid = grid_of(layout.structure, layout.metadata);
  return grid ? read_affines(layout.structure, grid->affines.placement.axes, grid->affines) : std::vector<Affine>();
}

MetaValue ids_of(const Layout& layout) {
  const std::optional<Entry> entry = layout.metadata.find(layout.structure, "id");
  return entry ? read_entry(layout.structure, *entry) : MetaValue();
}

Layout index(const Layout& layout, const std::vector<Index>& indices) { return indexed(layout, indices); }
Broadcast both(const Layout& a, const Layout& b) { return broadcast(std::vector{&a, &b}); }
Numbers listed(const Structure& structure, const Formula& offset) {
  return structure.tabulate(structure.ids(), offset);
}

std::string failure_of(const Layout& a, const Layout& b) {
  try {
    both(a, b);
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

TEST(Broadcast, AlignsRightAndRepeatsAxesOfLengthOne) {
  const Broadcast result = both(dense({3}), permuted(dense({1, 2}), std::vector{1, 0}));
  EXPECT_EQ(result.layout.structure.text(), "(2, 3)");
  EXPECT_EQ(listed(result.layout.structure, result.offsets[0]), (Numbers{0, 1, 2, 0, 1, 2}));
  EXPECT_EQ(listed(result.layout.structure, result.offsets[1]), (Numbers{0, 0, 0, 1, 1, 1}));
}

TEST(Broadcast, EachRowOfLengthOneRepeatsOnItsOwn) {
  const Broadcast result = both(rows_of({1, 2, 0, 2}), rows_of({3, 1, 1, 2}));
  EXPECT_FALSE(compare_lengths(result.layout.structure, rows_of({3, 2, 0, 2}).structure));
  EXPECT_EQ(listed(result.layout.structure, result.offsets[0]), (Numbers{0, 0, 0, 1, 2, 3, 4}));
  EXPECT_EQ(listed(result.layout.structure, result.offsets[1]), (Numbers{0, 1, 2, 3, 3, 5, 6}));
  EXPECT_EQ(both(rows_of({2, 1}), dense({2})).layout.structure.text(), "(2, 2)");
}

TEST(Broadcast, AnErrorNamesBothLengthsAndTheRow) {
  EXPECT_NE(failure_of(rows_of({3, 2}), dense({3})).find("lengths 2 and 3 in row 1"), std::string::npos);
  EXPECT_NE(failure_of(dense({2, 4}), dense({3, 1})).find("axis 0 has the lengths 2 and 3"), std::string::npos);
}

TEST(Broadcast, APackedOperandLendsItsTables) {
  const Layout cut = split_into_rows(dense({4}), Structure(Dims{2}), Table({0, 3}), Table({3, 1}));
  for (const Layout& rows : {rows_of({3, 1}), cut}) {
    for (const Layout& other : {rows, dense({}), dense({2, 1})}) {
      EXPECT_TRUE(both(other, rows).layout.structure == rows.structure);
      EXPECT_TRUE(both(other, rows).layout.offset == rows.offset);
    }
  }
}

TEST(Broadcast, EntriesJoinRowByRow) {
  const Layout rows = with_ids(rows_of({3, 1}), {7, 8});
  EXPECT_EQ(ids_of(both(rows, with_ids(dense({2, 1}), {7, 8})).layout), MetaValue(Numbers{7, 8}));
  EXPECT_EQ(ids_of(both(rows, with_ids(dense({2, 1}), {7, 9})).layout), MetaValue(MetaValue::List{7, {}}));
  EXPECT_EQ(ids_of(both(with_ids(dense({1, 1}), {8}), rows).layout), MetaValue(MetaValue::List{{}, 8}));
}

TEST(Broadcast, GridsMustAgreeUnlessOneIsAbsentOrRepeats) {
  const Layout x = scan({2, 3, 4, 5}, 2);
  const Layout plane = index(scan({3, 4, 5}, 7), {1});
  for (const Layout& other : {dense({5}), scan({3, 4, 5}, 2 + 1e-5), scan({3, 1, 5}, 7), plane}) {
    EXPECT_EQ(affines_of(both(x, other).layout), std::vector{spacing(2)});
  }
  EXPECT_TRUE(affines_of(both(scan({3, 1, 5}, 7), dense({4, 5})).layout).empty());
  EXPECT_NE(failure_of(x, scan({3, 4, 5}, 2.001)).find("one grid"), std::string::npos);
  EXPECT_NE(failure_of(x, index(x, {all, Slice{.step = -1}})).find("one grid"), std::string::npos);
}

TEST(Geometry, AViewChangesNoMatrix) {
  const Layout a = scan({1, 3, 4, 5}, 1);
  const Layout b = scan({1, 6, 4, 5}, 2);
  const Layout batch = stacked(std::vector{&a, &b}, 0, {});
  const Layout view = permuted(index(batch, {Slice{.start = 1}, all, Slice{.step = -2}}), std::vector{1, 0, 3, 2, 4});
  EXPECT_EQ(view.metadata.geometry()->affines, batch.metadata.geometry()->affines);
  EXPECT_EQ(affines_of(view), std::vector{(Affine{0, -4, 0, 10, 2, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 1})});
}

TEST(Geometry, OnlyReducingOtherAxesKeepsIt) {
  const Layout x = scan({2, 3, 4, 5}, 2);
  EXPECT_FALSE(reduced(x, only(0), false).metadata.empty());
  EXPECT_TRUE(reduced(x, only(2), true).metadata.empty());
}

TEST(Rules, AColumnFollowsEveryRearrangement) {
  const Layout rows = with_ids(rows_of({2, 1}), {7, 8});
  const Layout flat = flattened(rows, 0, 1).layout;
  EXPECT_EQ(ids_of(flat), MetaValue(Numbers{7, 7, 8}));
  EXPECT_EQ(ids_of(unflattened(flat, 0, std::vector<Size>{3, 1}).layout), MetaValue(Numbers{7, 7, 8}));
  EXPECT_EQ(ids_of(rolled(rows, 1, 0).layout), MetaValue(Numbers{8, 7}));
  EXPECT_EQ(ids_of(concatenated(std::vector{rows, rows}, 0).layout), MetaValue(Numbers{7, 8, 7, 8}));
  EXPECT_EQ(ids_of(aligned_left(rows, std::vector{1, 0})), MetaValue(std::vector<Numbers>{{7, 8}, {7}}));
  EXPECT_EQ(ids_of(restore(describe(index(rows, {Slice{.step = -1}})), 3)), MetaValue(Numbers{8, 7}));
}

TEST(Rules, ADescriptionKeepsGeometryAndIsChecked) {
  const Layout view = index(scan({3, 4, 5}, 2), {1, Slice{.step = -1}});
  EXPECT_EQ(affines_of(restore(describe(view), 20)), affines_of(view));
  EXPECT_THROW(restore(describe(view), 21), Error);
  EXPECT_THROW(restore(MetaValue::List{1, Numbers{-1}, Numbers(), MetaValue()}, std::nullopt), Error);
}

}  // namespace
}  // namespace serrate::tensor
