#include "job/job.h"

#include <algorithm>

#include "base/dims.h"
#include "base/fail.h"
#include "base/parallel.h"
#include "base/warnings.h"
#include "image/preview.h"
#include "io/nifti/nifti.h"
#include "job/conversion.h"
#include "job/finishing.h"
#include "job/reading.h"
#include "job/saved_batch.h"
#include "runtime/batches/batch_axis.h"
#include "serrate/threads.h"
#include "tensor/elements.h"
#include "tensor/layout/by_value.h"

namespace serrate::job {
namespace {

constexpr size_t most_samples_in_group = 256;
constexpr double group_budget_bytes = 32 << 20;
/// Files may each have a key of their own, and so have as many names as there are files.
constexpr size_t most_ignored_names = 8;

using Length = decltype(ValueInfo::shape)::value_type;

void append_quoted(std::string& list, const std::string& name) {
  list += fmt::format("{}\"{}\"", list.empty() ? "" : ", ", name);
}

std::string names_of(const std::vector<ValueInfo>& values) {
  std::string list;
  for (const ValueInfo& value : values) append_quoted(list, value.name);
  return list;
}

const ValueInfo* find(const std::vector<ValueInfo>& values, const std::string& name) {
  const auto found = std::find_if(values.begin(), values.end(), [&](const auto& value) { return value.name == name; });
  return found == values.end() ? nullptr : &*found;
}

std::vector<ValueInfo> choose_outputs(const Model& model, const std::vector<std::string>& names) {
  if (names.empty()) return model.outputs();
  std::vector<ValueInfo> chosen;
  for (const std::string& name : names) {
    const ValueInfo* output = find(model.outputs(), name);
    if (output == nullptr) {
      throw UsageError(fmt::format("--outputs: the model has {}, but no \"{}\"", names_of(model.outputs()), name));
    }
    if (find(chosen, name) == nullptr) chosen.push_back(*output);
  }
  return chosen;
}

/// Whether a value's first axis can be one that a sample comes without.
bool first_length_may_be_one(const ValueInfo& value) {
  return !value.shape.empty() && (std::holds_alternative<std::string>(value.shape[0]) || value.shape[0] == Length(1));
}

/// Whether it is a 2-D image (C, I, J, 1) for a model of (N, C, H, W). Where I is C too, it may fit as it is.
bool is_plane_for(const ValueInfo& input, const Tensor& scan) {
  return input.shape.size() == 4 && scan.ndim() == 4 && scan.size(3) == 1 && first_length_may_be_one(input) &&
         input.shape[1] == Length(scan.size(0)) && scan.size(1) != scan.size(0);
}

[[noreturn]] void fail_rank(const ValueInfo& input, const Tensor& x) {
  Dims shape;
  for (int axis = 0; axis < x.ndim(); ++axis) shape.push_back(x.size(axis));
  const size_t rank = input.shape.size();
  fail(ErrorKind::value, "input \"{}\": expected rank {}{}, got shape {}", input.name, rank,
       first_length_may_be_one(input) ? fmt::format(", or {} without the batch axis", rank - 1) : "",
       shape_text(shape));
}

/// For a check of the library's own, whose message lacks the flag.
void check_flag(std::string_view flag, FunctionRef<void()> check) {
  try {
    check();
  } catch (const Error& error) {
    throw UsageError(fmt::format("{}: {}", flag, error.what()));
  }
}

const Options& checked(const Options& options) {
  if (options.threads) check_flag("--threads", [&] { check_thread_count(*options.threads); });
  if (options.window) check_flag("--window", [&] { options.window->check(); });
  check(options.finishing);
  if (options.batch && (options.preview || !options.channels.empty())) {
    throw UsageError("--batch: --channels and --preview are for files of one sample");
  }
  const std::set<std::string> endings(options.channels.begin(), options.channels.end());
  if (endings.size() < options.channels.size() || endings.contains("")) {
    throw UsageError("--channels: expected endings that differ and are not empty");
  }
  return options;
}

std::vector<Step> make_steps(const std::vector<StepOption>& options) {
  std::vector<Step> steps(options.size());
  std::transform(options.begin(), options.end(), steps.begin(), make_step);
  return steps;
}

Model load_model(const Options& options) {
  if (options.threads) set_threads(*options.threads);
  return Model::load(options.model, {.strict = options.strict});
}

}  // namespace

int64_t bytes_in(const NamedTensors& tensors) {
  int64_t bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += tensor.numel() * itemsize(tensor.dtype());
  return bytes;
}

void Group::add(Sample sample) {
  bytes_ += sample.bytes;
  samples_.push_back(std::move(sample));
}

bool Group::full() const {
  if (growth_ == 0) return !samples_.empty();
  return samples_.size() >= most_samples_in_group || static_cast<double>(bytes_) * growth_ >= group_budget_bytes;
}

void Group::observe(const Sample& sample, const NamedTensors& result) {
  // An empty sample says nothing about the others.
  if (sample.bytes == 0) return;
  growth_ = std::max(growth_, 1 + static_cast<double>(bytes_in(result)) / static_cast<double>(sample.bytes));
}

void Group::clear() {
  samples_.clear();
  bytes_ = 0;
}

Job::Job(const Options& options, Reporter& reporter)
    : options_(checked(options)),
      steps_(make_steps(options.steps)),
      model_(load_model(options)),
      outputs_(choose_outputs(model_, options.outputs)),
      batched_outputs_(runtime::batched_outputs(model_)) {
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
  return outputs_[output].shape.size() >= (leads_with_batch_axis(outputs_[output]) ? 4 : 3);
}

NamedTensors Job::read_inputs(const SampleFile& file) {
  const std::vector<ValueInfo>& inputs = model_.inputs();
  std::vector<std::string> others;
  const io::Contents contents = read_sample(file, [&](const std::string& name) {
    if (find(inputs, name) != nullptr) return true;
    others.push_back(name);
    return false;
  });
  if (const auto* tensor = std::get_if<Tensor>(&contents)) {
    if (inputs.size() == 1) return {{inputs.front().name, *tensor}};
    fail(ErrorKind::value, "expected an .npz file with the keys {}, got one array", names_of(inputs));
  }

  const auto& arrays = std::get<io::Dictionary>(contents);
  if (arrays.size() < inputs.size()) {
    std::string keys;
    for (const auto& [name, tensor] : arrays) append_quoted(keys, name);
    for (const std::string& name : others) append_quoted(keys, name);
    fail(ErrorKind::value, "expected the keys {}, got {}", names_of(inputs), keys.empty() ? "none" : keys);
  }
  for (const std::string& name : others) {
    if (ignored_names_.size() == most_ignored_names || !ignored_names_.insert(name).second) continue;
    warn(fmt::format("ignoring \"{}\" in {} and any later file: the model has no such input", name, file.path));
  }
  return {arrays.begin(), arrays.end()};
}

Sample Job::read(const SampleFile& file) {
  Sample sample{.inputs = read_inputs(file), .is_scan = io::is_nifti(file.path), .is_batch = options_.batch};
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
    if (sample.is_scan && is_plane_for(input, x)) x = x.index({ellipsis, 0});
    const auto rank = static_cast<int>(input.shape.size());
    if (x.ndim() == rank - 1 && first_length_may_be_one(input)) {
      x = x.index({newaxis});
      sample.batch_axis_added = true;
    }
    if (x.ndim() != rank) fail_rank(input, x);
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
