#include "kernels/images/patches.h"

#include <algorithm>
#include <cstring>

#include "base/parallel.h"

namespace serrate::kernels {
namespace {

constexpr int64_t grain = 1 << 15;

using Triple = Patches::Triple;

int64_t volume(const Triple& lengths) { return lengths[0] * lengths[1] * lengths[2]; }

/// The remainder that is never negative.
int64_t wrap(int64_t value, int64_t length) { return value % length + (value % length < 0 ? length : 0); }

/// One patch's depth of one channel. It stays in the cache while every shift goes through it.
struct Slab {
  Triple lengths;
  int64_t first_plane;
  /// Where its channel starts among the volumes, and in the first patch of the first shift.
  int64_t volume_start;
  int64_t patch_start;
  int64_t shift_stride;
};

void for_each_slab(const Patches& patches, FunctionRef<void(const Slab&)> visit) {
  std::vector<int64_t> starts{0};
  std::vector<int64_t> first_slabs{0};
  for (const Triple& lengths : patches.volumes) {
    const int64_t size = patches.channels * volume(lengths);
    starts.push_back(starts.back() + size);
    first_slabs.push_back(first_slabs.back() + (size == 0 ? 0 : patches.channels * (lengths[0] / patches.patch[0])));
  }
  const int64_t total = starts.back();
  if (total == 0) return;
  parallel_for(first_slabs.back(), grain / (total / first_slabs.back()), [&](int64_t begin, int64_t end) {
    size_t sample = 0;
    for (int64_t slab = begin; slab < end; ++slab) {
      while (first_slabs[sample + 1] <= slab) ++sample;
      const Triple& lengths = patches.volumes[sample];
      const int64_t slabs = lengths[0] / patches.patch[0];
      const int64_t channel = (slab - first_slabs[sample]) / slabs;
      const int64_t in_head = channel % patches.head_channels;
      visit({.lengths = lengths,
             .first_plane = (slab - first_slabs[sample]) % slabs * patches.patch[0],
             .volume_start = starts[sample] + channel * volume(lengths),
             .patch_start = starts[sample] + (channel - in_head) * volume(lengths) + in_head * volume(patches.patch),
             .shift_stride = total});
    }
  });
}

/// Calls `move(in the volumes, in the patches, count)` for the runs of a slab under one shift, in the patches' order.
template <class Move>
void for_each_run(const Patches& patches, const Slab& slab, size_t shift, const Move& move) {
  const auto [depth, height, width] = slab.lengths;
  const auto [patch_depth, patch_height, patch_width] = patches.patch;
  const int64_t patch_stride = patches.head_channels * volume(patches.patch);
  const int64_t line_stride = width / patch_width * patch_stride;
  const int64_t plane_shift = wrap(patches.shifts[shift][0], depth);
  const int64_t first_row = wrap(-wrap(patches.shifts[shift][1], height), height);
  const int64_t first_column = wrap(-wrap(patches.shifts[shift][2], width), width);
  const int64_t start = slab.patch_start + static_cast<int64_t>(shift) * slab.shift_stride;

  for (int64_t line = 0; line < height / patch_height; ++line) {
    for (int64_t plane = slab.first_plane; plane < slab.first_plane + patch_depth; ++plane) {
      const int64_t shifted = (plane + plane_shift) % depth;
      int64_t cut = start + (shifted / patch_depth * (height / patch_height) + line) * line_stride +
                    shifted % patch_depth * patch_height * patch_width;
      int64_t row = (first_row + line * patch_height) % height;
      for (int64_t done = 0; done < patch_height; ++done, cut += patch_width) {
        const int64_t voxels = slab.volume_start + (plane * height + row) * width;
        int64_t column = first_column;
        for (int64_t patch = cut; patch < cut + line_stride; patch += patch_stride) {
          const int64_t left = width - column;
          move(voxels + column, patch, std::min(left, patch_width));
          if (left < patch_width) move(voxels, patch + left, patch_width - left);
          column += left > patch_width ? patch_width : patch_width - width;
        }
        if (++row == height) row = 0;
      }
    }
  }
}

/// Runs are a few words long, which a call of memcpy would spend choosing its method.
void copy_short(std::byte* out, const std::byte* in, int64_t size) {
  constexpr int64_t piece = 16;
  if (size < piece || size > 4 * piece) {
    std::memcpy(out, in, size);
    return;
  }
  std::memcpy(out, in, piece);
  std::memcpy(out + size - piece, in + size - piece, piece);
  if (size > 2 * piece) {
    std::memcpy(out + piece, in + piece, piece);
    std::memcpy(out + size - 2 * piece, in + size - 2 * piece, piece);
  }
}

template <class T>
void add_short(T* __restrict out, const T* __restrict in, int64_t count) {
  constexpr int64_t piece = 4;
  int64_t done = 0;
  for (; done + piece <= count; done += piece) {
    std::array<T, piece> sums;
    for (int64_t i = 0; i < piece; ++i) sums[i] = out[done + i] + in[done + i];
    std::memcpy(out + done, sums.data(), sizeof(sums));
  }
  for (int64_t i = 0; i < count % piece; ++i) out[done + i] += in[done + i];
}

template <class T>
void join(std::byte* out, const std::byte* cut, const Patches& patches) {
  constexpr auto size = static_cast<int64_t>(sizeof(T));
  T* sums = reinterpret_cast<T*>(out);
  const T* parts = reinterpret_cast<const T*>(cut);
  for_each_slab(patches, [&](const Slab& slab) {
    for_each_run(patches, slab, 0, [=](int64_t voxel, int64_t patch, int64_t count) {
      copy_short(out + voxel * size, cut + patch * size, count * size);
    });
    for (size_t shift = 1; shift < patches.shifts.size(); ++shift) {
      for_each_run(patches, slab, shift,
                   [=](int64_t voxel, int64_t patch, int64_t count) { add_short(sums + voxel, parts + patch, count); });
    }
    const int64_t plane = slab.lengths[1] * slab.lengths[2];
    T* first = sums + slab.volume_start + slab.first_plane * plane;
    const auto count = static_cast<T>(patches.shifts.size());
    std::for_each(first, first + patches.patch[0] * plane, [count](T& sum) { sum /= count; });
  });
}

}  // namespace

void cut_patches(std::byte* out, const std::byte* volumes, DType dtype, const Patches& patches) {
  const int64_t size = itemsize(dtype);
  for_each_slab(patches, [&](const Slab& slab) {
    for (size_t shift = 0; shift < patches.shifts.size(); ++shift) {
      for_each_run(patches, slab, shift, [=](int64_t voxel, int64_t patch, int64_t count) {
        copy_short(out + patch * size, volumes + voxel * size, count * size);
      });
    }
  });
}

void join_patches(std::byte* out, const std::byte* cut, DType dtype, const Patches& patches) {
  (dtype == DType::float32 ? join<float> : join<double>)(out, cut, patches);
}

}  // namespace serrate::kernels
