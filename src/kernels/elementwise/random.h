#pragma once

// Random numbers. Element k of a result follows from the key and k alone, so threads and vector widths change nothing.
// All blocks are row-major, and hold float32 or float64 unless they say otherwise.

#include <cstdint>

#include "base/strided.h"

namespace serrate::kernels {

/// From `low` up to, but without, `high`.
void fill_uniform(const Strided& out, uint64_t key, double low, double high);
void fill_normal(const Strided& out, uint64_t key, double mean, double deviation);

/// Turns float64 `chances` (rows, count) in [0, 1) into int64 classes, whose probabilities are the softmax of the
/// float64 `scores` (rows, classes). Throws for a row that holds NaN, or no class that is possible.
void choose_classes(const Strided& out, const Strided& scores, const Strided& chances);

}  // namespace serrate::kernels
