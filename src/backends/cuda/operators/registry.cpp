#include <map>

#include "backends/cuda/lowering.h"

namespace serrate::backends::cuda {

// One table for each file in this folder.

Lowerings attention_lowerings();

Lowerings block_lowerings();

Lowerings convolution_lowerings();

Lowerings elementwise_lowerings();

Lowerings filter_lowerings();

Lowerings group_norm_lowerings();

Lowerings indexing_lowerings();

Lowerings line_lowerings();

Lowerings line_norm_lowerings();

Lowerings movement_lowerings();

Lowerings product_lowerings();

Lowerings reduction_lowerings();

Lowerings sampling_lowerings();

Lowerings search_lowerings();

std::optional<Lowered> lower_node(const Lowering& node) {
  static const auto by_name = [] {
    std::map<std::string_view, LoweringEntry> entries;
    for (const auto table : {
             attention_lowerings,
             block_lowerings,
             convolution_lowerings,
             elementwise_lowerings,
             filter_lowerings,
             group_norm_lowerings,
             indexing_lowerings,
             line_lowerings,
             line_norm_lowerings,
             movement_lowerings,
             product_lowerings,
             reduction_lowerings,
             sampling_lowerings,
             search_lowerings,
         }) {
      for (const LoweringEntry& entry : table()) entries.emplace(entry.name, entry);
    }
    return entries;
  }();
  const auto found = by_name.find(node.op().name());
  return found == by_name.end() ? std::nullopt : found->second.lower(node);
}

}  // namespace serrate::backends::cuda
