// One run of a model, as the ONNX standard defines it.

#include "base/parallel.h"
#include "runtime/arguments.h"
#include "runtime/execute.h"
#include "runtime/locating.h"
#include "tensor/samples.h"

namespace serrate::runtime {

NamedTensors run(const Program& program, const NamedTensors& inputs, const RunOptions& options) {
  const ThreadScope threads(program.threads());
  const VariantPointer variant = program.cache().variant_for(inputs);
  const Signature& signature = variant->signature();
  const std::vector<const Tensor*> tensors = match_inputs(signature.inputs(), inputs);
  const std::vector<size_t> outputs = match_outputs(signature.outputs(), options.outputs);
  std::vector<ops::Constant> values(tensors.size());
  for (size_t index = 0; index < tensors.size(); ++index) {
    values[index] = whole_input(signature.inputs()[index], *tensors[index]);
  }
  const Draws draws =
      program.draws().take(1, options.draw ? std::span(&*options.draw, 1) : std::span<const uint64_t>());
  Execution execution = execute(program, variant, values, draws, outputs, options.stop);
  // The results get no records, since the model may have moved or mixed the rows of its inputs.
  NamedTensors results;
  for (size_t index = 0; index < outputs.size(); ++index) {
    ops::Constant& value = execution.results[index];
    results.emplace(signature.outputs()[outputs[index]].name,
                    tensor::from_dense(std::move(value.data), value.dtype, value.shape));
  }
  for (auto& [name, result] : results) {
    for (const auto& [input_name, input] : inputs) tensor::remember_input(result, input);
  }
  locate_results(*execution.variant, inputs, results);
  return results;
}

}  // namespace serrate::runtime
