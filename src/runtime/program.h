#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "onnx/importer.h"
#include "runtime/plans/ladder.h"
#include "runtime/plans/workspace.h"
#include "serrate/model.h"

namespace serrate::runtime {

class Variants;

/// All that a `Model` holds.
class Program {
 public:
  Program(onnx::File file, const ModelOptions& options);
  /// One of the `variants` of a file.
  Program(const onnx::File& file, const onnx::Decisions& known, const ModelOptions& options);
  ~Program();
  static const Program& of(const Model& model) { return *model.program_; }

  const graph::Graph& imported() const { return imported_; }
  const onnx::Decisions& assumed() const { return assumed_; }
  /// Null where the types tell every rank.
  const Variants* variants() const { return variants_.get(); }
  std::optional<int> threads() const { return threads_; }
  const std::vector<ValueInfo>& inputs() const { return inputs_; }
  const std::vector<ValueInfo>& outputs() const { return outputs_; }
  const std::vector<std::string>& repairs() const { return repairs_; }
  const std::string& text() const { return text_; }
  std::string explain() const;

  const Ladder& ladder(const Feeds& feeds) const;
  /// The one for batches of the declared ranks.
  const Plan& usual_map_plan() const;
  WorkspacePool& workspaces() const { return workspaces_; }

 private:
  Switches switches_;
  std::optional<int> threads_;
  DType precision_;
  graph::Graph imported_;
  onnx::Decisions assumed_;
  std::unique_ptr<Variants> variants_;
  std::vector<ValueInfo> inputs_;
  std::vector<ValueInfo> outputs_;
  std::vector<std::string> repairs_;
  std::string text_;

  mutable std::mutex mutex_;
  mutable std::map<Feeds, Ladder> ladders_;
  mutable WorkspacePool workspaces_;
};

/// For each plan, the operator of each node and the seconds that it took.
using Timings = std::map<const Plan*, std::vector<std::pair<std::string_view, double>>>;

NamedTensors run(const Program& program, const NamedTensors& inputs, const RunOptions& options);
NamedTensors map(const Program& program, const NamedTensors& batches, const MapOptions& options,
                 Timings* timings = nullptr);

}  // namespace serrate::runtime
