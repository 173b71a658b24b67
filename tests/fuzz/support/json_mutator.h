#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

/// libFuzzer's own changes to bytes.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

namespace serrate::fuzz {

/// Changes one value of a JSON text, or of JSON within its strings. Changed bytes would seldom get past the parser.
/// There is none for other text, and for a share of the seeds that is left to `LLVMFuzzerMutate`.
std::optional<std::string> mutate_json(std::string_view text, unsigned seed);

/// Ends a custom mutator: puts `changed` in the input's place if there is one and it fits, and else changes bytes.
size_t replace_input(uint8_t* data, size_t size, size_t capacity, const std::optional<std::string>& changed);

}  // namespace serrate::fuzz
