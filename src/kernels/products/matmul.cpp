#include "kernels/products/matmul.h"

#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/types.h"
#include "kernels/copy.h"
#include "kernels/products/double_product.h"

namespace serrate::kernels {
namespace {

/// Below this many multiplications a second thread costs more than it saves.
constexpr int64_t thread_work = 1 << 18;

struct Sizes {
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

template <class T>
void multiply(T* out, const T* a, const T* b, Sizes sizes) {
  const auto [rows, depth, columns] = sizes;
  if constexpr (std::is_same_v<T, float>) {
    if (depth > 0) {
      const LibraryThreads threads;
      if (dnnl_sgemm('N', 'N', rows, columns, depth, 1, a, depth, b, columns, 0, out, columns) != dnnl_success) {
        fail(ErrorKind::value, "oneDNN cannot multiply {}x{} by {}x{}", rows, depth, depth, columns);
      }
      return;
    }
  }
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  parallel_for(rows, thread_work / (depth * columns + 1), [=](int64_t begin, int64_t end) {
    const int64_t width = sizes.columns;
    if constexpr (std::is_same_v<T, double>) {
      // A tile would be mostly empty for fewer columns.
      if (width >= 4)
        return multiply_doubles(out + begin * width, a + begin * sizes.depth, b, end - begin, sizes.depth, width);
    }
    for (int64_t row = begin; row < end; ++row) {
      T* sums = out + row * width;
      std::fill_n(sums, width, T{0});
      for (int64_t k = 0; k < sizes.depth; ++k) {
        const Wide factor = a[row * sizes.depth + k];
        for (int64_t column = 0; column < width; ++column) {
          sums[column] = static_cast<T>(sums[column] + factor * b[k * width + column]);
        }
      }
    }
  });
}

template <class T>
void multiply_all(T* out, const T* a, const T* b, const Products& products) {
  struct Job {
    size_t first;
    Sizes sizes;
  };
  // Matrices that follow one another and meet the same right one are a single taller product.
  std::vector<Job> jobs;
  double work = 0;
  for (size_t k = 0; k < products.rows.size(); ++k) {
    const Sizes sizes{products.rows[k], products.depths[k], products.columns[k]};
    if (sizes.rows == 0 || sizes.columns == 0) continue;
    work += static_cast<double>(sizes.rows * sizes.columns) * static_cast<double>(sizes.depth);
    if (!jobs.empty()) {
      auto& [first, joined] = jobs.back();
      if (sizes.depth == joined.depth && sizes.columns == joined.columns &&
          products.b_offsets[k] == products.b_offsets[first] &&
          products.a_offsets[k] == products.a_offsets[first] + joined.rows * joined.depth) {
        joined.rows += sizes.rows;
        continue;
      }
    }
    jobs.push_back({k, sizes});
  }
  const ThreadScope threads(work < 2 * thread_work ? std::optional(1) : std::nullopt);
  parallel_each(std::ssize(jobs), [&](int64_t index, int /*worker*/) {
    const size_t k = jobs[index].first;
    multiply<T>(out + products.out_offsets[k], a + products.a_offsets[k], b + products.b_offsets[k], jobs[index].sizes);
  });
}

void multiply_halves(const Strided& out, const Strided& a, const Strided& b) {
  std::vector<Bytes> buffers;
  const auto in_floats = [&](const Strided& like) {
    buffers.push_back(allocate(element_count(like.shape) * int64_t{sizeof(float)}));
    return contiguous(buffers.back().get(), DType::float32, like.shape);
  };
  const Strided wide_a = in_floats(a);
  const Strided wide_b = in_floats(b);
  const Strided wide_out = in_floats(out);
  copy(wide_a, a);
  copy(wide_b, b);
  matmul(wide_out, wide_a, wide_b);
  copy(out, wide_out);
}

}  // namespace

int64_t matrix_offset(const Strided& operand, const Dims& result_shape, int64_t index) {
  int64_t offset = 0;
  for (size_t from_end = 3; from_end <= operand.shape.size(); ++from_end) {
    const size_t axis = operand.shape.size() - from_end;
    const int64_t length = result_shape[result_shape.size() - from_end];
    if (operand.shape[axis] != 1) offset += index % length * operand.strides[axis];
    index /= length;
  }
  return offset;
}

void matmul(const Strided& out, const Strided& a, const Strided& b) {
  if (element_count(out.shape) == 0) return;
  if (is_half(out.dtype)) return multiply_halves(out, a, b);
  const Sizes sizes{out.shape[out.shape.size() - 2], a.shape.back(), out.shape.back()};
  const auto count = static_cast<size_t>(element_count(out.shape) / (sizes.rows * sizes.columns));
  Products products{.rows = std::vector(count, sizes.rows),
                    .depths = std::vector(count, sizes.depth),
                    .columns = std::vector(count, sizes.columns)};
  for (int64_t index = 0; index < std::ssize(products.rows); ++index) {
    products.out_offsets.push_back(index * sizes.rows * sizes.columns);
    products.a_offsets.push_back(matrix_offset(a, out.shape, index));
    products.b_offsets.push_back(matrix_offset(b, out.shape, index));
  }
  matmul(out.dtype, out.data, a.data, b.data, products);
}

void matmul(DType dtype, std::byte* out, const std::byte* a, const std::byte* b, const Products& products) {
  const auto multiply_as = [&]<class T>() {
    multiply_all(reinterpret_cast<T*>(out), reinterpret_cast<const T*>(a), reinterpret_cast<const T*>(b), products);
  };
  if (dtype == DType::float32) return multiply_as.operator()<float>();
  if (dtype == DType::float64) return multiply_as.operator()<double>();
  // Wrapping products have the same bits whether they are signed or not.
  dispatch_size(dtype, multiply_as);
}

}  // namespace serrate::kernels
