#include "kernels/copy.h"

#include <array>
#include <cstring>

#include "kernels/convert.h"
#include "kernels/targets.h"
#include "kernels/tiles.h"

namespace serrate::kernels {
namespace {

// Every processor has vectors of this size.
using Sixteens = uint8_t __attribute__((vector_size(16)));
using Fours = uint32_t __attribute__((vector_size(16)));
using Pairs = uint64_t __attribute__((vector_size(16)));

void turn(std::array<Pairs, 2>& square) {
  square = {__builtin_shufflevector(square[0], square[1], 0, 2), __builtin_shufflevector(square[0], square[1], 1, 3)};
}

void turn(std::array<Fours, 4>& square) {
  const auto low = [](Fours a, Fours b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto high = [](Fours a, Fours b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
  for (int round = 0; round < 2; ++round) {
    square = {low(square[0], square[2]), high(square[0], square[2]), low(square[1], square[3]),
              high(square[1], square[3])};
  }
}

void turn(std::array<Sixteens, 16>& square) {
  SERRATE_UNROLL for (int round = 0; round < 4; ++round) {
    const std::array<Sixteens, 16> rows = square;
    SERRATE_UNROLL for (size_t k = 0; k < 8; ++k) {
      const Sixteens a = rows[k];
      const Sixteens b = rows[k + 8];
      square[2 * k] = __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      square[2 * k + 1] = __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
  }
}

/// For a tile whose result has no gaps along the runs, and whose source has none across them. It moves squares of
/// `Side` × `Side` elements, of which the last ones overlap their neighbours.
template <class Vector, int64_t Side>
void transpose(const Tile& tile) {
  constexpr int64_t size = sizeof(Vector) / Side;
  const auto [length, runs, out_jump, in_jump] =
      std::array{tile.length, tile.runs, tile.jumps[0], tile.steps[1] * size};
  for (int64_t next_run = 0; next_run < runs; next_run += Side) {
    const int64_t run = std::min(next_run, runs - Side);
    std::byte* const out = tile.data[0] + run * out_jump;
    const std::byte* const in = tile.data[1] + run * size;
    for (int64_t next = 0; next < length; next += Side) {
      const int64_t first = std::min(next, length - Side);
      std::array<Vector, Side> square;
      for (int64_t k = 0; k < Side; ++k) std::memcpy(&square[k], in + (first + k) * in_jump, sizeof(Vector));
      turn(square);
      for (int64_t k = 0; k < Side; ++k) std::memcpy(out + k * out_jump + first * size, &square[k], sizeof(Vector));
    }
  }
}

auto run_of(Converter convert) {
  return [convert](std::byte* const* data, const int64_t* steps, int64_t count) {
    convert(data[0], steps[0], data[1], steps[1], count);
  };
}

}  // namespace

void copy(const Strided& out, const Strided& in) {
  for_each_tile(std::array{&out, &in}, [&](const Tile& tile) {
    const bool crosses = tile.runs >= 4 && tile.length >= 4 && tile.steps[0] == 1 && out.dtype == in.dtype;
    if (crosses && tile.jumps[1] == 1 && std::min(tile.runs, tile.length) >= 16) return transpose<Sixteens, 16>(tile);
    if (crosses && tile.jumps[1] == 4 && itemsize(in.dtype) == 4) return transpose<Fours, 4>(tile);
    if (crosses && tile.jumps[1] == 8 && itemsize(in.dtype) == 8) return transpose<Pairs, 2>(tile);
    tile.for_each_run(run_of(converter(out.dtype, in.dtype)));
  });
}

void copy(const Blocks& out, const Blocks& in) {
  for_each_run(std::array{&out, &in}, run_of(converter(out.dtype, in.dtype)));
}

}  // namespace serrate::kernels
