#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "serrate/dtype.h"
#include "serrate/meta.h"

namespace serrate::tensor {

/// The row of a position that lacks the entry.
inline constexpr int64_t no_row = -1;
/// The row of a position whose data comes from samples with different values. It reads as `no_row` does, but it never
/// takes another operand's value.
inline constexpr int64_t mixed_row = -2;

/// The values of one metadata entry, by row. Numbers, texts or arrays of one kind lie end to end in one buffer; only
/// values of several kinds, and nested ones, cost an object each.
class Column {
 public:
  /// Bools, integers, reals or texts, end to end. Only texts have `ends`, which rise to the number of bytes.
  struct Flat {
    MetaValue::Kind kind;
    std::span<const std::byte> bytes;
    std::span<const int64_t> ends;
  };

  Column() = default;
  explicit Column(const Flat& rows);
  /// A single row, which shares the value.
  explicit Column(MetaValue value);
  /// The rows of an array whose first `row_axes` axes count them.
  Column(const MetaValue::Array& array, size_t row_axes);

  /// Nothing stands for a sample that lacks the entry.
  void push_back(const std::optional<MetaValue>& value);

  /// Appends each of these rows of `source` once, and turns them into rows of this column. Positions that shared a row
  /// still share one, which is how a later reshape sees that the entry does not vary between them.
  void take(const Column& source, std::span<int64_t> rows);

  int64_t size() const { return size_; }
  /// False for a sample that lacks the entry, and for any row outside the column.
  bool has(int64_t row) const { return row >= 0 && row < size_ && (absent_.empty() || !absent_[row]); }
  std::optional<MetaValue> operator[](int64_t row) const;
  /// Whether two rows, both of which exist, hold equal values.
  bool equals(int64_t row, const Column& other, int64_t other_row) const;

  /// These rows as one array, if the column holds numbers of one shape and has them all.
  std::optional<MetaValue::Array> numbers(std::span<const int64_t> rows) const;
  /// The column itself, if it has all its rows and they are of one such kind.
  std::optional<Flat> flat() const;

 private:
  bool fits(const MetaValue& value) const;
  void push_flat(const MetaValue& value);
  MetaValue flat_value(int64_t row) const;
  std::string_view bytes_of(int64_t row) const;
  void box_all();
  void copy_row(const Column& source, int64_t row);

  int64_t size_ = 0;
  /// Empty while no row is absent.
  std::vector<bool> absent_;
  /// Empty while the rows lie end to end in `bytes_`.
  std::vector<MetaValue> boxed_;
  /// A value with the kind, type and shape of all those in `bytes_`.
  std::optional<MetaValue> model_;
  std::string bytes_;
  /// Texts differ in size, so each row's end is kept. Other values take `width_` bytes each.
  std::vector<int64_t> ends_;
  int64_t width_ = 0;
};

}  // namespace serrate::tensor
