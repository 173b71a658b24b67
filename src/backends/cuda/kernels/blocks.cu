// Reads weights of BITS bits that are quantised block by block. Results are OUT. IN is the type of a product's data, or
// of a lookup's indices.
// Checked with: BITS=4; OUT=Float16; IN=Float16
// Checked with: BITS=2; OUT=float; IN=int64_t
// Checked with: BITS=8; OUT=float; IN=float

#include "blocks.h"
#include "common.cuh"

namespace serrate::gpu {

using BlockRun = Pack<float, block_run>;

__device__ __forceinline__ unsigned code_at(const uint8_t* codes, int64_t index) {
  return (codes[(index * BITS) >> 3] >> ((index * BITS) & 7)) & ((1U << BITS) - 1);
}

__device__ __forceinline__ float level_of(const BlockWeights& weights, unsigned code) {
  return weights.levels != nullptr ? weights.levels[code]
                                   : static_cast<float>((static_cast<int>(code) ^ weights.sign) - weights.sign);
}

/// Its zero point and its scale.
__device__ __forceinline__ Pack<float, 2> block_of(const BlockWeights& weights, int64_t line, int64_t block) {
  float zero = weights.zero;
  if (weights.float_zeros != nullptr) zero = weights.float_zeros[line * weights.blocks + block];
  if (weights.packed_zeros != nullptr)
    zero = level_of(weights, code_at(weights.packed_zeros + line * ((weights.blocks * BITS + 7) / 8), block));
  return {{zero, weights.scales != nullptr ? weights.scales[line * weights.blocks + block] : 1.0F}};
}

/// One weight's place, which moves along its line without dividing.
struct Cursor {
  const BlockWeights& weights;
  int64_t line;
  int64_t place;
  int64_t block;
  int64_t within_block;

  /// A continuous matrix is read as one long line.
  __device__ __forceinline__ Cursor(const BlockWeights& matrix, int64_t given_line, int64_t given_place)
      : weights(matrix),
        line(matrix.line_bytes == 0 ? 0 : given_line),
        place(matrix.line_bytes == 0 ? given_line * matrix.length + given_place : given_place),
        block(place),
        within_block(take_index(block, matrix.block)) {}

  /// A group that is no block raises the flag.
  __device__ __forceinline__ float next() {
    const int64_t group = weights.groups != nullptr ? weights.groups[place] : block;
    if (weights.groups != nullptr && (group < 0 || group >= weights.blocks)) {
      *weights.fault = 1;
      return 0;
    }
    const Pack<float, 2> numbers = block_of(weights, line, group);
    const unsigned code = code_at(weights.codes + line * weights.line_bytes, place++ ^ weights.swap);
    if (++within_block == weights.block) {
      within_block = 0;
      ++block;
    }
    return (level_of(weights, code) - numbers.at[0]) * numbers.at[1];
  }
};

/// From a multiple of `block_run` on, with zeros past the line's end. Usually that is one load of codes, in one block.
__device__ __forceinline__ BlockRun run_at(const BlockWeights& weights, int64_t line, int64_t place) {
  using Codes = Choice<BITS == 2, uint16_t, Choice<BITS == 4, uint32_t, uint64_t>::Type>::Type;
  const uint8_t* first = weights.codes + line * weights.line_bytes + place / block_run * BITS;
  Cursor cursor(weights, line, place);
  BlockRun run;
  if (weights.line_bytes != 0 && weights.groups == nullptr && cursor.within_block + block_run <= weights.block &&
      place + block_run <= weights.length && can_pack<BITS>(first)) {
    const Codes codes = *reinterpret_cast<const Codes*>(first);
    const Pack<float, 2> numbers = block_of(weights, line, cursor.block);
#pragma unroll
    for (int lane = 0; lane < block_run; ++lane) {
      const auto code = static_cast<unsigned>(codes >> ((lane ^ weights.swap) * BITS)) & ((1U << BITS) - 1);
      run.at[lane] = (level_of(weights, code) - numbers.at[0]) * numbers.at[1];
    }
    return run;
  }
#pragma unroll
  for (int lane = 0; lane < block_run; ++lane) run.at[lane] = place + lane < weights.length ? cursor.next() : 0.0F;
  return run;
}

__device__ __forceinline__ void store_run(const BlockArguments& args, int64_t row, int64_t place, const BlockRun& run) {
  Pack<OUT, block_run> results;
#pragma unroll
  for (int lane = 0; lane < block_run; ++lane) results.at[lane] = convert<OUT>(run.at[lane]);
  store_first(static_cast<OUT*>(args.out) + row * args.weights.length + place, results, args.weights.length - place);
}

/// -1 for an index that is out of range.
__device__ __forceinline__ int64_t position_at(const BlockArguments& args, int64_t item, int64_t length) {
  const auto index = convert<int64_t>(static_cast<const IN*>(args.in)[item]);
  if (index >= -length && index < length) return index < 0 ? index + length : index;
  if (!args.fills_zeros) *args.weights.fault = 1;
  return -1;
}

/// Writes the lines that the indices name or, without any, those from `first_line` on.
extern "C" __global__ void __launch_bounds__(256, 2) decode_lines(const BlockArguments args) {
  const int64_t runs = (args.weights.length + block_run - 1) / block_run;
  for (int64_t item = first_item(); item < args.count * runs; item += item_stride()) {
    int64_t row = item;
    const int64_t place = take_index(row, runs) * block_run;
    const int64_t line = args.in != nullptr ? position_at(args, row, args.weights.lines) : args.first_line + row;
    store_run(args, row, place, line >= 0 ? run_at(args.weights, line, place) : BlockRun{});
  }
}

/// Writes the places that the indices name, of each line.
extern "C" __global__ void __launch_bounds__(256, 2) decode_places(const BlockArguments args) {
  for (int64_t item = first_item(); item < args.weights.lines * args.count; item += item_stride()) {
    int64_t line = item;
    const int64_t place = position_at(args, take_index(line, args.count), args.weights.length);
    static_cast<OUT*>(args.out)[item] = convert<OUT>(place >= 0 ? Cursor(args.weights, line, place).next() : 0.0F);
  }
}

/// A warp multiplies one line with each row of the data, so the weights are read once and never written.
extern "C" __global__ void __launch_bounds__(256, 2) multiply_few(const BlockArguments args) {
  const int64_t depth = args.weights.length;
  for (int64_t line = first_item() / 32; line < args.weights.lines; line += item_stride() / 32) {
    float sums[most_block_rows] = {};
    for (int64_t place = threadIdx.x % 32 * block_run; place < depth; place += 32 * block_run) {
      const BlockRun weights = run_at(args.weights, line, place);
#pragma unroll
      for (int row = 0; row < most_block_rows; ++row) {
        if (row >= args.count) continue;
        const auto x = load_first<block_run>(static_cast<const IN*>(args.in) + row * depth + place, depth - place);
#pragma unroll
        for (int lane = 0; lane < block_run; ++lane) sums[row] += convert<float>(x.at[lane]) * weights.at[lane];
      }
    }
#pragma unroll
    for (int row = 0; row < most_block_rows; ++row) {
      if (row >= args.count) continue;
      const float sum = warp_reduce(sums[row], Sum());
      if (threadIdx.x % 32 == 0) static_cast<OUT*>(args.out)[row * args.weights.lines + line] = convert<OUT>(sum);
    }
  }
}

}  // namespace serrate::gpu
