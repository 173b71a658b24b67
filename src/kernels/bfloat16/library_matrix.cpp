// oneDNN multiplies a few fixed numbers of rows by a strip of the weights, on one thread and into a buffer that stays
// in the cache. Sharing the work between threads and the epilogue are ours: its relu would lose NaN.

#include <array>
#include <mutex>
#include <vector>

#include "base/fail.h"
#include "base/parallel.h"
#include "kernels/bfloat16/matrix.h"
#include "kernels/onednn.h"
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

class LibraryMatrix final : public MatrixMethod {
 public:
  explicit LibraryMatrix(const Strided& weights) : MatrixMethod(weights), width_(strip_width(columns())) {
    const OneThread thread;
    layout_ = describe(buckets[0], matrix(even_depth(), width_, memory::data_type::bf16, memory::format_tag::any))
                  .weights_desc();
    prepare(weights);
  }

  Tiling tiling(int64_t rows) const override {
    return {.rows = rows,
            .tile_rows = block_step,
            .block_rows = std::clamp(block_elements / even_depth(), buckets[1], 2 * buckets[0]),
            .panels = std::ssize(strips_),
            .threads = threads_for(rows)};
  }

  void multiply(const RoundedRows& x, Interval strips, const LayerResults& results) const override try {
    multiply_block(x, strips, results);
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
    const memory::desc x = matrix(rows, even_depth(), memory::data_type::bf16);
    const memory::desc sums = matrix(rows, width_, memory::data_type::f32);
#if DNNL_VERSION_MAJOR >= 3
    return {library_engine(), x, weights, sums, with_own_scratchpad()};
#else
    return {dnnl::matmul::desc(x, weights, sums), with_own_scratchpad(), library_engine()};
#endif
  }

  Interval columns_in(int64_t strip) const { return {strip * width_, std::min(columns(), (strip + 1) * width_)}; }

  void prepare(const Strided& weights) {
    const int64_t count = divide_up(columns(), width_);
    const int64_t size = round_up(static_cast<int64_t>(layout_.get_size()), 64);
    data_ = allocate(checked_multiply(count, size));
    std::vector<BFloat16> rounded(even_depth() * width_);
    memory plain = borrowed(matrix(even_depth(), width_, memory::data_type::bf16), rounded.data());
    dnnl::stream stream(library_engine());
    for (int64_t strip = 0; strip < count; ++strip) {
      const int64_t filled = columns_in(strip).size();
      const std::vector<float> floats = columns_of(weights, columns_in(strip));
      round_rows(rounded.data(), width_, {floats.data(), filled, depth(), filled});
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

  void multiply_block(const RoundedRows& x, Interval strips, const LayerResults& results) const {
    const OneThread thread;
    std::vector<Product> products = cover({0, std::ssize(x.places)});
    size_t scratchpad_bytes = 0;
    for (const Product& product : products) {
      scratchpad_bytes = std::max(scratchpad_bytes, product.bucket->scratchpad.get_size());
    }
    // The last bucket reads a copy, since it may reach past the rows.
    const Interval last = products.back().rows;
    const int64_t padded = round_up(last.size(), buckets.back()) * even_depth();
    const int64_t x_bytes = round_up(padded * int64_t{sizeof(BFloat16)}, 64);
    const int64_t sum_bytes = round_up(static_cast<int64_t>(products[0].bucket->sums.get_size()), 64);
    thread_local SpareMemory spare;
    SpareMemory::Block block = spare.take(x_bytes + sum_bytes + static_cast<int64_t>(scratchpad_bytes));
    auto* copied = reinterpret_cast<BFloat16*>(block.data.get());
    auto* sums = reinterpret_cast<float*>(block.data.get() + x_bytes);

    std::fill(std::copy_n(x.data + last.begin * even_depth(), last.size() * even_depth(), copied), copied + padded,
              BFloat16());
    for (auto& [part, bucket, arguments] : products) {
      const BFloat16* rows = part.begin == last.begin ? copied : x.data + part.begin * even_depth();
      arguments = {{DNNL_ARG_SRC, borrowed(bucket->x, rows)},
                   {DNNL_ARG_DST, borrowed(bucket->sums, sums)},
                   {DNNL_ARG_SCRATCHPAD, borrowed(bucket->scratchpad, block.data.get() + x_bytes + sum_bytes)}};
    }
    dnnl::stream stream(library_engine());
    for (int64_t strip = strips.begin; strip < strips.end; ++strip) {
      const auto [begin, end] = columns_in(strip);
      for (auto& [part, bucket, arguments] : products) {
        arguments[DNNL_ARG_WEIGHTS] = strips_[strip];
        bucket->primitive.execute(stream, arguments);
        stream.wait();
        results.write(sums, width_, x.places.subspan(part.begin, part.size()),
                      {x.first_channel + begin, x.first_channel + end});
      }
    }
    spare.keep(std::move(block));
  }

  /// Of each strip. The last is filled with zeros.
  int64_t width_;
  /// The one that oneDNN likes best for many rows. Its kernels for fewer take it too.
  memory::desc layout_;
  Bytes data_;
  std::vector<memory> strips_;
  mutable std::array<Bucket, buckets.size()> buckets_;
};

BFloat16Products detect_products() {
#ifdef __x86_64__
  // Each set's number has the bits of those that it extends.
  const auto has = [](dnnl::cpu_isa set) {
    const auto bits = static_cast<unsigned>(set);
    return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
  };
  if (has(dnnl::cpu_isa::avx512_core_amx)) return BFloat16Products::matrices;
  if (has(dnnl::cpu_isa::avx512_core_bf16)) return BFloat16Products::vectors;
#endif
  return BFloat16Products::emulated;
}

}  // namespace

BFloat16Products bfloat16_products() {
  static const BFloat16Products found = detect_products();
  return found;
}

std::unique_ptr<MatrixMethod> library_matrix(const Strided& weights) try {
  return std::make_unique<LibraryMatrix>(weights);
} catch (const dnnl::error& error) {
  fail(ErrorKind::value, "oneDNN cannot prepare weights for bfloat16: {}", error.what());
}

}  // namespace serrate::kernels
