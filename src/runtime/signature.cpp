#include "runtime/signature.h"

#include "base/axes.h"
#include "base/fail.h"
#include "runtime/arguments.h"

namespace serrate::runtime {

bool Signature::can_have_batch_axis(const ValueInfo& input) {
  if (input.shape.empty()) return false;
  const int64_t* length = std::get_if<int64_t>(&input.shape.front());
  return length == nullptr || *length == 1;
}

std::optional<int> Signature::input_axis(size_t index, int batch_rank, const MapOptions& options) const {
  const ValueInfo& input = inputs_[index];
  const auto rank = static_cast<int>(input.shape.size());
  const auto stated = options.in_axes.find(input.name);
  const bool is_stated = stated != options.in_axes.end();
  const std::optional<int> axis = is_stated ? stated->second : batch_rank == rank ? std::optional(0) : std::nullopt;
  if (batch_rank == 0 || batch_rank != (axis ? rank : rank + 1)) {
    const std::string ranks =
        is_stated || rank == 0 ? std::to_string(axis ? rank : rank + 1) : fmt::format("{} or {}", rank, rank + 1);
    fail(ErrorKind::model, "input \"{}\": the model declares {}, so expected a batch of rank {}, got rank {}",
         input.name, declared_text(input), ranks, batch_rank);
  }
  if (!axis) return axis;
  if (*axis < -rank || *axis >= rank) {
    fail(ErrorKind::model, "in_axes: axis {} is out of range for input \"{}\" of shape {}", *axis, input.name,
         declared_text(input));
  }
  return normalize_axis(*axis, rank);
}

std::optional<int> Signature::output_axis(const std::string& name, bool inputs_have_axis, const MapOptions& options) {
  if (const auto stated = options.out_axes.find(name); stated != options.out_axes.end()) return stated->second;
  return inputs_have_axis ? std::optional(0) : std::nullopt;
}

}  // namespace serrate::runtime
