#include "graph/node_error.h"

#include <fmt/core.h>

#include "graph/builder.h"

namespace serrate::graph {

void NodeError::throw_for(std::optional<int64_t> sample) const {
  try {
    std::rethrow_exception(cause_);
  } catch (...) {
    rethrow_at_node(label_, sample);
  }
}

std::string place_text(const std::string& label, std::optional<int64_t> sample) {
  return sample ? fmt::format("{}, sample {}", label, *sample) : label;
}

void rethrow_at_node(const std::string& label, std::optional<int64_t> sample) {
  const std::exception_ptr cause = std::current_exception();
  try {
    rethrow_at(place_text(label, sample));
  } catch (const Error& placed) {
    if (placed.kind() != ErrorKind::model) throw;
    throw NodeError(placed, label, sample, cause);
  }
}

}  // namespace serrate::graph
