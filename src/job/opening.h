#pragma once

// Loading a job's model, and checking the options against it. Each function throws a `UsageError` for an option that
// does not fit the model.

#include <vector>

#include "graph/graph.h"
#include "job/options.h"
#include "job/postprocessing.h"
#include "job/preprocessing.h"
#include "runtime/signature.h"
#include "serrate/model.h"

namespace serrate::job {

/// Passes on the model's warnings and repairs.
Model open_model(const Options& options, Reporter& reporter);

/// As the job's samples meet the model: with one more axis if its window runs a model of images slice by slice.
runtime::Signature signature_for(const Model& model, const Options& options);

std::vector<ValueInfo> choose_outputs(const Model& model, const Options& options);
/// For a graph of the model and its signature, and the one that the samples meet.
std::vector<OutputTraits> find_traits(const graph::Graph& graph, const runtime::Signature& own,
                                      const runtime::Signature& seen, const std::vector<ValueInfo>& outputs,
                                      const Options& options);
InputContents find_contents(const Model& model);

}  // namespace serrate::job
