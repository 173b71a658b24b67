#include "job/opening.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/types.h"
#include "base/warnings.h"
#include "job/inputs.h"
#include "job/label_flow.h"
#include "job/output_axes.h"
#include "runtime/program.h"
#include "runtime/signature.h"
#include "runtime/windows/windows.h"

namespace serrate::job {
namespace {

using runtime::Signature;

void check_names(std::string_view flag, const std::vector<std::string>& names, const Model& model,
                 const Options& options) {
  const Signature& signature = Signature::of(model);
  for (const std::string& name : names) {
    if (is_listed(options.images, name) && is_listed(options.labels, name)) {
      throw UsageError(fmt::format("expected \"{}\" in --images or in --labels, got it in both", name));
    }
    if (find_value(signature.inputs(), name) != nullptr || find_value(signature.optional_inputs(), name) != nullptr ||
        find_value(signature.outputs(), name) != nullptr || is_listed(options.channels, name)) {
      continue;
    }
    throw UsageError(fmt::format("{}: the model has the inputs {} and the outputs {}, but no \"{}\"", flag,
                                 names_of(signature.inputs()), names_of(signature.outputs()), name));
  }
}

bool has_three_spatial_axes(const ValueInfo& output, bool has_batch_axis) {
  const auto shape = std::span(output.shape).subspan(has_batch_axis ? 1 : 0);
  // A classifier that pools over the whole scan may keep the spatial axes, with length 1.
  const auto is_one = [](const auto& length) { return length == decltype(ValueInfo::shape)::value_type(1); };
  return shape.size() >= 3 && !std::all_of(shape.begin() + 1, shape.end(), is_one);
}

std::optional<int> class_axis_of(const graph::Graph& graph, const ValueInfo& output, bool has_batch_axis,
                                 const Options& options) {
  if (!options.has(PostStep::Kind::softmax) && !options.has(PostStep::Kind::argmax) &&
      !options.has(PostStep::Kind::regions))
    return std::nullopt;
  if (!options.class_axis) return find_class_axis(graph, output, has_batch_axis);
  const auto rank = static_cast<int>(output.shape.size());
  if (*options.class_axis >= -rank && *options.class_axis < rank) return (*options.class_axis + rank) % rank;
  throw UsageError(fmt::format("--class-axis: axis {} is out of range for the output \"{}\", which has {} axes",
                               *options.class_axis, output.name, rank));
}

}  // namespace

Model open_model(const Options& options, Reporter& reporter) {
  Warnings warnings;
  const auto edit = [allows_nan = options.allow_nan, outputs = options.outputs](graph::Graph& graph) {
    if (!allows_nan) refuse_nan_scores(graph, outputs);
  };
  Model model = runtime::Program::load(
      runtime::Source(options.model),
      {.precision = options.precision, .strict = options.strict, .device = options.device, .seed = options.seed}, edit);
  for (const std::string& warning : warnings.messages()) reporter.warn(warning);
  for (const std::string& repair : model.repairs()) reporter.warn(repair);
  if (model.inputs().empty()) fail(ErrorKind::model, "the model has no input to give a sample to");
  check_names("--images", options.images, model, options);
  check_names("--labels", options.labels, model, options);
  return model;
}

Signature signature_for(const Model& model, const Options& options) {
  const std::optional<Signature> sliced =
      options.window ? runtime::sliced_signature(model, *options.window) : std::nullopt;
  return sliced.value_or(Signature::of(model));
}

std::vector<ValueInfo> choose_outputs(const Model& model, const Options& options) {
  const std::vector<ValueInfo>& outputs = Signature::of(model).outputs();
  if (options.outputs.empty()) return outputs;
  std::vector<ValueInfo> chosen;
  for (const std::string& name : options.outputs) {
    const ValueInfo* output = find_value(outputs, name);
    if (output == nullptr) {
      throw UsageError(fmt::format("--outputs: the model has {}, but no \"{}\"", names_of(outputs), name));
    }
    if (find_value(chosen, name) == nullptr) chosen.push_back(*output);
  }
  return chosen;
}

std::vector<OutputTraits> find_traits(const graph::Graph& graph, const Signature& own, const Signature& seen,
                                      const std::vector<ValueInfo>& outputs, const Options& options) {
  const std::vector<std::optional<Names>> labels = trace_labels(graph);
  std::map<std::string, graph::ValueId> values;
  for (const graph::Port& port : graph.outputs) values.emplace(port.name, port.value);
  std::vector<OutputTraits> all_traits;
  for (const ValueInfo& chosen : outputs) {
    const ValueInfo& output = *find_value(own.outputs(), chosen.name);
    OutputTraits& traits = all_traits.emplace_back();
    const ValueInfo& whole = *find_value(seen.outputs(), output.name);
    traits.rank = static_cast<int>(whole.shape.size());
    traits.has_batch_axis = own.batched_outputs().contains(output.name);
    traits.is_volume = has_three_spatial_axes(whole, traits.has_batch_axis);
    traits.runs_along_scan = !traits.is_volume && !options.steps.empty() && continues_spatial_axis(graph, output);
    traits.class_axis = class_axis_of(graph, output, traits.has_batch_axis, options);
    // Classes that come after the axes of an image come after that of the slices too.
    if (whole.shape.size() > output.shape.size() && traits.class_axis > 1) ++*traits.class_axis;
    if (!is_listed(options.images, output.name)) traits.label_inputs = labels[values.at(output.name)];
    if (is_listed(options.labels, output.name)) traits.label_inputs.emplace();
  }
  const auto is_volume = [](const OutputTraits& traits) { return traits.is_volume; };
  if (options.preview && std::none_of(all_traits.begin(), all_traits.end(), is_volume)) {
    throw UsageError("--preview: expected an output with three spatial axes, got none");
  }
  return all_traits;
}

InputContents find_contents(const Model& model) {
  InputContents contents{.casts = inputs_read_as_labels(runtime::Program::of(model).loaded().graph())};
  for (const auto* inputs : {&Signature::of(model).inputs(), &Signature::of(model).optional_inputs()}) {
    for (const ValueInfo& input : *inputs) {
      if (!is_float(input.dtype)) contents.integers.insert(input.name);
    }
  }
  return contents;
}

}  // namespace serrate::job
