#pragma once

// A model applied to sample files: reading them as its inputs, and computing them in groups.

#include <cstdint>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "job/inputs.h"
#include "job/options.h"
#include "job/sample.h"
#include "job/sample_files.h"
#include "job/steps.h"
#include "serrate/model.h"

namespace serrate::job {

/// Samples that go through one call of `Model::map`.
struct Batch {
  /// Positions in the list of samples.
  std::vector<size_t> members;
  NamedTensors inputs;
  MapOptions options;
  /// Axis 0 is the model's own batch axis, rather than one more in front of its axes.
  bool on_model_axis = false;
};

class Job {
 public:
  /// Checks the options, loads the model, and passes on its warnings and repairs.
  Job(const Options& options, Reporter& reporter);

  const Options& options() const { return options_; }
  const Model& model() const { return model_; }
  /// The chosen ones.
  const std::vector<ValueInfo>& outputs() const { return outputs_; }
  /// Whether the output at this position has the three axes that NIfTI needs, and is more than a list of scores.
  bool is_volume(size_t output) const;
  void stop_with(std::stop_token stop) { run_options_.stop = std::move(stop); }

  /// Throws if the file cannot be the model's inputs. One thread may read while another does the rest.
  Sample read(const SampleFile& file);
  /// Applies the steps, and gives the inputs the model's ranks and types.
  void prepare(Sample& sample) const;

  /// One batch, or two if only some of the samples can lie along the model's batch axis.
  std::vector<Batch> collate(const std::vector<Sample>& samples) const;
  /// What `Model::run` gives for each of the batch's members, or for a sample alone.
  std::vector<NamedTensors> compute(const Batch& batch) const;
  NamedTensors compute(const Sample& sample) const;

  /// The outputs in order after the last steps, with or without the batch axis as the sample came.
  Result finish(const Sample& sample, const NamedTensors& outputs) const;

 private:
  Tensor finish_array(const Tensor& y, bool has_batch_axis) const;
  MapOptions map_options() const;
  bool leads_with_batch_axis(const ValueInfo& value) const;
  bool fits_model_axis(const Sample& sample) const;

  Options options_;
  std::vector<Step> steps_;
  Model model_;
  std::vector<ValueInfo> outputs_;
  std::set<std::string> batched_outputs_;
  RunOptions run_options_;
  InputReader reader_;
};

}  // namespace serrate::job
