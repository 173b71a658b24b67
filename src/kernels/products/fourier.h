#pragma once

#include "base/strided.h"

namespace serrate::kernels {

struct Fourier {
  /// The signal is cut to this length, or padded with zeros.
  int64_t length;
  bool inverse = false;
  /// Whether the input is the first half of the spectrum of a real signal.
  bool mirrors = false;
};

/// Transforms along the second axis of row-major floats (outer, length, inner, parts), in O(n log n) for any length.
/// The parts are a real one, or a real and an imaginary one. `out` takes as much of the result as it has room for.
void fourier_transform(const Strided& out, const Strided& x, const Fourier& options);

struct MelBands {
  int64_t dft_length;
  int64_t sample_rate;
  double lowest_hertz;
  double highest_hertz;
};

/// Writes float64 (frequencies, bands): triangles that are evenly spaced on the mel scale, with their corners on
/// whole frequency bins. Throws if they don't lie within those.
void mel_weights(const Strided& out, const MelBands& bands);

}  // namespace serrate::kernels
