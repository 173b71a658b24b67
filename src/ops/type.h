#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/dims.h"
#include "base/memory.h"
#include "kernels/strided.h"
#include "symbolic/expr.h"

namespace serrate::ops {

using symbolic::Expr;
using Lengths = std::vector<Expr>;

/// The type of a value in a graph. At run time its lengths are plain numbers.
struct Type {
  DType dtype = DType::float32;
  Lengths shape;

  size_t rank() const { return shape.size(); }
  Expr count() const { return symbolic::product(shape); }
  /// As in "f32[batch, 384]".
  std::string text() const;
  friend bool operator==(const Type&, const Type&) = default;
};

/// A value that is known at load, in row-major order.
struct Constant {
  DType dtype = DType::float32;
  Dims shape;
  Bytes data;

  /// With uninitialised elements.
  static Constant empty(DType dtype, Dims shape);
  static Constant scalar(DType dtype, double value);
  /// An int64 vector.
  static Constant integers(std::span<const int64_t> values);

  int64_t bytes() const;
  kernels::Strided block() const { return kernels::contiguous(data.get(), dtype, shape); }
};

/// Integer tensors of up to this many elements can have symbolic contents.
constexpr int64_t most_contents = 64;

/// What a shape rule knows of an input.
struct Operand : Type {
  /// The elements: always at run time, and for constants at load.
  const std::byte* data = nullptr;
  /// The elements of a small integer tensor that is made of lengths.
  std::optional<Lengths> contents;

  /// The elements of a small integer or bool tensor, from either source.
  std::optional<Lengths> integers() const;
  /// The same, if none is symbolic.
  std::optional<Dims> known_integers() const;
  /// The value of a tensor whose one element is known.
  std::optional<double> scalar() const;
};

Lengths to_lengths(std::span<const int64_t> numbers);
/// The numbers, if none is symbolic.
std::optional<Dims> to_numbers(std::span<const Expr> lengths);
bool all_closed(std::span<const Expr> lengths);
/// As in "[batch, 384]".
std::string lengths_text(std::span<const Expr> lengths);
/// The elements of a small block, converted.
Dims read_integers(const kernels::Strided& block);

}  // namespace serrate::ops
