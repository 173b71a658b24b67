#pragma once

// The three matrices with which Toom and Cook's method gets 4 results of a short filter from `Terms` products, where
// the plain sums need 4 × (Terms - 3). Each term is a polynomial's value at one point, and the last is at infinity.

#include <array>

namespace serrate::kernels {

template <int Terms>
struct ToomCook {
  static constexpr int results = 4;
  static constexpr int taps = Terms - results + 1;

  /// Each has a row for each term.
  std::array<std::array<double, Terms>, Terms> of_inputs{};
  std::array<std::array<double, taps>, Terms> of_taps{};
  std::array<std::array<double, results>, Terms> to_results{};

  constexpr ToomCook() {
    // In the order that rounds least.
    constexpr std::array<double, 7> points = {0, 1, -1, 2, -0.5, 0.5, -2};
    constexpr int last = Terms - 1;
    for (int term = 0; term < Terms; ++term) {
      std::array<double, Terms>& polynomial = of_inputs[term];
      polynomial[0] = 1;
      double weight = 1;
      for (int other = 0; other < last; ++other) {
        if (other == term) continue;
        for (int k = last; k >= 0; --k) polynomial[k] = (k > 0 ? polynomial[k - 1] : 0) - points[other] * polynomial[k];
        if (term < last) weight /= points[term] - points[other];
      }
      double power = 1;
      for (int k = 0; term < last && k < Terms; ++k, power *= points[term]) {
        if (k < taps) of_taps[term][k] = weight * power;
        if (k < results) to_results[term][k] = power;
      }
    }
    of_taps[last][taps - 1] = 1;
    to_results[last][results - 1] = 1;
  }
};

}  // namespace serrate::kernels
