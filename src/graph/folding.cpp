#include "graph/folding.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "base/types.h"
#include "graph/budget.h"
#include "graph/control.h"

namespace serrate::graph {
namespace {

using ops::Constant;
using ops::Lengths;

/// A result of up to this many elements is kept, however small the inputs are.
constexpr int64_t modest_count = 1 << 20;

/// Lengths and axes are folded whatever is left of the budget, since types depend on them.
constexpr double free_bytes = 4096;

Strided block_of(const ops::Operand& operand) {
  return contiguous(operand.data, operand.dtype, *ops::to_numbers(operand.shape));
}

std::vector<Constant> evaluate(const ops::Operator& op, std::span<const Strided> inputs, const ops::Types& types) {
  std::vector<Constant> results;
  std::vector<Strided> outputs;
  for (const ops::Type& type : types) {
    outputs.push_back(results.emplace_back(Constant::empty(type.dtype, *ops::to_numbers(type.shape))).block());
  }
  op.evaluate({inputs, outputs, {}});
  return results;
}

/// Moves expressions as the operator moves elements, by running it on their places in a list.
std::optional<std::vector<Lengths>> move_contents(const ops::Operator& op, const ops::Inference& in, ops::Types types) {
  Lengths moved;
  std::vector<Constant> places;
  std::vector<Strided> inputs(in.size());
  for (size_t index = 0; index < in.size(); ++index) {
    if (!in.has(index)) continue;
    if (!op.moves(index)) {
      if (in[index].data == nullptr) return std::nullopt;
      inputs[index] = block_of(in[index]);
      continue;
    }
    const std::optional<Lengths> elements = in[index].integers();
    if (!elements) return std::nullopt;
    inputs[index] = places.emplace_back(Constant::empty(DType::int64, *ops::to_numbers(in[index].shape))).block();
    std::iota(inputs[index].as<int64_t>(), inputs[index].as<int64_t>() + elements->size(), std::ssize(moved));
    moved.insert(moved.end(), elements->begin(), elements->end());
  }
  if (places.empty()) return std::nullopt;
  for (ops::Type& type : types) type.dtype = DType::int64;
  std::vector<Lengths> results;
  for (const Constant& result : evaluate(op, inputs, types)) {
    Lengths& elements = results.emplace_back();
    for (const int64_t place : ops::read_integers(result.block())) elements.push_back(moved[place]);
  }
  return results;
}

}  // namespace

std::optional<std::vector<Constant>> fold_constants(const ops::Operator& op, const ops::Inference& in,
                                                    const ops::Types& types) {
  if (in.size() == 0 || dynamic_cast<const Control*>(&op) != nullptr) return std::nullopt;
  std::vector<Strided> inputs(in.size());
  int64_t given = 0;
  for (size_t index = 0; index < in.size(); ++index) {
    if (!in.has(index)) continue;
    if (in[index].data == nullptr) return std::nullopt;
    inputs[index] = block_of(in[index]);
    given += element_count(inputs[index].shape);
  }
  // A byte of packed weights holds up to eight.
  if (op.widens_weights(in)) given *= 8;
  const auto* producer = dynamic_cast<const ops::Producer*>(&op);
  const auto is_modest = [&](const ops::Type& type) {
    const std::optional<Dims> shape = ops::to_numbers(type.shape);
    return shape && element_count(*shape) <= std::max(given, modest_count);
  };
  if (producer == nullptr && !std::all_of(types.begin(), types.end(), is_modest)) return std::nullopt;
  if (const double cost = op.cost(in, types); cost > free_bytes && !try_spending_bytes(cost)) return std::nullopt;
  return producer != nullptr ? producer->produce({inputs, {}, {}}) : evaluate(op, inputs, types);
}

std::optional<std::vector<Lengths>> fold_contents(const ops::Operator& op, const ops::Inference& in,
                                                  const ops::Types& types) {
  for (const ops::Type& type : types) {
    const std::optional<Dims> shape = ops::to_numbers(type.shape);
    if (is_float(type.dtype) || !shape || element_count(*shape) > ops::most_contents) return std::nullopt;
  }
  try {
    if (std::optional<Lengths> elements = op.contents(in, types[0])) return std::vector<Lengths>(1, *elements);
  } catch (const Error&) {
    return std::nullopt;  // A coefficient overflowed; at run time the integers wrap.
  }
  return move_contents(op, in, types);
}

}  // namespace serrate::graph
