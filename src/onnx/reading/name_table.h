#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "base/hash_index.h"

namespace serrate::onnx {

/// Values by the names in a file, which must outlive the table.
template <class Value>
class NameTable {
 public:
  /// Null if there is none. Valid until the next `insert`.
  const Value* find(std::string_view name) const {
    const auto found = index_.find(hash_(name), [&](int number) { return items_[number].first == name; });
    return found ? &items_[*found].second : nullptr;
  }

  /// False, and nothing changes, if the name is taken.
  bool insert(std::string_view name, Value value) {
    if (find(name) != nullptr) return false;
    index_.insert(hash_(name), static_cast<int>(items_.size()));
    items_.emplace_back(name, std::move(value));
    return true;
  }

 private:
  std::hash<std::string_view> hash_;
  HashIndex index_;
  std::vector<std::pair<std::string_view, Value>> items_;
};

}  // namespace serrate::onnx
