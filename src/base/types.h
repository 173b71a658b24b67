#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <type_traits>

#include "serrate/dtype.h"

namespace serrate {

enum class NumberKind : uint8_t { boolean, signed_integer, unsigned_integer, floating };

/// All that is known of an element type. A name is empty where that format lacks the type.
struct DTypeTraits {
  DType dtype;
  NumberKind kind;
  int64_t itemsize;
  std::string_view name;
  /// As a printed graph has it.
  std::string_view short_name;
  std::string_view npy_code;
  std::string_view safetensors_name;
  std::string_view arrow_format;
};

inline constexpr std::array<DTypeTraits, 13> dtype_table = {{
    {DType::boolean, NumberKind::boolean, 1, "bool", "bool", "b1", "BOOL", "b"},
    {DType::int8, NumberKind::signed_integer, 1, "int8", "i8", "i1", "I8", "c"},
    {DType::int16, NumberKind::signed_integer, 2, "int16", "i16", "i2", "I16", "s"},
    {DType::int32, NumberKind::signed_integer, 4, "int32", "i32", "i4", "I32", "i"},
    {DType::int64, NumberKind::signed_integer, 8, "int64", "i64", "i8", "I64", "l"},
    {DType::uint8, NumberKind::unsigned_integer, 1, "uint8", "u8", "u1", "U8", "C"},
    {DType::uint16, NumberKind::unsigned_integer, 2, "uint16", "u16", "u2", "U16", "S"},
    {DType::uint32, NumberKind::unsigned_integer, 4, "uint32", "u32", "u4", "U32", "I"},
    {DType::uint64, NumberKind::unsigned_integer, 8, "uint64", "u64", "u8", "U64", "L"},
    {DType::float16, NumberKind::floating, 2, "float16", "f16", "f2", "F16", "e"},
    {DType::bfloat16, NumberKind::floating, 2, "bfloat16", "bf16", "", "BF16", ""},
    {DType::float32, NumberKind::floating, 4, "float32", "f32", "f4", "F32", "f"},
    {DType::float64, NumberKind::floating, 8, "float64", "f64", "f8", "F64", "g"},
}};

constexpr const DTypeTraits& traits(DType dtype) { return dtype_table[static_cast<size_t>(dtype)]; }

/// The type that has this name in one column of the table, by default NumPy's.
std::optional<DType> dtype_named(std::string_view name, std::string_view DTypeTraits::*column = &DTypeTraits::name);

constexpr bool is_float(DType dtype) { return traits(dtype).kind == NumberKind::floating; }
constexpr bool is_signed_integer(DType dtype) { return traits(dtype).kind == NumberKind::signed_integer; }
constexpr bool is_unsigned_integer(DType dtype) { return traits(dtype).kind == NumberKind::unsigned_integer; }
constexpr bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }
constexpr bool is_half(DType dtype) { return is_float(dtype) && traits(dtype).itemsize == 2; }

template <class T>
constexpr bool is_half_v = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

/// The type in which arithmetic on `T` happens.
template <class T>
using Computed = std::conditional_t<is_half_v<T>, float, T>;

/// Calls `body.template operator()<T>()` with the C++ type of `dtype`.
template <class Body>
decltype(auto) dispatch(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::boolean: return body.template operator()<bool>();
    case DType::int8: return body.template operator()<int8_t>();
    case DType::int16: return body.template operator()<int16_t>();
    case DType::int32: return body.template operator()<int32_t>();
    case DType::int64: return body.template operator()<int64_t>();
    case DType::uint8: return body.template operator()<uint8_t>();
    case DType::uint16: return body.template operator()<uint16_t>();
    case DType::uint32: return body.template operator()<uint32_t>();
    case DType::uint64: return body.template operator()<uint64_t>();
    case DType::float16: return body.template operator()<Float16>();
    case DType::bfloat16: return body.template operator()<BFloat16>();
    case DType::float32: return body.template operator()<float>();
    case DType::float64: break;
  }
  return body.template operator()<double>();
}

/// The same for a `dtype` that `is_float`.
template <class Body>
decltype(auto) dispatch_float(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::float16: return body.template operator()<Float16>();
    case DType::bfloat16: return body.template operator()<BFloat16>();
    case DType::float32: return body.template operator()<float>();
    default: return body.template operator()<double>();
  }
}

/// The same for code that only moves elements: `T` is the unsigned integer of their size.
template <class Body>
decltype(auto) dispatch_size(DType dtype, Body&& body) {
  switch (itemsize(dtype)) {
    case 1: return body.template operator()<uint8_t>();
    case 2: return body.template operator()<uint16_t>();
    case 4: return body.template operator()<uint32_t>();
    default: return body.template operator()<uint64_t>();
  }
}

}  // namespace serrate
