#include "runtime/failures.h"

#include "passes/sizing.h"

namespace serrate::runtime {

void throw_as_written(const graph::NodeError& error, const graph::Graph& imported,
                      std::span<const ops::Constant> inputs) {
  const std::optional<graph::NodeError> written = passes::size_graph(imported, inputs).failure;
  (written && written->label() == error.label() ? *written : error).throw_for(error.sample());
}

}  // namespace serrate::runtime
