// oneDNN multiplies a few fixed numbers of rows by a strip of the weights, on one thread and into a buffer that stays
// in the cache. Sharing the work between threads and the epilogue are ours: its relu would lose NaN.

#include "kernels/products/bfloat16_linear.h"

#include <array>
#include <mutex>
#include <vector>

#include "base/fail.h"
#include "base/parallel.h"
#include "kernels/copy.h"
#include "kernels/onednn.h"
#include "kernels/products/bfloat16_runs.h"
#include "kernels/products/panel.h"
#include "kernels/spare_memory.h"

namespace serrate::kernels {
namespace {

using dnnl::memory;

/// A primitive is fast only for the rows that it was made for, and making it takes as long as hundreds of calls. Any
/// multiple of the last is a sum of these. Tiles have 6 rows with AVX-512, and 16 with AMX.
constexpr std::array<int64_t, 6> buckets = {192, 96, 48, 24, 12, 6};
/// A block of rounded rows stays in the second-level cache while the strips pass.
constexpr int64_t block_elements = 192 << 10;
constexpr int64_t block_step = 48;
/// Below this many multiplications a second thread costs more than it saves.
constexpr int64_t thread_work = 1 << 19;

/// Wide, since each call costs a microsecond or two, but leaving a strip for a second thread and little to pad.
int64_t strip_width(int64_t columns) {
  constexpr int64_t panel = 64;
  for (int64_t width = 4 * panel; width > panel; width -= panel) {
    if (width < columns && round_up(columns, width) - columns <= columns / 16) return width;
  }
  return std::min(columns, panel);
}

memory::desc matrix(int64_t rows, int64_t columns, memory::data_type type,
                    memory::format_tag order = memory::format_tag::ab) {
  return {{rows, columns}, type, order};
}

/// oneDNN plans for the threads that it sees when a primitive is made.
struct OneThread {
  ThreadScope ours{1};
  LibraryThreads theirs;
};

class BFloat16Method final : public LinearMethod {
 public:
  explicit BFloat16Method(const Strided& weights)
      : depth_(weights.shape[0]),
        // The instructions take pairs. Half of one must not come from the next row, which may hold NaN.
        even_depth_(round_up(depth_, 2)),
        columns_(weights.shape[1]),
        width_(strip_width(columns_)) {
    const OneThread thread;
    layout_ = describe(buckets[0], matrix(even_depth_, width_, memory::data_type::bf16, memory::format_tag::any))
                  .weights_desc();
    prepare(weights);
  }

  void multiply(const LayerData& data, int64_t rows, const Epilogue& epilogue) const override try {
    const Tiling tiling{.rows = rows,
                        .tile_rows = block_step,
                        .block_rows = std::clamp(block_elements / even_depth_, buckets[1], 2 * buckets[0]),
                        .panels = std::ssize(strips_),
                        .threads = rows * depth_ * columns_ / thread_work};
    for_each_block(tiling, [&](Interval block, Interval strips) { multiply_block(data, block, strips, epilogue); });
  } catch (const dnnl::error& error) {
    fail(ErrorKind::value, "oneDNN cannot multiply in bfloat16: {}", error.what());
  }

 private:
  /// Made when it is first needed. Layers of one shape share its code through oneDNN's cache.
  struct Bucket {
    std::once_flag once;
    dnnl::matmul primitive;
    memory::desc x, sums, scratchpad;
  };

  /// Some rows of a block, ready to meet any strip.
  struct Product {
    Interval rows;
    const Bucket* bucket;
    std::unordered_map<int, memory> arguments;
  };

  dnnl::matmul::primitive_desc describe(int64_t rows, const memory::desc& weights) const {
    const memory::desc x = matrix(rows, even_depth_, memory::data_type::bf16);
    const memory::desc sums = matrix(rows, width_, memory::data_type::f32);
#if DNNL_VERSION_MAJOR >= 3
    return {library_engine(), x, weights, sums, with_own_scratchpad()};
#else
    return {dnnl::matmul::desc(x, weights, sums), with_own_scratchpad(), library_engine()};
#endif
  }

  Interval columns_of(int64_t strip) const { return {strip * width_, std::min(columns_, (strip + 1) * width_)}; }

  void prepare(const Strided& weights) {
    const int64_t count = divide_up(columns_, width_);
    const int64_t size = round_up(static_cast<int64_t>(layout_.get_size()), 64);
    data_ = allocate(checked_multiply(count, size));
    std::vector<float> floats(depth_ * width_);
    std::vector<BFloat16> rounded(even_depth_ * width_);
    memory plain = borrowed(matrix(even_depth_, width_, memory::data_type::bf16), rounded.data());
    dnnl::stream stream(library_engine());
    for (int64_t strip = 0; strip < count; ++strip) {
      const Interval columns = columns_of(strip);
      const Dims shape = {depth_, columns.size()};
      copy(contiguous(floats.data(), DType::float32, shape),
           {weights.data + columns.begin * weights.strides[1] * int64_t{sizeof(float)}, DType::float32, shape,
            weights.strides});
      round_rows(rounded.data(), width_, floats.data(), depth_, columns.size());
      memory& prepared = strips_.emplace_back(borrowed(layout_, data_.get() + strip * size));
      dnnl::reorder(plain, prepared).execute(stream, plain, prepared);
      stream.wait();
    }
  }

  const Bucket& ready(size_t index) const {
    Bucket& bucket = buckets_[index];
    std::call_once(bucket.once, [&] {
      const dnnl::matmul::primitive_desc description = describe(buckets[index], layout_);
      bucket.primitive = dnnl::matmul(description);
      bucket.x = description.src_desc();
      bucket.sums = description.dst_desc();
      bucket.scratchpad = description.scratchpad_desc();
    });
    return bucket;
  }

  /// Covers the rows with buckets, of which the last may reach past them.
  std::vector<Product> cover(Interval rows) const {
    std::vector<Product> products;
    size_t index = 0;
    for (int64_t row = rows.begin; row < rows.end; row += buckets[index]) {
      while (buckets[index] > round_up(rows.end - row, buckets.back())) ++index;
      products.push_back({{row, std::min(row + buckets[index], rows.end)}, &ready(index), {}});
    }
    return products;
  }

  void multiply_block(const LayerData& data, Interval rows, Interval strips, const Epilogue& epilogue) const {
    const OneThread thread;
    std::vector<Product> products = cover(rows);
    size_t scratchpad_bytes = 0;
    for (const Product& product : products) {
      scratchpad_bytes = std::max(scratchpad_bytes, product.bucket->scratchpad.get_size());
    }
    const int64_t padded = round_up(rows.size(), buckets.back());
    const int64_t x_bytes = round_up(padded * even_depth_ * int64_t{sizeof(BFloat16)}, 64);
    const int64_t sum_bytes = round_up(static_cast<int64_t>(products[0].bucket->sums.get_size()), 64);
    thread_local SpareMemory spare;
    SpareMemory::Block block = spare.take(x_bytes + sum_bytes + static_cast<int64_t>(scratchpad_bytes));
    auto* rounded = reinterpret_cast<BFloat16*>(block.data.get());
    auto* sums = reinterpret_cast<float*>(block.data.get() + x_bytes);

    round_rows(rounded, even_depth_, data.x + rows.begin * depth_, rows.size(), depth_);
    std::fill(rounded + rows.size() * even_depth_, rounded + padded * even_depth_, BFloat16());
    for (auto& [part, bucket, arguments] : products) {
      arguments = {{DNNL_ARG_SRC, borrowed(bucket->x, rounded + (part.begin - rows.begin) * even_depth_)},
                   {DNNL_ARG_DST, borrowed(bucket->sums, sums)},
                   {DNNL_ARG_SCRATCHPAD, borrowed(bucket->scratchpad, block.data.get() + x_bytes + sum_bytes)}};
    }
    dnnl::stream stream(library_engine());
    for (int64_t strip = strips.begin; strip < strips.end; ++strip) {
      for (auto& [part, bucket, arguments] : products) {
        arguments[DNNL_ARG_WEIGHTS] = strips_[strip];
        bucket->primitive.execute(stream, arguments);
        stream.wait();
        write_block(data, {sums, width_, part, columns_of(strip), columns_}, epilogue);
      }
    }
    spare.keep(std::move(block));
  }

  int64_t depth_;
  int64_t even_depth_;
  int64_t columns_;
  /// Of each strip. The last is filled with zeros.
  int64_t width_;
  /// The one that oneDNN likes best for many rows. Its kernels for fewer take it too.
  memory::desc layout_;
  Bytes data_;
  std::vector<memory> strips_;
  mutable std::array<Bucket, buckets.size()> buckets_;
};

}  // namespace

BFloat16Products bfloat16_products() {
#ifdef __x86_64__
  // Each set's number has the bits of those that it extends.
  const auto has = [](dnnl::cpu_isa set) {
    const auto bits = static_cast<unsigned>(set);
    return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
  };
  if (has(dnnl::cpu_isa::avx512_core_bf16)) return BFloat16Products::native;
  if (has(dnnl::cpu_isa::avx512_core)) return BFloat16Products::emulated;
#endif
  return BFloat16Products::missing;
}

std::unique_ptr<LinearMethod> bfloat16_method(const Strided& weights) try {
  return std::make_unique<BFloat16Method>(weights);
} catch (const dnnl::error& error) {
  fail(ErrorKind::value, "oneDNN cannot prepare weights for bfloat16: {}", error.what());
}

}  // namespace serrate::kernels
