#include "ops/shape_rules/given.h"

#include "base/fail.h"

namespace serrate::ops {

Expr given_length(const Inference& in, size_t index, std::string_view what, int64_t least) {
  in.expect_integers(index);
  in.same(in[index].count(), 1, fmt::format("the number of elements in {} and 1", what));
  const std::optional<Lengths> elements = in[index].integers();
  if (!elements) return in.unknown() + least;
  const Expr& length = elements->front();
  if (const std::optional<int64_t> number = length.known();
      number && (*number < least || *number > symbolic::longest)) {
    fail(ErrorKind::value, "expected {} from {} to {}, got {}", what, least, symbolic::longest, *number);
  }
  // A length below `least` fails when the node runs, so later shape rules may assume that it is not.
  return max(length, least);
}

double given_number(const Call& call, size_t index) {
  const Strided& block = call[index];
  const std::optional<double> value = Operand{{block.dtype, to_lengths(block.shape)}, block.data}.scalar();
  if (!value) fail(ErrorKind::value, "expected one number as input {}, got {}", index, shape_text(block.shape));
  return *value;
}

}  // namespace serrate::ops
