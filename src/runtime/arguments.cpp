#include "runtime/arguments.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/fail.h"
#include "graph/builder.h"
#include "graph/node_error.h"
#include "tensor/samples.h"

namespace serrate::runtime {
namespace {

std::string names_text(const std::vector<ValueInfo>& infos) {
  std::string text;
  for (const ValueInfo& info : infos) text += fmt::format("{}\"{}\"", text.empty() ? "" : ", ", info.name);
  return text.empty() ? "none" : text;
}

[[noreturn]] void fail_unknown(const std::vector<ValueInfo>& infos, const std::string& name, std::string_view kind) {
  fail(ErrorKind::model, "the model has no {0} \"{1}\"; its {0}s are {2}", kind, name, names_text(infos));
}

}  // namespace

size_t index_of(const std::vector<ValueInfo>& infos, const std::string& name, std::string_view kind) {
  const auto found = std::find_if(infos.begin(), infos.end(), [&](const ValueInfo& info) { return info.name == name; });
  if (found == infos.end()) fail_unknown(infos, name, kind);
  return found - infos.begin();
}

std::vector<const Tensor*> match_inputs(const std::vector<ValueInfo>& inputs, const NamedTensors& given,
                                        const NamedTensors& shared) {
  std::vector<const Tensor*> tensors(inputs.size());
  std::vector<ValueInfo> missing;
  for (size_t index = 0; index < inputs.size(); ++index) {
    for (const NamedTensors* source : {&given, &shared}) {
      const auto found = source->find(inputs[index].name);
      if (found != source->end() && std::exchange(tensors[index], &found->second) != nullptr) {
        fail(ErrorKind::model, "input \"{}\" is given both as a batch and as shared", found->first);
      }
    }
    if (tensors[index] == nullptr) missing.push_back(inputs[index]);
  }
  if (given.size() + shared.size() + missing.size() > inputs.size()) {
    for (const NamedTensors* source : {&given, &shared}) {
      for (const auto& [name, tensor] : *source) index_of(inputs, name, "input");
    }
  }
  if (!missing.empty()) {
    fail(ErrorKind::model, "missing input{} {}; the model takes {}", missing.size() > 1 ? "s" : "", names_text(missing),
         names_text(inputs));
  }
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (tensors[index]->dtype() == inputs[index].dtype) continue;
    fail(ErrorKind::model, "input \"{}\": expected {}, got {}", inputs[index].name, name(inputs[index].dtype),
         name(tensors[index]->dtype()));
  }
  return tensors;
}

std::vector<size_t> match_outputs(const std::vector<ValueInfo>& outputs,
                                  const std::optional<std::vector<std::string>>& names) {
  std::vector<size_t> places(names ? 0 : outputs.size());
  std::iota(places.begin(), places.end(), 0);
  if (!names) return places;
  std::map<std::string_view, size_t> by_name;
  for (size_t place = 0; place < outputs.size(); ++place) by_name.emplace(outputs[place].name, place);
  std::vector<bool> is_taken(outputs.size());
  for (const std::string& name : *names) {
    const auto found = by_name.find(name);
    if (found == by_name.end()) fail_unknown(outputs, name, "output");
    if (!is_taken[found->second]) places.push_back(found->second);
    is_taken[found->second] = true;
  }
  return places;
}

std::string declared_text(const ValueInfo& input) {
  std::string text;
  for (const auto& length : input.shape) {
    const int64_t* number = std::get_if<int64_t>(&length);
    text += (text.empty() ? "" : ", ") + (number != nullptr ? std::to_string(*number) : std::get<std::string>(length));
  }
  return "[" + text + "]";
}

void check_shape(const ValueInfo& input, std::span<const int64_t> shape, std::optional<int64_t> sample) try {
  const auto fits = [](const auto& declared, int64_t length) {
    return !std::holds_alternative<int64_t>(declared) || std::get<int64_t>(declared) == length;
  };
  if (std::equal(input.shape.begin(), input.shape.end(), shape.begin(), shape.end(), fits)) return;
  const std::string ranks = shape.size() == input.shape.size()
                                ? ""
                                : fmt::format(": rank {} instead of {}", shape.size(), input.shape.size());
  fail(ErrorKind::model, "expected shape {}, got {}{}", declared_text(input), shape_text(shape), ranks);
} catch (...) {
  const std::string place = fmt::format("input \"{}\"", input.name);
  if (sample) graph::rethrow_for_sample(*sample, place);
  graph::rethrow_at(place);
}

ops::Constant whole_input(const ValueInfo& input, const Tensor& tensor) {
  tensor::DenseValues values;
  try {
    values = tensor::dense_values(tensor);
  } catch (...) {
    graph::rethrow_at(fmt::format("input \"{}\" goes to the model whole (only map takes uneven batches)", input.name));
  }
  check_shape(input, values.shape);
  // A borrowed empty tensor may have no address, which is how operators know an omitted input.
  return {input.dtype, values.shape, values.data.get() != nullptr ? std::move(values.data) : allocate(0)};
}

}  // namespace serrate::runtime
