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

void rethrow_for_sample(int64_t sample, const std::string& place) {
  try {
    rethrow_at(place.empty() ? fmt::format("sample {}", sample) : place_text(place, sample));
  } catch (const Error& placed) {
    if (placed.kind() != ErrorKind::model) throw;
    throw placed.with_sample(sample);
  }
}

void rethrow_at_node(const std::string& label, std::optional<int64_t> sample) {
  const std::exception_ptr cause = std::current_exception();
  try {
    rethrow_at(place_text(label, sample));
  } catch (const Error& placed) {
    if (placed.kind() != ErrorKind::model) throw;
    throw NodeError(placed.with_sample(sample), label, cause);
  }
}

}  // namespace serrate::graph
