#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace serrate {

class Tensor;

namespace tensor {
struct Access;
struct Layout;
struct Revision;
}  // namespace tensor

/// One immutable value of metadata. It holds what Python can put there, so a value comes back as it went in.
class MetaValue {
 public:
  enum class Kind { none, boolean, integer, real, text, big_integer, array, list, tuple, dict };

  using List = std::vector<MetaValue>;
  using Dict = std::vector<std::pair<MetaValue, MetaValue>>;
  struct Tuple {
    List items;
  };
  /// An integer that `int64_t` cannot hold, in decimal.
  struct BigInteger {
    std::string digits;
  };
  /// A NumPy array or scalar.
  struct Array {
    /// The `name` of a `DType`, "object", or for any other type NumPy's code, such as "<U8".
    std::string type;
    std::vector<int64_t> shape;
    /// The elements in row-major order: in `objects` if the type is "object", else in `bytes`.
    std::vector<std::byte> bytes;
    List objects;
    /// A scalar rather than an array without axes.
    bool scalar = false;
  };

  // NOLINTBEGIN(google-explicit-constructor)
  MetaValue() noexcept;
  template <std::integral T>
  MetaValue(T value) : MetaValue(whole(static_cast<Whole<T>>(value))) {}
  MetaValue(double value);
  MetaValue(std::string text);
  MetaValue(std::string_view text);
  MetaValue(const char* text);
  MetaValue(const std::filesystem::path& path);
  MetaValue(BigInteger value);
  /// Throws unless the elements fit the shape.
  MetaValue(Array array);
  MetaValue(List items);
  MetaValue(Tuple tuple);
  MetaValue(Dict items);
  template <class T>
  MetaValue(const std::vector<T>& items) : MetaValue(List(items.begin(), items.end())) {}
  // NOLINTEND(google-explicit-constructor)
  MetaValue(const MetaValue& other);
  MetaValue(MetaValue&& other) noexcept;
  MetaValue& operator=(const MetaValue& other);
  MetaValue& operator=(MetaValue&& other) noexcept;
  ~MetaValue();

  Kind kind() const { return static_cast<Kind>(value_.index()); }

  // Each of these throws an `ErrorKind::type` for a value of another kind.
  bool boolean() const;
  int64_t integer() const;
  double real() const;
  const std::string& text() const;
  const BigInteger& big_integer() const;
  const Array& array() const;
  /// The items of a list or a tuple.
  const List& items() const;
  const Dict& dict() const;

  /// Much as Python prints it, with long values cut short.
  std::string str() const;

  /// Numbers are compared by value whatever their type, NaN equals NaN, and the order within a dict is ignored.
  friend bool operator==(const MetaValue& a, const MetaValue& b);

 private:
  template <class T>
  using Whole =
      std::conditional_t<std::same_as<T, bool>, bool, std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;
  static MetaValue whole(bool value);
  static MetaValue whole(int64_t value);
  static MetaValue whole(uint64_t value);

  std::variant<std::monostate, bool, int64_t, double, std::string, std::shared_ptr<const BigInteger>,
               std::shared_ptr<const Array>, std::shared_ptr<const List>, std::shared_ptr<const Tuple>,
               std::shared_ptr<const Dict>>
      value_;
};

/// A tensor's metadata. An entry belongs to the whole tensor, or is a column along one or more of its axes.
///
/// A copy is independent of the original and costs nothing. To replace a tensor's entries, use `Tensor::set_meta`.
class Meta {
 public:
  Meta() = default;
  Meta(const Meta& other);
  Meta(Meta&& other) noexcept;
  Meta& operator=(const Meta&) = delete;
  Meta& operator=(Meta&&) = delete;
  ~Meta();

  /// In the order in which they were first set.
  std::vector<std::string> keys() const;
  int64_t size() const;
  bool contains(std::string_view key) const;

  /// The value, or for a column a list with one level for each of its axes. Throws an `ErrorKind::key` if absent.
  MetaValue at(std::string_view key) const;
  /// The axes that the entry lies along: none if it belongs to the whole tensor.
  std::vector<int> axes(std::string_view key) const;

  /// Sets an entry of the whole tensor: Python's `meta[key] = value`.
  void put(std::string_view key, const MetaValue& value);
  /// Sets a column from a list or an array, nested once for each axis. A ragged axis brings its parents along.
  void set(std::string_view key, const MetaValue& values, int axis = 0);
  void set(std::string_view key, const MetaValue& values, const std::vector<int>& axes);
  /// Says whether there was such an entry.
  bool erase(std::string_view key);
  void clear();

  Meta copy() const { return *this; }
  std::string str() const;

 private:
  friend class Tensor;
  friend struct tensor::Access;
  explicit Meta(const Tensor* owner) : owner_(owner) {}

  std::shared_ptr<const tensor::Layout> layout_;
  /// The tensor that this is a member of, if any. Writes through its views can change the entries.
  const Tensor* owner_ = nullptr;
  /// The time of the last such write that `layout_` accounts for.
  uint64_t seen_ = 0;
  /// What later writes have made of `layout_`, once a reader has worked that out.
  mutable tensor::Revision* revision_ = nullptr;
  /// For a language binding to keep what it has built from the entries. Copies do not share it.
  mutable std::shared_ptr<void> cache_;
};

}  // namespace serrate
