// Layouts on their own, without storage.

#include "tensor/layout/layout.h"

#include <gtest/gtest.h>

#include "tensor/layout/by_value.h"

namespace serrate::tensor {
namespace {

Layout rows_of(std::vector<int64_t> lengths) {
  Structure structure(Dims{std::ssize(lengths)});
  structure.push_back({1, structure.lookup(only(0), std::move(lengths))});
  return contiguous_layout(std::move(structure));
}

Layout index(const Layout& layout, std::initializer_list<Index> indices) {
  return indexed(layout, std::span(indices.begin(), indices.size()));
}

const int64_t* table_of(const Formula& formula) { return formula.terms().at(0)->table.values.get(); }

TEST(Layout, DenseViewsHaveNoTables) {
  const Layout dense = contiguous_layout(Structure(Dims{1 << 20, 1 << 20, 6}));
  const Layout view = permuted(index(dense, {Slice{.step = -2}, newaxis, 5}), std::vector{2, 1, 0});
  const Reshaped split = reshaped(view, Dims{2, 3, -1});
  EXPECT_TRUE(split.is_view);
  EXPECT_TRUE(split.layout.offset.is_linear());
  EXPECT_EQ(split.layout.structure.text(), "(2, 3, 524288)");
  EXPECT_FALSE(reshaped(view, Dims{-1}).is_view);
}

TEST(Layout, SlicingAndPermutingRegularAxesShareEveryTable) {
  Layout rows = rows_of({3, 1, 2, 5});
  rows.metadata = Metadata({column_entry(rows.structure, "id", std::vector{10, 11, 12, 13}, only(0))});
  const Layout view = permuted(index(rows, {Slice{.step = -2}, newaxis}), std::vector{1, 0, 2});
  EXPECT_EQ(table_of(view.structure[2].length), table_of(rows.structure[1].length));
  EXPECT_EQ(table_of(view.offset), table_of(rows.offset));
  const Entry id = view.metadata.entries(view.structure).at(0);
  EXPECT_EQ(id.column, rows.metadata.entries(rows.structure).at(0).column);
  EXPECT_TRUE(id.placement.row.is_linear());
  EXPECT_EQ(read_entry(view.structure, id), MetaValue(std::vector{13, 11}));
}

TEST(Layout, ChainedRaggedSlicesDoNotPileUp) {
  Layout layout = rows_of({300, 400});
  for (int link = 0; link < 200; ++link) {
    layout = index(layout, {all, Slice{.step = -1}});
    ASSERT_LE(layout.offset.weight(), 16);
  }
  EXPECT_EQ(constant_value(layout.structure, layout.offset - rows_of({300, 400}).offset), 0);
}

TEST(Layout, StructuresAreComparedByValue) {
  EXPECT_FALSE(compare_lengths(rows_of({2, 2}).structure, Structure(Dims{2, 2})));
  const LengthMismatch mismatch = compare_lengths(Structure(Dims{2, 2}), rows_of({2, 3}).structure).value();
  EXPECT_EQ(std::tuple(mismatch.number, mismatch.first, mismatch.second), std::tuple(1, 2, 3));
}

}  // namespace
}  // namespace serrate::tensor
