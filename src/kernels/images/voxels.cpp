#include "kernels/images/voxels.h"

#include <bit>
#include <cstdlib>

#include "base/memory.h"
#include "base/parallel.h"
#include "base/types.h"
#include "kernels/convert.h"
#include "kernels/copy.h"

namespace serrate::kernels {
namespace {

constexpr int64_t grain = 1 << 14;

/// A neighbour without weight has no say, even if it is NaN, and an infinite one gives no NaN.
float blend(float a, float b, float weight) {
  const float mixed = a * (1 - weight) + b * weight;
  return weight == 0 || a == b ? a : mixed;
}

/// Leaves the result in `a`.
void blend_rows(float* __restrict a, const float* __restrict b, float weight, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const float mixed = a[i] * (1 - weight) + b[i] * weight;
    // Choosing among bits lets the compiler use vectors, which it does not between floats that may trap.
    const uint32_t same = a[i] == b[i] ? ~0U : 0U;
    a[i] = std::bit_cast<float>((std::bit_cast<uint32_t>(a[i]) & same) | (std::bit_cast<uint32_t>(mixed) & ~same));
  }
}

/// Narrows the source to what the taps read, and counts them from there.
Strided part_in_use(Strided in, VoxelTaps& taps) {
  for (size_t axis = 1; axis <= taps.size(); ++axis) {
    int64_t first = in.shape[axis] - 1;
    int64_t last = 0;
    for (const VoxelTap& tap : taps[axis - 1]) {
      if (tap.index == VoxelTap::outside) continue;
      first = std::min(first, tap.index);
      last = std::max(last, tap.index + (tap.weight == 0 ? 0 : 1));
    }
    for (VoxelTap& tap : taps[axis - 1]) tap.index -= tap.index == VoxelTap::outside ? 0 : first;
    in.data += first * in.strides[axis] * itemsize(in.dtype);
    in.shape[axis] = std::max(last, first) - first + 1;
  }
  return in;
}

/// Calls `body(row of the result, first source row, tap along I, tap along J)` for a range of rows. Without a source
/// row it lies outside.
template <class Body>
void for_each_row(const Strided& in, const VoxelTaps& taps, int64_t begin, int64_t end, const Body& body) {
  const int64_t depth = std::ssize(taps[0]);
  const int64_t height = std::ssize(taps[1]);
  const int64_t size = itemsize(in.dtype);
  for (int64_t row = begin; row < end; ++row) {
    const VoxelTap& i = taps[0][row / height % depth];
    const VoxelTap& j = taps[1][row % height];
    const bool is_inside = i.index != VoxelTap::outside && j.index != VoxelTap::outside;
    const int64_t offset = row / height / depth * in.strides[0] + i.index * in.strides[1] + j.index * in.strides[2];
    body(row, is_inside ? in.data + offset * size : nullptr, i, j);
  }
}

template <class Bits>
void pick_rows(Bits* out, const Strided& in, const VoxelTaps& taps, int64_t begin, int64_t end) {
  const int64_t width = std::ssize(taps[2]);
  const int64_t step = in.strides[3];
  for_each_row(in, taps, begin, end, [&](int64_t row, const std::byte* source, VoxelTap, VoxelTap) {
    std::transform(taps[2].begin(), taps[2].end(), out + row * width, [=](const VoxelTap& k) {
      const bool is_inside = source != nullptr && k.index != VoxelTap::outside;
      return is_inside ? reinterpret_cast<const Bits*>(source)[k.index * step] : Bits{0};
    });
  });
}

/// Whole rows are blended along I and J, which takes vectors; only the last axis goes voxel by voxel.
void interpolate_rows(float* out, const Strided& in, const VoxelTaps& taps, float fill, int64_t begin, int64_t end) {
  const Converter convert = converter(DType::float32, in.dtype);
  const int64_t width = std::ssize(taps[2]);
  const int64_t length = in.shape[3];
  const int64_t size = itemsize(in.dtype);
  std::vector<float> memory(3 * length + 1);
  float* near = memory.data();
  float* far = near + length;
  float* next = far + length;
  const auto read_plane = [&](float* line, const std::byte* source, float weight) {
    convert(reinterpret_cast<std::byte*>(line), 1, source, in.strides[3], length);
    if (weight == 0) return;
    convert(reinterpret_cast<std::byte*>(next), 1, source + in.strides[2] * size, in.strides[3], length);
    blend_rows(line, next, weight, length);
  };
  for_each_row(in, taps, begin, end, [&](int64_t row, const std::byte* source, VoxelTap i, VoxelTap j) {
    if (source == nullptr) return std::fill(out + row * width, out + (row + 1) * width, fill);
    read_plane(near, source, j.weight);
    if (i.weight != 0) {
      read_plane(far, source + in.strides[1] * size, j.weight);
      blend_rows(near, far, i.weight, length);
    }
    std::transform(taps[2].begin(), taps[2].end(), out + row * width, [=](const VoxelTap& k) {
      return k.index == VoxelTap::outside ? fill : blend(near[k.index], near[k.index + 1], k.weight);
    });
  });
}

/// Gives each voxel `read(its first source voxel, its taps)`, or `fill` outside.
template <class T, class Read>
void warp(T* out, const std::array<int64_t, 3>& size, const Strided& in, const std::array<double, 16>& matrix,
          const VoxelSampling& sampling, T fill, const Read& read) {
  const int64_t volume = size[0] * size[1] * size[2];
  parallel_for(size[0] * size[1], grain / size[2], [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t plane = row / size[1];
      const std::array place{static_cast<double>(plane), static_cast<double>(row % size[1])};
      for (int64_t k = 0; k < size[2]; ++k) {
        std::array<VoxelTap, 3> taps;
        int64_t offset = 0;
        bool is_inside = true;
        for (size_t axis = 0; axis < taps.size(); ++axis) {
          const double* line = &matrix[4 * axis];
          const double position = line[0] * place[0] + line[1] * place[1] + line[3] + line[2] * static_cast<double>(k);
          taps[axis] = sampling.tap(position, in.shape[axis + 1]);
          offset += taps[axis].index * in.strides[axis + 1];
          is_inside = is_inside && taps[axis].index != VoxelTap::outside;
        }
        for (int64_t channel = 0; channel < in.shape[0]; ++channel) {
          out[channel * volume + row * size[2] + k] =
              is_inside ? read(in.as<T>() + offset + channel * in.strides[0], taps) : fill;
        }
      }
    }
  });
}

float interpolate(const float* corner, const Dims& strides, const std::array<VoxelTap, 3>& taps) {
  const auto step = [&](size_t axis) { return taps[axis].weight == 0 ? 0 : strides[axis + 1]; };
  const auto along_k = [&](const float* at) { return blend(at[0], at[step(2)], taps[2].weight); };
  const auto along_j = [&](const float* at) { return blend(along_k(at), along_k(at + step(1)), taps[1].weight); };
  return blend(along_j(corner), along_j(corner + step(0)), taps[0].weight);
}

/// Points `block` at a row-major copy of itself, and returns that copy's memory.
Bytes repack(Strided& block, DType dtype) {
  Bytes memory = allocate(element_count(block.shape) * itemsize(dtype));
  const Strided packed = contiguous(memory.get(), dtype, block.shape);
  copy(packed, block);
  block = packed;
  return memory;
}

}  // namespace

void sample_voxels(std::byte* out, const Strided& in, const VoxelTaps& taps, const VoxelSampling& sampling) {
  const int64_t rows = in.shape[0] * std::ssize(taps[0]) * std::ssize(taps[1]);
  if (rows == 0 || taps[2].empty()) return;
  VoxelTaps own = taps;
  Strided source = part_in_use(in, own);
  // Transposing in tiles once costs less than reading every row across the grain.
  const Bytes memory = std::abs(source.strides[3]) > 1 ? repack(source, source.dtype) : nullptr;
  parallel_for(rows, grain / std::ssize(taps[2]), [&](int64_t begin, int64_t end) {
    if (!sampling.nearest)
      return interpolate_rows(reinterpret_cast<float*>(out), source, own, sampling.fill, begin, end);
    dispatch_size(in.dtype, [&]<class Bits>() { pick_rows(reinterpret_cast<Bits*>(out), source, own, begin, end); });
  });
}

void warp_voxels(std::byte* out, const std::array<int64_t, 3>& size, const Strided& in,
                 const std::array<double, 16>& matrix, const VoxelSampling& sampling) {
  if (in.shape[0] == 0 || element_count(size) == 0) return;
  if (sampling.nearest) {
    return dispatch_size(in.dtype, [&]<class Bits>() {
      warp(reinterpret_cast<Bits*>(out), size, in, matrix, sampling, Bits{0},
           [](const Bits* at, auto&) { return *at; });
    });
  }
  Strided source = in;
  const Bytes memory = in.dtype == DType::float32 ? nullptr : repack(source, DType::float32);
  warp(reinterpret_cast<float*>(out), size, source, matrix, sampling, sampling.fill,
       [&](const float* corner, const auto& taps) { return interpolate(corner, source.strides, taps); });
}

}  // namespace serrate::kernels
