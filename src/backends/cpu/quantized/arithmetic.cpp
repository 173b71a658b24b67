// One operation on floats, with the conversions from and to bytes around it, as a single pass.

#include "backends/cpu/quantized/arithmetic.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/quantized/conversions.h"
#include "backends/cpu/quantized/quantized.h"

namespace serrate::backends::cpu {
namespace {

using graph::ValueId;
using kernels::ByteArithmetic;

/// The operators of `ByteArithmetic::Function`, in its order.
constexpr std::array<std::string_view, 5> function_names = {"copy", "add", "sub", "mul", "div"};

struct HeldArithmetic final : ops::Opaque {
  explicit HeldArithmetic(const ByteArithmetic& held) : arithmetic(held) {}
  std::string text() const override { return arithmetic_text(arithmetic); }

  ByteArithmetic arithmetic;
};

class Arithmetic final : public ops::Operator {
 public:
  explicit Arithmetic(const ByteArithmetic& computed)
      : Operator("arithmetic", {{"steps", std::make_shared<const HeldArithmetic>(computed)}}), arithmetic(computed) {}

  ops::Types infer(const ops::Inference& in) const override {
    return {{arithmetic.result_type(), in.broadcast(in[0].shape, in[in.size() - 1].shape)}};
  }
  void evaluate(const ops::Call& call) const override { arithmetic(call.out(), call[0], call.inputs.back()); }

  /// Elementwise operators share one packing rule, which takes any number of inputs.
  std::vector<ops::Rows> rows(const ops::Inference& in, const ops::Type& out) const override {
    static const ops::OperatorPointer sum = ops::make("add");
    return sum->rows(in, out);
  }

  const ByteArithmetic arithmetic;
};

/// An `arithmetic` node, to be changed and added.
struct ArithmeticDraft {
  ByteArithmetic arithmetic;
  graph::ValueIds inputs;

  /// The node that gives "x", if only the match reads that.
  static std::optional<ArithmeticDraft> find(const passes::Match& match) {
    const graph::Node* node = match.target().producer(match.copy("x"));
    const ByteArithmetic* found = arithmetic_of(node);
    if (found == nullptr || found->restores || match["x"].uses != 1) return std::nullopt;
    return ArithmeticDraft{*found, node->inputs};
  }

  ValueId add(const passes::Match& match) const {
    return match.target().add(std::make_shared<const Arithmetic>(arithmetic), inputs)[0];
  }
};

std::optional<ValueId> read_bytes(const passes::Match& match, ByteArithmetic::Function function) {
  ArithmeticDraft draft{{function}, copied_operands(match)};
  for (const size_t index : {0, 1}) {
    if (const auto conversion = find_whole_conversion(match.target(), draft.inputs[index], "dequantize")) {
      draft.arithmetic.operands[index] = conversion->each[0];
      draft.inputs[index] = conversion->data;
    }
  }
  return draft.inputs == copied_operands(match) ? std::nullopt : std::optional(draft.add(match));
}

std::optional<ValueId> fuse_arithmetic(const passes::Match& match) {
  const std::string_view name = match.node().op->name();
  if (const auto* found = std::ranges::find(function_names, name); found != function_names.end())
    return read_bytes(match, static_cast<ByteArithmetic::Function>(found - function_names.begin()));
  std::optional<ArithmeticDraft> draft = ArithmeticDraft::find(match);
  if (!draft || match["x"].dtype != DType::float32) return std::nullopt;
  if (name == "quantize") {
    const auto conversion = find_whole_conversion(match.target(), copied_result(match), "quantize");
    if (!conversion) return std::nullopt;
    draft->arithmetic.result = conversion->each[0];
    return draft->add(match);
  }
  const float bound = name == "relu" ? 0 : static_cast<float>(*match["bound"].scalar());
  if (std::isnan(bound)) return std::nullopt;
  for (float* end : {&draft->arithmetic.low, &draft->arithmetic.high})
    *end = name == "min" ? std::min(*end, bound) : std::max(*end, bound);
  return draft->add(match);
}

std::optional<ValueId> fuse_round_trip(const passes::Match& match) {
  const auto back = find_whole_conversion(match.target(), copied_result(match), "dequantize");
  if (!back || match["x"].uses != 1) return std::nullopt;
  std::optional<ArithmeticDraft> draft = ArithmeticDraft::find(match);
  if (const auto there = find_whole_conversion(match.target(), back->data, "quantize"))
    draft = {{.result = there->each[0]}, {there->data}};
  if (!draft || draft->arithmetic.result != back->each[0]) return std::nullopt;
  draft->arithmetic.restores = true;
  return draft->add(match);
}

}  // namespace

const ByteArithmetic* arithmetic_of(const graph::Node* node) {
  const auto* op = node != nullptr ? dynamic_cast<const Arithmetic*>(node->op.get()) : nullptr;
  return op != nullptr ? &op->arithmetic : nullptr;
}

std::string arithmetic_text(const ByteArithmetic& arithmetic) {
  std::string text(function_names.at(static_cast<size_t>(arithmetic.function)));
  if (arithmetic.clamps()) text += fmt::format("+clip[{}, {}]", arithmetic.low, arithmetic.high);
  if (kernels::is_byte(arithmetic.result.dtype)) text += "+quantize";
  return arithmetic.restores ? text + "+dequantize" : text;
}

passes::Rule arithmetic_rule() {
  using passes::any;
  using passes::op;
  const passes::Pattern x = any("x");
  std::vector<passes::Pattern> steps = {op("relu", {x}), op("quantize", {x, any(), any()})};
  for (const char* name : {"min", "max"}) steps.push_back(op(name, {x, passes::scalar("bound")}));
  for (const char* name : {"add", "sub", "mul", "div"}) steps.push_back(op(name, {any(), any()}));
  return {"byte_arithmetic", passes::either(steps), fuse_arithmetic, dequantizes};
}

passes::Rule round_trip_rule() {
  using passes::any;
  return {"round_trip", passes::op("dequantize", {any("x"), any(), any()}), fuse_round_trip, dequantizes};
}

}  // namespace serrate::backends::cpu
