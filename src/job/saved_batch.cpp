#include "job/saved_batch.h"

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/function_ref.h"
#include "job/conversion.h"
#include "job/group.h"
#include "ops/draw.h"

namespace serrate::job {
namespace {

/// Without steps nothing needs a tensor for each sample, so the batch goes to the model as it is.
NamedTensors compute_whole(const Job& job, const Sample& batch, int64_t count) {
  const NamedTensors& inputs = batch.inputs;
  NamedTensors batches;
  bool lacks_batch_axis = false;
  for (const ValueInfo* input : job.inputs_among(inputs)) {
    const Tensor& x = batches[input->name] = convert_safely(inputs.at(input->name), *input);
    lacks_batch_axis = lacks_batch_axis || x.ndim() == std::ssize(input->shape);
  }
  job.check_blending({});
  MapOptions options = job.map_options();
  for (int64_t index = 0; index < count; ++index) options.draws.push_back(ops::derived_key(batch.draw, index));
  for (size_t output = 0; output < job.outputs().size(); ++output) {
    if (lacks_batch_axis && job.traits(output).has_batch_axis) options.out_axes[job.outputs()[output].name] = 0;
  }
  return job.model().map(batches, options);
}

void as_sample(int64_t index, FunctionRef<void()> work) {
  try {
    work();
  } catch (const Error& error) {
    fail_sample(index, error.kind(), "sample {} of the batch: {}", index, error.what());
  }
}

/// Each sample takes the route of a file of its own, in the same groups.
NamedTensors compute_in_groups(const Job& job, const Sample& batch, int64_t count) {
  std::map<std::string, std::vector<Tensor>> rows;
  Group group;
  for (int64_t next = 0; next < count; group.clear()) {
    const int64_t first = next;
    for (; next < count && !group.full(); ++next) {
      Sample sample = sample_of_batch(batch, next);
      as_sample(next, [&] { job.prepare(sample); });
      group.add(std::move(sample));
    }
    std::vector<std::optional<NamedTensors>> together = job.compute_together(group.samples());
    for (int64_t index = first; index < next; ++index) {
      as_sample(index, [&] {
        const Sample& sample = group.samples()[index - first];
        std::optional<NamedTensors> outputs = std::exchange(together[index - first], std::nullopt);
        if (!outputs) outputs = job.compute(sample);
        group.observe(sample, *outputs);
        for (auto& [name, y] : job.postprocess(sample, *outputs).outputs) rows[name].push_back(std::move(y));
      });
    }
  }
  NamedTensors outputs;
  for (const auto& [name, samples] : rows) outputs.emplace(name, stack(samples));
  return outputs;
}

}  // namespace

int64_t count_samples(const NamedTensors& inputs) {
  const auto& [first_name, first] = *inputs.begin();
  for (const auto& [name, x] : inputs) {
    if (x.ndim() == 0) fail(ErrorKind::value, "input \"{}\": expected an axis of samples, got shape ()", name);
    if (x.size(0) == first.size(0)) continue;
    fail(ErrorKind::value, R"(expected one number of samples, got {} in "{}" and {} in "{}")", first.size(0),
         first_name, x.size(0), name);
  }
  return first.size(0);
}

Sample sample_of_batch(const Sample& batch, int64_t index) {
  Sample sample;
  sample.is_from_batch = true;
  sample.draw = ops::derived_key(batch.draw, index);
  for (const auto& [name, x] : batch.inputs) sample.inputs.emplace(name, x.index({index}));
  return sample;
}

NamedTensors compute_saved_batch(const Job& job, const Sample& batch) {
  const int64_t count = count_samples(batch.inputs);
  return count > 0 && (job.has_steps() || job.has_open_ranks()) ? compute_in_groups(job, batch, count)
                                                                : compute_whole(job, batch, count);
}

}  // namespace serrate::job
