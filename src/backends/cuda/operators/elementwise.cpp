// Elementwise operators, alone or in chains. A kernel is compiled for each formula.

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "backends/cuda/kernels/walk.h"
#include "backends/cuda/lowering.h"
#include "backends/cuda/operators/chains.h"
#include "backends/cuda/walks.h"
#include "base/types.h"

namespace serrate::backends::cuda {
namespace {

enum FunctionTraits : unsigned {
  /// Its result can be far larger than its operands, so it is not stored in 16 bits.
  grows = 1,
  has_alpha_and_beta = 2,
  /// It is given the fault flag.
  checks = 4,
  /// With attributes it is not elementwise, or rounds in another way.
  only_plain = 8,
};

/// The functions of kernels/functions.cuh.
const std::map<std::string_view, unsigned>& function_table() {
  static const auto table = [] {
    std::map<std::string_view, unsigned> traits = {{"div", grows | checks}, {"whole_numbers", checks}};
    for (const char* name :
         {"neg",     "abs",    "sign",    "relu",       "floor",       "ceil",       "round",   "sqrt",
          "sin",     "cos",    "asin",    "acos",       "atan",        "asinh",      "acosh",   "atanh",
          "tanh",    "erf",    "sigmoid", "softplus",   "gelu",        "gelu_tanh",  "not",     "bit_not",
          "is_nan",  "add",    "sub",     "mul",        "mod",         "fmod",       "min",     "max",
          "and",     "or",     "xor",     "equal",      "less",        "less_equal", "greater", "greater_equal",
          "bit_and", "bit_or", "bit_xor", "shift_left", "shift_right", "prelu",      "where"}) {
      traits[name] = 0;
    }
    for (const char* name : {"quantize", "dequantize"}) traits[name] = grows | only_plain;
    for (const char* name : {"reciprocal", "exp", "expm1", "log", "log1p", "tan", "sinh", "cosh", "pow", "cast"})
      traits[name] = grows;
    for (const char* name : {"leaky_relu", "selu", "celu", "hard_sigmoid", "hard_swish", "swish", "mish", "softsign",
                             "thresholded_relu", "shrink"}) {
      traits[name] = has_alpha_and_beta;
    }
    return traits;
  }();
  return table;
}

unsigned traits_of(const Formula::Step& step) { return function_table().at(step.op->name()); }

std::string call_text(const Formula::Step& step) {
  std::vector<std::string> arguments;
  for (const int operand : step.operands) {
    arguments.push_back(operand >= 0 ? fmt::format("IN({})", operand + 1) : fmt::format("step{}", ~operand));
  }
  if ((traits_of(step) & has_alpha_and_beta) != 0) {
    for (const char* setting : {"alpha", "beta"}) {
      arguments.push_back(fmt::format("Computed<{}>({})", kernel_type(step.result),
                                      kernel_literal(step.op->attributes().number(setting, 0))));
    }
  }
  if ((traits_of(step) & checks) != 0) arguments.emplace_back("args.fault");
  return fmt::format("f_{}({})", step.op->name(), fmt::join(arguments, ", "));
}

/// 16 bits if all that is computed comes in them, and nothing in the formula outgrows them.
DType result_type(const Lowering& node, const Formula& formula) {
  std::vector<size_t> floats;
  for (size_t input = 0; input < node.size(); ++input) {
    if (node[input].dtype == DType::float32) floats.push_back(input);
  }
  const auto can_outgrow = [&](const Formula::Step& step) {
    const bool is_square = step.op->name() == "mul" && step.operands[0] == step.operands[1];
    return is_square || (traits_of(step) & grows) != 0;
  };
  const DType typed = node.result().dtype;
  if (typed != DType::float32 || floats.empty() || std::ranges::any_of(formula.steps, can_outgrow)) return typed;
  return node.common_stored(floats);
}

std::optional<Lowered> lower_elementwise(const Lowering& node) {
  if (node.op().name() != chain_name && !has_function(node.op())) return std::nullopt;
  const Formula formula = formula_of(node.graph(), node.node());
  Lowered lowered = node.as_typed();
  lowered.results[0] = result_type(node, formula);
  std::string loads;
  for (size_t input = 0; input < node.size(); ++input) {
    lowered.inputs[input].dtype = node.stored(input);
    loads += fmt::format("LOAD({}, {}) ", input + 1, kernel_type(node.stored(input)));
  }
  std::string text;
  for (size_t index = 0; index + 1 < formula.steps.size(); ++index) {
    const Formula::Step& step = formula.steps[index];
    text += fmt::format("STEP(step{}, {}, {}) ", index, kernel_type(step.result), call_text(step));
  }
  const Kernel kernel = node.kernel("elementwise.cu", "elementwise",
                                    {{"OUT", kernel_type(lowered.results[0])},
                                     {"INPUTS", std::to_string(node.size())},
                                     {"LOADS", loads},
                                     {"FORMULA", fmt::format("{}RESULT({})", text, call_text(formula.steps.back()))}});
  lowered.takes_offsets = true;
  lowered.launch = [kernel](const ops::Call& chunk, Stream& stream) {
    WalkTable walks(gpu::walk_lanes);
    Samples(chunk).for_each([&](const ops::Call& call) {
      Walk walk(call.out().shape);
      walk.add(call.out());
      for (const Strided& input : call.inputs) walk.add(input);
      walks.add(std::move(walk));
    });
    const gpu::WalkArguments arguments{walks.finish(stream), stream.fault_flag()};
    stream.launch(kernel, stream.grid_over(arguments.table.items), arguments);
  };
  return lowered;
}

}  // namespace

bool has_function(const ops::Operator& op) {
  const auto found = function_table().find(op.name());
  return found != function_table().end() && ((found->second & only_plain) == 0 || op.attributes().key().empty());
}

Lowerings elementwise_lowerings() {
  Lowerings table = {{chain_name, lower_elementwise}};
  for (const auto& [name, traits] : function_table()) table.push_back({name, lower_elementwise});
  return table;
}

}  // namespace serrate::backends::cuda
