#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ops/type.h"

namespace serrate::ops {

/// An attribute of a kind that only its operator knows, such as the bodies of a loop. Two are equal only if they are
/// the same object.
struct Opaque {
  Opaque() = default;
  Opaque(const Opaque&) = delete;
  Opaque& operator=(const Opaque&) = delete;
  virtual ~Opaque() = default;

  /// How the graph's printer shows it.
  virtual std::string text() const = 0;
};

/// The value of one setting. Copies share it. What it holds is out of sight, because a variant in this header would
/// take a third of the time to compile every file that reads a graph.
class Attribute {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Attribute(int64_t value);
  template <std::integral T>
  Attribute(T value) : Attribute(static_cast<int64_t>(value)) {}
  Attribute(double value);
  Attribute(std::string value);
  Attribute(const char* value);
  Attribute(Dims values);
  Attribute(std::vector<double> values);
  Attribute(std::vector<std::string> values);
  Attribute(Constant value);
  Attribute(Lengths values);
  Attribute(DType value);
  Attribute(std::shared_ptr<const Opaque> value);
  template <std::derived_from<Opaque> T>
  Attribute(std::shared_ptr<T> value) : Attribute(std::shared_ptr<const Opaque>(std::move(value))) {}
  // NOLINTEND(google-explicit-constructor)

  /// Null if it holds another kind.
  template <class T>
  const T* get_if() const;

 private:
  friend class Attributes;
  struct Held;

  std::shared_ptr<const Held> held_;
};

/// An operator's settings by name. Where ONNX has the same setting, it has the same name.
class Attributes {
 public:
  Attributes();
  Attributes(std::initializer_list<std::pair<std::string_view, Attribute>> values);
  Attributes(const Attributes&);
  Attributes(Attributes&&) noexcept;
  Attributes& operator=(const Attributes&);
  Attributes& operator=(Attributes&&) noexcept;
  ~Attributes();

  bool has(std::string_view name) const { return look_up(name) != nullptr; }
  void set(std::string_view name, Attribute value);
  void erase(std::string_view name);

  /// Null if the attribute is missing or of another kind.
  template <class T>
  const T* find(std::string_view name) const {
    const Attribute* found = look_up(name);
    return found == nullptr ? nullptr : found->get_if<T>();
  }
  /// Throws instead.
  template <class T>
  const T& get(std::string_view name) const {
    const T* value = find<T>(name);
    if (value == nullptr) refuse(name);
    return *value;
  }
  int64_t integer(std::string_view name, int64_t fallback) const;
  double number(std::string_view name, double fallback) const;
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback ? 1 : 0) != 0; }
  Dims integers(std::string_view name, const Dims& fallback) const;
  /// The place of a string among `choices`, of which the first is the default. Throws, listing them, for any other.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> choices) const;

  /// As in "axis=1, keepdims=0".
  std::string text() const;
  /// Equal only for equal attributes.
  std::string key() const;

 private:
  struct Entry;

  const Attribute* look_up(std::string_view name) const;
  [[noreturn]] void refuse(std::string_view name) const;

  /// Sorted by name.
  std::vector<Entry> values_;
};

/// The elements of a small constant as in "[1, 2]" or "0.5", or else its type.
std::string constant_text(const Constant& constant);
bool is_small(const Constant& constant);
/// Equal only for equal constants, and always for equal small ones.
std::string constant_key(const Constant& constant);

}  // namespace serrate::ops
