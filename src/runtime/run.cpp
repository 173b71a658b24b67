// One run of a model, as the ONNX standard defines it.

#include "base/parallel.h"
#include "runtime/arguments.h"
#include "runtime/failures.h"
#include "runtime/locating.h"
#include "runtime/plans/runner.h"
#include "runtime/variants.h"
#include "tensor/samples.h"

namespace serrate::runtime {

NamedTensors run(const Program& program, const NamedTensors& inputs, const RunOptions& options) {
  const ThreadScope threads(program.threads());
  const std::vector<const Tensor*> tensors = match_inputs(program.inputs(), inputs);
  const std::vector<size_t> outputs = match_outputs(program.outputs(), options.outputs);
  std::vector<Slot> slots;
  std::vector<kernels::Strided> blocks;
  for (size_t index = 0; index < tensors.size(); ++index) {
    const Slot& slot = slots.emplace_back(whole_input(program.inputs()[index], *tensors[index]));
    blocks.push_back(kernels::contiguous(slot.data.get(), slot.dtype, slot.shape(0)));
  }
  NamedTensors results;
  const auto run_variant = [&](const Program& variant) {
    Runner runner(variant.ladder(Feeds(blocks.size())), program.workspaces(), outputs, options.stop);
    std::vector<ops::Constant> values;
    try {
      values = runner.run(blocks);
    } catch (const graph::NodeError& error) {
      std::vector<Tensor> given;
      for (const Tensor* tensor : tensors) given.push_back(*tensor);
      throw_as_written(error, variant.imported(), outlines_of(given));
    }
    for (size_t index = 0; index < values.size(); ++index) {
      ops::Constant& value = values[index];
      results.emplace(variant.outputs()[outputs[index]].name,
                      tensor::from_dense(std::move(value.data), value.dtype, value.shape));
    }
    locate_results(variant, inputs, results);
  };
  if (program.variants() == nullptr) {
    run_variant(program);
  } else {
    program.variants()->find(run_variant);
  }
  return results;
}

}  // namespace serrate::runtime
