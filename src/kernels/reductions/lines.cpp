#include "kernels/reductions/lines.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <vector>

#include "base/parallel.h"
#include "base/types.h"
#include "kernels/reductions/order.h"
#include "kernels/reductions/vector_folds.h"

namespace serrate::kernels {
namespace {

/// Elements that are worth a thread.
constexpr int64_t grain = 1 << 13;

/// Up to this length, a line costs less than starting a vector sort.
constexpr size_t short_line = 32;

const hwy::Sorter& vector_sorter() {
  thread_local const hwy::Sorter sorter;
  return sorter;
}

/// Sorts the values themselves, unless equal ones might be told apart or some are not finite. Says whether it did.
template <class T>
bool sort_values(const Line<T>& out, const Line<T>& line, bool descending) {
  if constexpr (std::is_arithmetic_v<T> && sizeof(T) >= 4) {
    if (out.length != line.length || out.step != 1 || line.length <= int64_t{short_line}) return false;
    int64_t awkward = 0;
    for (int64_t k = 0; k < line.length; ++k) {
      const T value = out.first[k] = line[k];
      if constexpr (std::is_floating_point_v<T>)
        awkward += !std::isfinite(value) || (value == 0 && std::signbit(value)) ? 1 : 0;
    }
    if (awkward > 0) return false;
    if (descending) {
      vector_sorter()(out.first, out.length, hwy::SortDescending());
    } else {
      vector_sorter()(out.first, out.length, hwy::SortAscending());
    }
    return true;
  }
  return false;
}

/// Orders the positions of one line after another. A key is a rank above a position, which breaks its ties.
class LineSorter {
 public:
  /// Afterwards the first `count` positions are right.
  template <class T>
  void order(const Line<T>& line, int64_t count, bool descending) {
    const uint64_t flip = descending ? ~uint64_t{0} : 0;
    is_narrow_ = sizeof(T) < sizeof(uint64_t) && line.length <= UINT32_MAX;
    if (is_narrow_) {
      narrow_.resize(line.length);
      for (int64_t k = 0; k < line.length; ++k) narrow_[k] = (compact_rank_of(value_of(line[k])) ^ flip) << 32 | k;
      order_first(narrow_, count);
    } else {
      wide_.resize(line.length);
      for (int64_t k = 0; k < line.length; ++k)
        wide_[k] = {static_cast<uint64_t>(k), compact_rank_of(value_of(line[k])) ^ flip};
      order_first(wide_, count);
    }
  }

  int64_t operator[](int64_t place) const {
    return static_cast<int64_t>(is_narrow_ ? narrow_[place] & UINT32_MAX : wide_[place].lo);
  }

 private:
  template <class Key>
  static void order_first(std::vector<Key>& keys, int64_t count) {
    if (keys.size() <= short_line) return order_few(keys);
    // A heap of the few best turns most others away with one comparison.
    if (count < std::ssize(keys) / 32) return std::partial_sort(keys.begin(), keys.begin() + count, keys.end());
    vector_sorter()(keys.data(), keys.size(), hwy::SortAscending());
  }

  /// A key's place is the number of smaller ones. Counting them has no branch to mispredict.
  template <class Key>
  static void order_few(std::vector<Key>& keys) {
    std::array<Key, short_line> sorted;
    for (const Key& key : keys) {
      size_t place = 0;
      for (const Key& other : keys) place += is_less(other, key) ? 1 : 0;
      sorted[place] = key;
    }
    std::copy_n(sorted.begin(), keys.size(), keys.begin());
  }

  static bool is_less(uint64_t a, uint64_t b) { return a < b; }
  static bool is_less(hwy::uint128_t a, hwy::uint128_t b) {
    return (__uint128_t{a.hi} << 64 | a.lo) < (__uint128_t{b.hi} << 64 | b.lo);
  }

  std::vector<uint64_t> narrow_;
  std::vector<hwy::uint128_t> wide_;
  bool is_narrow_ = true;
};

template <class Combine, int Identity>
void accumulate(const Blocks& out, const Blocks& x, bool exclusive, bool reverse) {
  dispatch(x.dtype, [&]<class T>() {
    using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
    for_line_ranges(x, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const Line<T> totals(out, index);
        const Line<T> line(x, index);
        Total total = Identity;
        for (int64_t k = 0; k < line.length; ++k) {
          const int64_t position = reverse ? line.length - 1 - k : k;
          const Total before = total;
          total = Combine()(total, static_cast<Total>(value_of(line[position])));
          totals[position] = static_cast<T>(exclusive ? before : total);
        }
      }
    });
  });
}

}  // namespace

Blocks middle_lines(const Strided& block) {
  const int64_t length = block.shape[1];
  const int64_t inner = block.shape[2];
  Blocks lines{.data = block.data, .dtype = block.dtype, .count = block.shape[0] * inner};
  lines.axes.push_back({{length}, {inner}});
  lines.offset.step = inner == 1 ? length : 1;
  if (inner == 1 || block.shape[0] == 1) return lines;
  const auto offsets = std::make_shared<std::vector<int64_t>>(lines.count);
  for (int64_t outer = 0; outer < block.shape[0]; ++outer) {
    for (int64_t k = 0; k < inner; ++k) (*offsets)[outer * inner + k] = outer * length * inner + k;
  }
  lines.offset.values = {offsets, offsets->data()};
  return lines;
}

void for_line_ranges(const Blocks& lines, FunctionRef<void(int64_t, int64_t)> body) {
  const PerBlock& length = lines.axes[0].length;
  if (!length.values) return parallel_for(lines.count, grain / (length.constant + 1), body);
  // One line cannot be shared out, so a few long ones go to a thread each.
  constexpr int64_t few_lines = 64;
  int64_t total = 0;
  for (int64_t line = 0; lines.count < few_lines && line < lines.count; ++line) total += length[line];
  if (total < grain) return for_block_ranges(lines, body);
  parallel_each(lines.count, [&](int64_t line, int /*worker*/) { body(line, line + 1); });
}

void cumsum(const Blocks& out, const Blocks& x, bool exclusive, bool reverse) {
  accumulate<std::plus<>, 0>(out, x, exclusive, reverse);
}

void cumprod(const Blocks& out, const Blocks& x, bool exclusive, bool reverse) {
  accumulate<std::multiplies<>, 1>(out, x, exclusive, reverse);
}

void position_of_extreme(int64_t* out, const Blocks& x, bool largest, bool last) {
  const Search search = last ? nullptr : vector_search(x.dtype, largest);
  dispatch(x.dtype, [&]<class T>() {
    using Value = Computed<T>;
    for_line_ranges(x, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const Line<T> line(x, index);
        if (search != nullptr && line.step == 1) {
          out[index] = search(reinterpret_cast<const std::byte*>(line.first), line.length);
          continue;
        }
        int64_t found = -1;
        Value best{};
        for (int64_t k = 0; k < line.length; ++k) {
          const int64_t position = last ? line.length - 1 - k : k;
          const Value value = value_of(line[position]);
          if (k > 0 && (largest ? value <= best : value >= best)) continue;
          best = value;
          found = position;
          if (std::not_equal_to<Value>()(best, best)) break;
        }
        out[index] = found;
      }
    });
  });
}

void position_of_extreme(int64_t* out, std::byte* x, DType dtype, int64_t count, int64_t length, bool largest) {
  const Search search = vector_search(dtype, largest);
  if (search == nullptr) return position_of_extreme(out, middle_lines({x, dtype, {count, length, 1}}), largest, false);
  const int64_t jump = length * itemsize(dtype);
  // A search is several times as quick as the other kernels here.
  parallel_for(count, 8 * grain / (length + 16), [=](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) out[line] = search(x + line * jump, length);
  });
}

void sort(const Blocks* values, const Blocks* positions, const Blocks& x, bool descending) {
  for_line_ranges(x, [&](int64_t begin, int64_t end) {
    LineSorter sorter;
    for (int64_t index = begin; index < end; ++index) {
      const int64_t count = (values != nullptr ? values : positions)->axes[0].length[index];
      const bool is_done = dispatch(x.dtype, [&]<class T>() {
        const Line<T> line(x, index);
        if (positions == nullptr && sort_values(Line<T>(*values, index), line, descending)) return true;
        sorter.order(line, count, descending);
        return false;
      });
      if (is_done) continue;
      if (positions != nullptr) {
        const Line<int64_t> out(*positions, index);
        for (int64_t k = 0; k < out.length; ++k) out[k] = sorter[k];
      }
      if (values == nullptr) continue;
      dispatch_size(x.dtype, [&]<class T>() {
        const Line<T> out(*values, index);
        const Line<T> line(x, index);
        for (int64_t k = 0; k < out.length; ++k) out[k] = line[sorter[k]];
      });
    }
  });
}

}  // namespace serrate::kernels
