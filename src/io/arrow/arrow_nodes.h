#pragma once

// Arrow's arrays with their types: one class to build them, and one to read them.

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/arrow/arrow.h"

namespace serrate::io {

inline constexpr std::string_view extension_key = "ARROW:extension:name";
inline constexpr std::string_view extension_notes_key = "ARROW:extension:metadata";
inline constexpr std::string_view variable_shape_tensor = "arrow.variable_shape_tensor";
/// The key of a schema's metadata that describes the columns.
inline constexpr std::string_view table_notes_key = "serrate";
/// Where axis 0 is spatial, this column numbers the rows: the affine holds only while they are those that they were.
inline constexpr std::string_view position_column = "__serrate__.position";

using Notes = std::map<std::string, std::string, std::less<>>;

template <class Item>
std::shared_ptr<const void> share(Item items) {
  // Some readers want an address even for nothing.
  items.reserve(1);
  const auto owner = std::make_shared<const Item>(std::move(items));
  return {owner, owner->data()};
}

/// One bit for each byte, set where that is not 0.
std::vector<uint8_t> to_bits(std::span<const std::byte> flags);

struct ArrowNode {
  std::string format;
  int64_t length = 0;
  /// The first says which items are not null, and is null itself if all are.
  std::vector<std::shared_ptr<const void>> buffers = {nullptr};
  std::vector<ArrowNode> children;
  /// It holds one node or none.
  std::vector<ArrowNode> dictionary;
  std::string name = "item";
  Notes notes;
  int64_t offset = 0;

  /// The elements of a contiguous tensor. bfloat16, which Arrow lacks, becomes float32.
  static ArrowNode numbers(const Tensor& x);
  /// Lists of these lengths, with 64-bit offsets.
  static ArrowNode lists(ArrowNode items, std::span<const int64_t> lengths);
  static ArrowNode fixed_lists(ArrowNode items, int64_t count, int64_t length);

  ArrowSchema schema() const;
  ArrowArray array() const;
};

/// Someone else's array. It checks positions and offsets; the interface gives no way to check the sizes of buffers.
class ArrowView {
 public:
  /// Without an array, it has a type and no items.
  ArrowView(const ArrowSchema& schema, const ArrowArray* array);

  std::string_view format() const { return schema_->format; }
  std::string name() const { return schema_->name != nullptr ? schema_->name : ""; }
  Notes notes() const;
  int64_t size() const { return array_ != nullptr ? array_->length : 0; }
  int64_t child_count() const { return schema_->n_children; }
  ArrowView child(int64_t index) const;
  std::optional<ArrowView> child(std::string_view child_name) const;
  /// What the positions in a struct's children start from.
  int64_t offset() const { return array_ != nullptr ? array_->offset : 0; }

  /// The type of its items, if they are numbers.
  std::optional<DType> dtype() const;
  bool is_list() const;
  /// The length of a list of fixed size.
  std::optional<int64_t> fixed_length() const;

  bool is_null(int64_t item) const;
  /// Throws an `ErrorKind::value` unless these items exist, and none is null.
  void expect_values(int64_t begin, int64_t end) const;
  /// Where a list starts among the items of the child. The one past the last says where that ends.
  int64_t list_start(int64_t item) const;
  /// Numbers as a read-only tensor that keeps `owner` alive: in the same memory, unless they are bits or unaligned.
  Tensor numbers(int64_t begin, int64_t end, std::shared_ptr<const void> owner) const;
  /// Throws an `ErrorKind::type` for a type that metadata cannot hold.
  MetaValue value(int64_t item) const;

 private:
  const std::byte* buffer(int64_t index) const;
  template <class T>
  T read(int64_t index, int64_t item) const;
  bool bit(int64_t index, int64_t item) const;
  MetaValue number(DType type, int64_t item) const;
  std::string text(int64_t item) const;

  const ArrowSchema* schema_;
  const ArrowArray* array_;
};

}  // namespace serrate::io
