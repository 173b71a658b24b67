#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "runtime/program.h"

namespace serrate::runtime {

/// The program that a `Model` holds. It takes an optional input for a weight, and so a call that gives one needs
/// another.
class LoadedProgram : public Program {
 public:
  LoadedProgram(onnx::File file, const ModelOptions& options);

  /// Itself, or the one that takes the optional inputs among these. Safe to call from several threads.
  std::shared_ptr<const Program> for_inputs(const NamedTensors& given, const NamedTensors& shared = {}) const;

 private:
  using Names = std::set<std::string>;

  /// Empty unless it has optional inputs.
  onnx::File file_;
  Names optional_;
  ModelOptions options_;
  mutable std::mutex mutex_;
  mutable std::map<Names, std::shared_ptr<const Program>> others_;
};

}  // namespace serrate::runtime
