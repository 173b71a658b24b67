#include "job/inputs.h"

#include <algorithm>

#include "base/dims.h"
#include "base/fail.h"
#include "base/plain_text.h"
#include "base/warnings.h"
#include "job/reading.h"

namespace serrate::job {
namespace {

/// Each file may have a key of its own, so the warnings need a limit.
constexpr size_t most_ignored_names = 8;

using runtime::Signature;
using Length = decltype(ValueInfo::shape)::value_type;

void append_quoted(std::string& list, const std::string& name) {
  list += fmt::format("{}\"{}\"", list.empty() ? "" : ", ", plain_text(name));
}

/// Whether it is a 2-D image (C, I, J, 1) for a model of (N, C, H, W). If I equals C, it may be (N, C, H, W) already.
bool is_plane_for(const ValueInfo& input, const Tensor& scan) {
  return input.shape.size() == 4 && scan.ndim() == 4 && scan.size(3) == 1 && Signature::can_have_batch_axis(input) &&
         input.shape[1] == Length(scan.size(0)) && scan.size(1) != scan.size(0);
}

[[noreturn]] void fail_rank(const ValueInfo& input, const Tensor& x) {
  Dims shape;
  for (int axis = 0; axis < x.ndim(); ++axis) shape.push_back(x.size(axis));
  const size_t rank = input.shape.size();
  fail(ErrorKind::value, "input \"{}\": expected rank {}{}, got shape {}", input.name, rank,
       Signature::can_have_batch_axis(input) ? fmt::format(", or {} without the batch axis", rank - 1) : "",
       shape_text(shape));
}

}  // namespace

NamedTensors InputReader::read(const SampleFile& file, const Signature& signature, bool allows_nan) {
  const std::vector<ValueInfo>& inputs = signature.inputs();
  std::vector<std::string> others;
  const auto is_input = [&](const std::string& name) {
    if (find_value(inputs, name) != nullptr || find_value(signature.optional_inputs(), name) != nullptr) return true;
    others.push_back(name);
    return false;
  };
  const io::Contents contents = read_sample(file, is_input, allows_nan);
  if (const auto* tensor = std::get_if<Tensor>(&contents)) {
    if (inputs.size() == 1) return {{inputs.front().name, *tensor}};
    fail(ErrorKind::value, "expected an .npz file with the keys {}, got one array", names_of(inputs));
  }

  const auto& arrays = std::get<io::Dictionary>(contents);
  NamedTensors given(arrays.begin(), arrays.end());
  if (!std::all_of(inputs.begin(), inputs.end(), [&](const ValueInfo& input) { return given.contains(input.name); })) {
    std::string keys;
    for (const auto& [name, tensor] : arrays) append_quoted(keys, name);
    for (const std::string& name : others) append_quoted(keys, name);
    fail(ErrorKind::value, "expected the keys {}, got {}", names_of(inputs), keys.empty() ? "none" : keys);
  }
  for (const std::string& name : others) {
    if (ignored_names_.size() == most_ignored_names || !ignored_names_.insert(name).second) continue;
    warn(fmt::format("ignoring \"{}\" in {} and any later file: the model has no such input", name, file.path));
  }
  return given;
}

bool fit_rank(Sample& sample, const ValueInfo& input) {
  Tensor& x = sample.inputs.at(input.name);
  if (x.spatial_axes().size() == 3 && is_plane_for(input, x)) {
    x = x.index({ellipsis, 0});
    sample.is_plane = true;
  }
  const bool lacks_batch_axis = x.ndim() + 1 == std::ssize(input.shape) && Signature::can_have_batch_axis(input);
  if (lacks_batch_axis) x = x.index({newaxis});
  if (x.ndim() != std::ssize(input.shape)) fail_rank(input, x);
  return lacks_batch_axis;
}

std::string names_of(const std::vector<ValueInfo>& values) {
  std::string list;
  for (const ValueInfo& value : values) append_quoted(list, value.name);
  return list;
}

const ValueInfo* find_value(const std::vector<ValueInfo>& values, const std::string& name) {
  const auto found = std::find_if(values.begin(), values.end(), [&](const auto& value) { return value.name == name; });
  return found == values.end() ? nullptr : &*found;
}

}  // namespace serrate::job
