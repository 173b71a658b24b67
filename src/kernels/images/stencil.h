#pragma once

// Reading channels at places that the data chooses. The taps of a place are worked out once for all channels.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

namespace serrate::kernels {

template <class T>
struct Tap {
  /// In elements from the start of a channel.
  int64_t offset;
  T weight;
};

/// The taps of consecutive places of a result.
template <class T>
class Stencil {
 public:
  using Taps = std::span<const Tap<T>>;

  /// So many taps stay in the cache while the channels go by.
  bool is_full() const { return used_ + ends_.size() >= 2048; }
  int64_t places() const { return std::ssize(ends_); }

  /// Adds a place that reads every combination of one tap from each axis.
  template <size_t First, size_t Second, size_t Third>
  void add(std::span<const Tap<T>, First> first, std::span<const Tap<T>, Second> second,
           std::span<const Tap<T>, Third> third) {
    const size_t count = first.size() * second.size() * third.size();
    if (taps_.size() < used_ + count) taps_.resize(2 * (used_ + count));
    Tap<T>* next = taps_.data() + used_;
    for (const Tap<T>& a : first) {
      for (const Tap<T>& b : second) {
        const Tap<T> outer{a.offset + b.offset, a.weight * b.weight};
        for (const Tap<T>& c : third) *next++ = {outer.offset + c.offset, outer.weight * c.weight};
      }
    }
    ends_.push_back(used_ += count);
  }

  /// The same, with the loops unrolled for linear interpolation inside an image or a volume.
  void add(const std::array<Taps, 3>& axes) {
    const auto [first, second, third] = axes;
    const bool is_linear = second.size() == 2 && third.size() == 2;
    if (is_linear && first.size() == 2)
      return add(first.template first<2>(), second.template first<2>(), third.template first<2>());
    if (is_linear && first.size() == 1)
      return add(first.template first<1>(), second.template first<2>(), third.template first<2>());
    add(first, second, third);
  }

  /// Writes the weighted sums, or with `Largest` the largest weighted values, and forgets the places. A place without
  /// taps is 0.
  template <bool Largest = false>
  void apply(T* out, int64_t out_stride, const T* in, int64_t in_stride, int64_t channels) {
    int64_t done = 0;
    for (; done + 4 <= channels; done += 4) {
      apply_to<Largest, 4>(out + done * out_stride, out_stride, in + done * in_stride, in_stride);
    }
    for (; done < channels; ++done) apply_to<Largest, 1>(out + done * out_stride, 0, in + done * in_stride, 0);
    used_ = 0;
    ends_.clear();
  }

 private:
  template <bool Largest, int Channels>
  void apply_to(T* out, int64_t out_stride, const T* in, int64_t in_stride) const {
    size_t next = 0;
    for (const size_t end : ends_) {
      std::array<T, Channels> results;
      results.fill(Largest && next < end ? -INFINITY : 0);
      for (; next < end; ++next) {
        for (int k = 0; k < Channels; ++k) {
          const T value = in[k * in_stride + taps_[next].offset] * taps_[next].weight;
          results[k] = !Largest ? results[k] + value : value > results[k] || std::isnan(value) ? value : results[k];
        }
      }
      for (int k = 0; k < Channels; ++k) out[k * out_stride] = results[k];
      ++out;
    }
  }

  std::vector<Tap<T>> taps_;
  size_t used_ = 0;
  std::vector<size_t> ends_;
};

}  // namespace serrate::kernels
