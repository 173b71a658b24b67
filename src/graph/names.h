#pragma once

#include <string>
#include <string_view>

#include "base/plain_text.h"

namespace serrate::graph {

/// A name from a file as people see it. A long one is cut short, since many nodes may each keep a copy.
inline std::string shown(std::string_view name) {
  constexpr size_t longest_name = 1000;
  return plain_text(name.substr(0, longest_name)) + (name.size() > longest_name ? "..." : "");
}

}  // namespace serrate::graph
