#include "runtime/loaded_program.h"

#include <utility>

#include "base/fork_delay.h"
#include "base/parallel.h"
#include "graph/builder.h"

namespace serrate::runtime {
namespace {

/// Each holds its own packed weights.
constexpr size_t most_kept = 8;

}  // namespace

LoadedProgram::LoadedProgram(onnx::File file, const ModelOptions& options)
    : Program(file.optional_inputs.empty() ? std::exchange(file, {}) : file, options),
      file_(std::move(file)),
      options_(options) {
  for (const onnx::Declaration& input : file_.optional_inputs) optional_.insert(input.name);
}

std::shared_ptr<const Program> LoadedProgram::for_inputs(const NamedTensors& given, const NamedTensors& shared) const {
  Names names;
  for (const NamedTensors* tensors : {&given, &shared}) {
    for (const auto& [name, tensor] : *tensors) {
      if (optional_.contains(name)) names.insert(name);
    }
  }
  if (names.empty()) return {std::shared_ptr<const Program>(), this};
  const ForkDelay delay;
  const std::lock_guard lock(mutex_);
  if (const auto found = others_.find(names); found != others_.end()) return found->second;
  try {
    const ThreadScope scope(threads());
    const auto program = std::make_shared<const Program>(onnx::with_required_inputs(file_, names), options_);
    if (others_.size() == most_kept) others_.clear();
    return others_[names] = program;
  } catch (...) {
    graph::rethrow_at("cannot compile the model for the optional inputs that were given");
  }
}

}  // namespace serrate::runtime
