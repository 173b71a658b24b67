#pragma once

// The sums of an integer panel from oneDNN, which has kernels for AMX.

#include <cstdint>

namespace serrate::kernels {

/// oneDNN reads a panel of this many columns, with its depth filled with zeros to a multiple of this many words.
constexpr int64_t library_panel_width = 64;
constexpr int64_t library_word_step = 16;
constexpr int64_t most_library_rows = 128;

/// Whether the processor has AMX, or has VNNI and `SERRATE_EMULATE_AMX` asks for the same calls anyway.
bool prefers_integer_library();

/// Writes the int32 products of the first rows of `a` with a panel, on this thread. Returns how many rows it took: a
/// multiple of 16, or 0 if there are fewer or if oneDNN has no fast kernel.
int64_t library_panel_sums(int32_t* sums, const uint8_t* a, int64_t rows, int64_t words, const int32_t* panel);

}  // namespace serrate::kernels
