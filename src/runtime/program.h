#pragma once

#include <map>
#include <vector>

#include "backends/workspace.h"
#include "runtime/plan_cache.h"
#include "runtime/plans/draws.h"
#include "runtime/source.h"
#include "serrate/model.h"

namespace serrate::runtime {

/// All that a `Model` holds: its graph and its plans, which are in the cache, and what those plans share.
class Program {
 public:
  Program(onnx::File file, Source source, const ModelOptions& options, GraphEdit edit);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  /// Waits for the requests that were submitted.
  ~Program();
  /// Checks the options, and compiles the file that `read` gives. That may add to `source`.
  static std::shared_ptr<const Program> compile(FunctionRef<onnx::File()> read, const Source& source,
                                                const ModelOptions& options, const GraphEdit& edit = nullptr);
  /// As `Model::load`, for a caller that has the files or changes the graph.
  static Model load(Source source, const ModelOptions& options, const GraphEdit& edit = nullptr);
  static const Program& of(const Model& model) { return *model.program_; }

  /// The model as it was loaded.
  const Variant& loaded() const { return *cache_.loaded(); }
  const Signature& signature() const { return signature_; }
  /// The variant's own, with its batched outputs.
  static Signature signature_of(const Variant& variant);
  const Source& source() const { return source_; }
  const ModelOptions& options() const { return options_; }
  std::string explain() const;
  /// Why the precision that was asked for gains little or nothing here, if that is so.
  std::optional<std::string> shortfall() const;

  std::optional<int> threads() const { return options_.threads; }
  const PlanContext& context() const { return context_; }
  const PlanCache& cache() const { return cache_; }
  backends::WorkspacePool& workspaces() const { return workspaces_; }
  DrawCounter& draws() const { return draws_; }

 private:
  /// The plan that `map` takes for batches of the declared ranks.
  static const Plan& usual_map_plan(const Variant& variant);

  ModelOptions options_;
  Source source_;
  mutable DrawCounter draws_;
  PlanContext context_;
  PlanCache cache_;
  Signature signature_;
  mutable backends::WorkspacePool workspaces_;
};

/// For each plan, the operator of each node and the seconds that it took.
using Timings = std::map<const Plan*, std::vector<std::pair<std::string_view, double>>>;

NamedTensors run(const Program& program, const NamedTensors& inputs, const RunOptions& options);
NamedTensors map(const Program& program, const NamedTensors& batches, const MapOptions& options,
                 Timings* timings = nullptr);

}  // namespace serrate::runtime
