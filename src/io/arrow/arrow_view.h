#pragma once

// Reading Arrow's arrays.

#include <memory>
#include <optional>
#include <string>

#include "io/arrow/arrow.h"
#include "io/arrow/arrow_names.h"

namespace serrate::io {

/// Someone else's array. It checks positions and offsets; the interface gives no way to check the sizes of buffers.
class ArrowView {
 public:
  /// Without an array, it has a type and no items.
  ArrowView(const ArrowSchema& schema, const ArrowArray* array, int depth = 0);

  std::string_view format() const { return schema_->format; }
  std::string name() const { return schema_->name != nullptr ? schema_->name : ""; }
  Notes notes() const;
  int64_t size() const { return array_ != nullptr ? array_->length : 0; }
  int64_t child_count() const { return schema_->n_children; }
  ArrowView child(int64_t index) const;
  std::optional<ArrowView> child(std::string_view child_name) const;
  /// For a dictionary-encoded array, the values that its codes stand for.
  std::optional<ArrowView> dictionary() const;
  /// What the positions in a struct's children start from.
  int64_t offset() const { return array_ != nullptr ? array_->offset : 0; }

  /// The type of its items, if they are numbers.
  std::optional<DType> dtype() const;
  bool is_list() const;
  /// The length of a list of fixed size.
  std::optional<int64_t> fixed_length() const;

  /// Whether its items take no memory, so that it can claim any number of them.
  bool is_hollow() const;

  bool is_null(int64_t item) const;
  /// Throws an `ErrorKind::value` unless these items exist, and none is null.
  void expect_values(int64_t begin, int64_t end) const;
  /// Where a list starts among the items of the child. For `item == size()`, where the last one ends.
  int64_t list_start(int64_t item) const;
  /// Numbers as a read-only tensor that keeps `owner` alive: in the same memory, unless they are bits or unaligned.
  Tensor numbers(int64_t begin, int64_t end, std::shared_ptr<const void> owner) const;
  /// An item's place in the dictionary.
  int64_t code(int64_t item) const;
  /// Throws an `ErrorKind::type` for a type that metadata cannot hold.
  MetaValue value(int64_t item) const;

 private:
  const std::byte* buffer(int64_t index) const;
  template <class T>
  T read(int64_t index, int64_t item) const;
  bool bit(int64_t index, int64_t item) const;
  MetaValue number(DType type, int64_t item) const;
  bool has_validity() const;
  std::string text(int64_t item) const;
  std::string viewed_text(int64_t item) const;
  MetaValue list(int64_t item) const;
  MetaValue time(int64_t item) const;

  const ArrowSchema* schema_;
  const ArrowArray* array_;
  int depth_;
};

/// Some rows of one column.
struct ArrowRows {
  ArrowView view;
  int64_t begin = 0;
  int64_t end = 0;
};

}  // namespace serrate::io
