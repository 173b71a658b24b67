#include "job/job.h"

#include <algorithm>

#include "base/fail.h"
#include "base/warnings.h"
#include "image/preview.h"
#include "io/nifti/nifti.h"
#include "job/conversion.h"
#include "job/finishing.h"
#include "job/saved_batch.h"
#include "runtime/signature.h"
#include "serrate/threads.h"
#include "tensor/elements.h"
#include "tensor/layout/by_value.h"

namespace serrate::job {
namespace {

std::vector<ValueInfo> choose_outputs(const Model& model, const std::vector<std::string>& names) {
  const std::vector<ValueInfo>& outputs = runtime::Signature::of(model).outputs();
  if (names.empty()) return outputs;
  std::vector<ValueInfo> chosen;
  for (const std::string& name : names) {
    const ValueInfo* output = find_value(outputs, name);
    if (output == nullptr) {
      throw UsageError(fmt::format("--outputs: the model has {}, but no \"{}\"", names_of(outputs), name));
    }
    if (find_value(chosen, name) == nullptr) chosen.push_back(*output);
  }
  return chosen;
}

const Options& checked(const Options& options) {
  check(options);
  return options;
}

std::vector<Step> make_steps(const std::vector<StepOption>& options) {
  std::vector<Step> steps(options.size());
  std::transform(options.begin(), options.end(), steps.begin(), make_step);
  return steps;
}

Model load_model(const Options& options, Reporter& reporter) {
  if (options.threads) set_threads(*options.threads);
  Warnings warnings;
  Model model = Model::load(options.model, {.precision = options.precision, .strict = options.strict});
  for (const std::string& warning : warnings.messages()) reporter.warn(warning);
  return model;
}

}  // namespace

Job::Job(const Options& options, Reporter& reporter)
    : options_(checked(options)),
      steps_(make_steps(options.steps)),
      model_(load_model(options, reporter)),
      outputs_(choose_outputs(model_, options.outputs)),
      batched_outputs_(runtime::Signature::of(model_).batched_outputs()) {
  if (model_.inputs().empty()) fail(ErrorKind::model, "the model has no input to give a sample to");
  run_options_.outputs.emplace();
  for (const ValueInfo& output : outputs_) run_options_.outputs->push_back(output.name);
  for (const std::string& repair : model_.repairs()) reporter.warn(repair);
  for (size_t output = 0; output < outputs_.size(); ++output) {
    if (is_volume(output)) return;
  }
  if (options.preview) throw UsageError("--preview: expected an output with three spatial axes, got none");
}

bool Job::is_volume(size_t output) const {
  const auto shape = std::span(outputs_[output].shape).subspan(leads_with_batch_axis(outputs_[output]) ? 1 : 0);
  // A classifier that pools over the whole scan may keep the spatial axes, with length 1.
  const auto is_one = [](const auto& length) { return length == decltype(ValueInfo::shape)::value_type(1); };
  return shape.size() >= 3 && !std::all_of(shape.begin() + 1, shape.end(), is_one);
}

Sample Job::read(const SampleFile& file) {
  Sample sample{
      .inputs = reader_.read(file, model_.inputs()), .is_scan = io::is_nifti(file.path), .is_batch = options_.batch};
  if (sample.is_scan && sample.is_batch) fail(ErrorKind::value, "expected a saved batch, got a NIfTI file of one scan");
  for (const auto& [name, x] : sample.inputs) {
    const tensor::Structure& structure = tensor::layout_of(x).structure;
    if (sample.is_batch || tighten(structure).is_regular()) continue;
    fail(ErrorKind::value, "input \"{}\": expected one sample, got the ragged shape {}; a saved batch needs --batch",
         name, structure.text());
  }
  sample.bytes = bytes_in(sample.inputs);
  if (sample.is_scan && options_.preview) sample.original = sample.inputs.begin()->second;
  return sample;
}

void Job::prepare(Sample& sample) const {
  if (sample.is_batch) return;
  for (const ValueInfo& input : model_.inputs()) {
    Tensor& x = sample.inputs.at(input.name);
    for (const Step& step : steps_) x = step(x);
    fit_rank(sample, input);
    x = convert_safely(x, input);
  }
  sample.bytes = bytes_in(sample.inputs);
}

bool Job::leads_with_batch_axis(const ValueInfo& value) const { return batched_outputs_.contains(value.name); }

bool Job::fits_model_axis(const Sample& sample) const {
  const auto has_one_row = [](const auto& input) { return input.second.ndim() > 0 && input.second.size(0) == 1; };
  return std::all_of(sample.inputs.begin(), sample.inputs.end(), has_one_row) &&
         std::all_of(outputs_.begin(), outputs_.end(),
                     [&](const auto& output) { return leads_with_batch_axis(output); });
}

MapOptions Job::map_options() const {
  return {.outputs = run_options_.outputs, .stop = run_options_.stop, .window = options_.window};
}

std::vector<Batch> Job::collate(const std::vector<Sample>& samples) const {
  std::vector<Batch> batches;
  for (const bool on_model_axis : {true, false}) {
    Batch batch{.options = map_options(), .on_model_axis = on_model_axis};
    for (size_t position = 0; position < samples.size(); ++position) {
      if (fits_model_axis(samples[position]) == on_model_axis) batch.members.push_back(position);
    }
    if (batch.members.empty()) continue;
    for (const ValueInfo& input : model_.inputs()) {
      std::vector<Tensor> rows;
      for (const size_t member : batch.members) {
        const Tensor& x = samples[member].inputs.at(input.name);
        rows.push_back(on_model_axis ? x.index({0}) : x);
      }
      // A sample that fills a group by itself is large, and stacking would copy it.
      batch.inputs.emplace(input.name, rows.size() == 1 ? rows.front().index({newaxis}) : stack(rows));
    }
    batches.push_back(std::move(batch));
  }
  return batches;
}

std::vector<NamedTensors> Job::compute(const Batch& batch) const {
  std::vector<NamedTensors> results(batch.members.size());
  for (const auto& [name, output] : model_.map(batch.inputs, batch.options)) {
    const std::vector<Tensor> rows = output.unbind();
    for (size_t row = 0; row < rows.size(); ++row) {
      results[row].emplace(name, batch.on_model_axis ? rows[row].index({newaxis}) : rows[row]);
    }
  }
  return results;
}

NamedTensors Job::compute(const Sample& sample) const {
  if (sample.is_batch) return compute_saved_batch(*this, sample.inputs, map_options(), batched_outputs_);
  if (options_.window) return compute(collate({sample}).front()).front();
  return model_.run(sample.inputs, run_options_);
}

Tensor Job::finish_array(const Tensor& y, bool has_batch_axis) const {
  const Finishing& finishing = options_.finishing;
  if (!finishing.changes_values()) return y;
  if (y.ndim() == 0) return finish_array(y.index({newaxis}), false).index({0});
  if (!has_batch_axis || y.size(0) == 0) return job::finish(y, finishing);
  std::vector<Tensor> rows = y.unbind();
  for (Tensor& row : rows) row = finish_array(row, false);
  return stack(rows);
}

Result Job::finish(const Sample& sample, const NamedTensors& outputs) const {
  Result result;
  for (size_t position = 0; position < outputs_.size(); ++position) {
    const ValueInfo& output = outputs_[position];
    Tensor y = outputs.at(output.name);
    if (sample.is_batch) {
      result.outputs.emplace_back(output.name, std::move(y));
      continue;
    }
    const bool loses_axis = sample.batch_axis_added && leads_with_batch_axis(output) && y.size(0) == 1;
    if (loses_axis) y = y.index({0});
    const bool is_placed = sample.is_scan && is_volume(position);
    try {
      y = is_placed ? job::finish(place_on_grid(y, sample.inputs.begin()->second), options_.finishing)
                    : finish_array(y, leads_with_batch_axis(output) && !loses_axis);
    } catch (const Error& error) {
      if (outputs_.size() == 1) throw;
      fail(error.kind(), "output \"{}\", which --outputs can leave out: {}", output.name, error.what());
    }
    if (is_placed && sample.original && !result.preview) result.preview = image::preview(*sample.original, y);
    result.outputs.emplace_back(output.name, std::move(y));
  }
  return result;
}

}  // namespace serrate::job
