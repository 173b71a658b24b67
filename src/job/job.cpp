#include "job/job.h"

#include <algorithm>
#include <map>
#include <new>

#include "base/fail.h"
#include "base/fingerprint.h"
#include "image/preview.h"
#include "job/conversion.h"
#include "job/opening.h"
#include "job/saved_batch.h"
#include "runtime/program.h"
#include "runtime/signature.h"
#include "tensor/elements.h"
#include "tensor/layout/by_value.h"

namespace serrate::job {
namespace {

/// Outputs that become labels block by block each run the tiles for themselves. So several are rather computed whole
/// and together, up to this many bytes.
constexpr int64_t most_held_scores = 1 << 30;

/// Volumes that stay on the model's grid say by their own size and affine which part of the scan they cover.
bool shows_cuts(const Options& options, const std::vector<OutputTraits>& outputs) {
  return !options.restore && std::all_of(outputs.begin(), outputs.end(), [](const auto& own) { return own.is_volume; });
}

/// Whether the sample can be one position on the model's own batch axis, where `map` does its best work.
bool is_one_row(const Sample& sample) {
  return std::all_of(sample.inputs.begin(), sample.inputs.end(),
                     [](const auto& input) { return input.second.ndim() > 0 && input.second.size(0) == 1; });
}

std::map<std::string, int> ranks_of(const Sample& sample) {
  std::map<std::string, int> ranks;
  for (const auto& [name, x] : sample.inputs) ranks.emplace(name, x.ndim());
  return ranks;
}

/// A model that runs slice by slice has been found to take images, so its ranks are settled.
bool takes_any_ranks(const Model& model, const Options& options) {
  return runtime::Program::of(model).loaded().has_open_ranks() &&
         !(options.window && runtime::sliced_signature(model, *options.window));
}

}  // namespace

Job::Job(const Options& options, Reporter& reporter)
    : options_(options),
      model_(open_model(options, reporter)),
      signature_(signature_for(model_, options)),
      outputs_(choose_outputs(model_, options)),
      traits_(find_traits(runtime::Program::of(model_).loaded().graph(), runtime::Signature::of(model_), signature_,
                          outputs_, options)),
      has_open_ranks_(takes_any_ranks(model_, options)),
      preprocessor_(options, find_contents(model_), shows_cuts(options, traits_)) {
  run_options_.outputs.emplace();
  for (const ValueInfo& output : outputs_) run_options_.outputs->push_back(output.name);
}

std::vector<const ValueInfo*> Job::inputs_among(const NamedTensors& given) const {
  std::vector<const ValueInfo*> found;
  for (const auto* inputs : {&signature_.inputs(), &signature_.optional_inputs()}) {
    for (const ValueInfo& input : *inputs) {
      if (given.contains(input.name)) found.push_back(&input);
    }
  }
  return found;
}

bool Job::has_steps() const {
  return !options_.steps.empty() || !options_.postprocessing.empty() || options_.same_grid;
}

MapOptions Job::map_options() const {
  MapOptions options{
      .outputs = run_options_.outputs, .stop = run_options_.stop, .window = options_.window, .progress = progress_};
  for (const ValueInfo& output : outputs_) options.out_axes[output.name] = std::nullopt;
  return options;
}

void Job::check_blending(const Sample& sample) const {
  if (!options_.window || !std::holds_alternative<std::monostate>(options_.window->margin)) return;
  for (size_t output = 0; output < outputs_.size(); ++output) {
    if (!traits_[output].holds_labels(sample)) continue;
    fail(ErrorKind::value, "output \"{}\" holds labels, which cannot be blended; give --window a --margin",
         outputs_[output].name);
  }
}

Sample Job::read(const SampleFile& file) {
  Sample sample{.inputs = reader_.read(file, signature_, options_.allow_nan),
                .draw = Fingerprint::of_text(file.relative).low,
                .is_scan = file.is_scan(),
                .is_batch = options_.batch};
  if (sample.is_scan && sample.is_batch) fail(ErrorKind::value, "expected a saved batch, got the file of one scan");
  sample.bytes = bytes_in(sample.inputs);
  sample.is_tiled = options_.window.has_value();
  if (sample.is_batch) return sample;
  for (const ValueInfo* input : inputs_among(sample.inputs)) {
    const Tensor& x = sample.inputs.at(input->name);
    if (const tensor::Structure& structure = tensor::layout_of(x).structure; !tighten(structure).is_regular()) {
      fail(ErrorKind::value, "input \"{}\": expected one sample, got the ragged shape {}; a saved batch needs --batch",
           input->name, structure.text());
    }
    // Steps take one scan at a time, so several scans along the model's batch axis are as good as a saved batch.
    const bool holds_scans = x.ndim() == 5 && input->shape.size() == 5 && x.size(0) != 1;
    if (holds_scans && (x.spatial_axes().empty() ? !options_.steps.empty() : has_steps())) sample.is_batch = true;
  }
  if (sample.is_scan && options_.preview) sample.original = sample.inputs.begin()->second;
  return sample;
}

void Job::prepare(Sample& sample) const {
  if (sample.is_batch) return;
  const std::vector<const ValueInfo*> inputs = inputs_among(sample.inputs);
  sample.record = record_of(sample.inputs);
  if (sample.is_scan || has_steps()) preprocessor_.apply(sample, inputs);
  // A result that stays on the model's grid needs the record of the steps to be restored later.
  if (!options_.restore && !sample.is_plain_array) sample.record = record_of(sample.inputs);
  check_blending(sample);
  fit_inputs(sample);
  sample.bytes = bytes_in(sample.inputs);
}

void Job::fit_inputs(Sample& sample) const {
  std::vector<const ValueInfo*> inputs = inputs_among(sample.inputs);
  runtime::VariantPointer variant;
  if (has_open_ranks_) {
    // An array goes in as it is if it can. A scan, or a sample of a batch, gets a batch axis if it can.
    const bool expects_axis = sample.is_scan || sample.is_from_batch;
    variant = runtime::Program::of(model_).cache().variant_for(
        sample.inputs, {},
        [&](const std::string& /*name*/, bool is_second) { return expects_axis != is_second ? 1 : 0; });
    for (const ValueInfo*& input : inputs) input = find_value(variant->signature().inputs(), input->name);
  }
  for (size_t place = 0; place < inputs.size(); ++place) {
    Tensor& x = sample.inputs.at(inputs[place]->name);
    // In a batch, each sample would get the others' keys.
    if (x.meta().size() > 0) x.meta().clear();
    if (fit_rank(sample, *inputs[place]) && place < model_.inputs().size()) sample.batch_axis_added = true;
    x = convert_safely(x, *inputs[place]);
  }
  if (!variant || traits_by_ranks_.contains(ranks_of(sample))) return;
  const runtime::Signature own = runtime::Program::signature_of(*variant);
  traits_by_ranks_.emplace(ranks_of(sample), find_traits(variant->graph(), own, own, outputs_, options_));
}

std::vector<Batch> Job::collate(const std::vector<Sample>& samples) const {
  std::map<std::pair<bool, std::map<std::string, int>>, std::vector<size_t>> kinds;
  for (size_t place = 0; place < samples.size(); ++place) {
    kinds[{is_one_row(samples[place]), ranks_of(samples[place])}].push_back(place);
  }
  std::vector<Batch> batches;
  for (const auto& [kind, members] : kinds) {
    const bool are_rows = kind.first;
    Batch& batch = batches.emplace_back(Batch{.members = members, .options = map_options()});
    for (const size_t member : members) batch.options.draws.push_back(samples[member].draw);
    for (const ValueInfo* input : inputs_among(samples[members[0]].inputs)) {
      if (!are_rows) batch.options.in_axes[input->name] = std::nullopt;
      std::vector<Tensor> rows;
      for (const size_t member : members) {
        const Tensor& x = samples[member].inputs.at(input->name);
        rows.push_back(are_rows ? x : x.index({newaxis}));
      }
      // A sample that fills a group by itself is large, and joining would copy it.
      batch.inputs.emplace(input->name, rows.size() == 1 ? rows.front() : concat(rows));
    }
  }
  return batches;
}

std::vector<NamedTensors> Job::compute_batch(const Batch& batch) const {
  std::vector<NamedTensors> results(batch.members.size());
  for (const auto& [name, output] : model_.map(batch.inputs, batch.options)) {
    std::vector<Tensor> rows = output.unbind();
    for (size_t row = 0; row < rows.size(); ++row) results[row].emplace(name, std::move(rows[row]));
  }
  return results;
}

std::vector<std::optional<NamedTensors>> Job::compute_together(const std::vector<Sample>& samples) const {
  std::vector<std::optional<NamedTensors>> results(samples.size());
  try {
    for (const Batch& batch : collate(samples)) {
      std::vector<NamedTensors> computed = compute_batch(batch);
      for (size_t row = 0; row < computed.size(); ++row) results[batch.members[row]] = std::move(computed[row]);
    }
  } catch (const Error&) {
    // The samples that are left meet this error again, each under its own name.
  } catch (const std::bad_alloc&) {
    // One at a time they may fit.
  }
  return results;
}

NamedTensors Job::compute(const Sample& sample) const {
  if (sample.is_batch) return compute_saved_batch(*this, sample);
  // Only `map` has windows, but `run` spares a copy of the inputs and of the results.
  if (options_.window) return compute_batch(collate({sample}).front()).front();
  RunOptions options = run_options_;
  options.draw = sample.draw;
  return model_.run(sample.inputs, options);
}

Result Job::postprocess(const Sample& sample, const NamedTensors& outputs) const {
  return postprocess_each(sample, [&](const std::string& name) { return ModelOutput{outputs.at(name)}; });
}

Result Job::finish_alone(const Sample& sample) const {
  if (sample.is_batch || !options_.window || options_.postprocessing.empty())
    return postprocess(sample, compute(sample));
  const Batch batch = collate({sample}).front();
  const auto tiled = runtime::TiledOutput::plan(model_, batch.inputs, batch.options);
  NamedTensors outlines;
  for (const auto& [name, output] : tiled) outlines.emplace(name, output.outline());
  if (tiled.size() > 1 && bytes_in(outlines) <= most_held_scores) return postprocess(sample, compute(sample));
  return postprocess_each(sample, [&](const std::string& name) {
    return ModelOutput{outlines.at(name), tiled.at(name)};
  });
}

Result Job::postprocess_each(const Sample& sample, FunctionRef<ModelOutput(const std::string&)> output_named) const {
  const bool has_own_traits = has_open_ranks_ && !sample.is_batch;
  const std::vector<OutputTraits>& traits = has_own_traits ? traits_by_ranks_.at(ranks_of(sample)) : traits_;
  Result result;
  for (size_t position = 0; position < outputs_.size(); ++position) {
    const std::string& name = outputs_[position].name;
    const ModelOutput given = output_named(name);
    Tensor y = given.y;
    try {
      if (!sample.is_batch) y = postprocess_output(given, traits[position], sample, options_);
    } catch (const Error& error) {
      if (outputs_.size() == 1) throw;
      fail(error.kind(), "output \"{}\", which --outputs can leave out: {}", name, error.what());
    }
    if (sample.original && is_volume(position) && !result.preview) result.preview = image::preview(*sample.original, y);
    result.outputs.emplace_back(name, std::move(y));
  }
  return result;
}

}  // namespace serrate::job
