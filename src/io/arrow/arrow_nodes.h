#pragma once

// Building Arrow's arrays with their types.

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/arrow/arrow.h"
#include "io/arrow/arrow_names.h"

namespace serrate::io {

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
  /// The first is the validity bitmap, which is left out if no item is null.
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

}  // namespace serrate::io
