// Operators on a sequence whose length only a run tells. It is two tensors: all its elements, and a row for each shape.

#include <algorithm>

#include "base/fail.h"
#include "kernels/copy.h"
#include "ops/parts.h"

namespace serrate::ops {
namespace {

/// Inputs: a tensor, and the length of all pieces or of each.
class CutPieces : public Producer {
 public:
  explicit CutPieces(const Attributes& attributes)
      : axis_(attributes.get<int64_t>("axis")), keeps_axis_(attributes.flag("keepdims")) {}

  Types infer(const Inference& in) const override {
    in.expect_integers(1);
    in.expect_rank(1, 0, 1);
    if (in[1].rank() == 1) in.same(in.unknown(), in[0].shape[axis_], "the sum of the pieces' lengths and the whole");
    const std::optional<Lengths> step = in[1].rank() == 0 ? in[1].integers() : std::nullopt;
    const Expr count = in[1].rank() == 1                         ? in[1].shape[0]
                       : step && provably_at_most(1, (*step)[0]) ? floor_divide(in[0].shape[axis_] - 1, (*step)[0]) + 1
                                                                 : in.unknown();
    return {{in[0].dtype, {in[0].count()}}, {DType::int64, {count, std::ssize(in[0].shape) - (keeps_axis_ ? 0 : 1)}}};
  }

  std::vector<Constant> produce(const Call& call) const override {
    const Dims lengths = piece_lengths(call[0].shape[axis_], call[1]);
    const Constant elements = Constant::empty(call[0].dtype, {element_count(call[0].shape)});
    Dims shapes;
    std::byte* place = elements.data.get();
    int64_t start = 0;
    Dims shape = call[0].shape;
    for (const int64_t length : lengths) {
      shape[axis_] = length;
      const Strided piece = part_of(call[0], axis_, std::exchange(start, start + length), shape);
      kernels::copy(contiguous(place, piece.dtype, piece.shape), piece);
      place += element_count(piece.shape) * itemsize(piece.dtype);
      for (size_t axis = 0; axis < piece.shape.size(); ++axis) {
        if (keeps_axis_ || axis != axis_) shapes.push_back(piece.shape[axis]);
      }
    }
    Constant table = Constant::integers(shapes);
    table.shape = {std::ssize(lengths), std::ssize(call[0].shape) - (keeps_axis_ ? 0 : 1)};
    return {elements, table};
  }

  bool shape_reads(size_t input) const override { return input == 1; }

 private:
  static Dims piece_lengths(int64_t total, const Strided& split) {
    const Dims given = read_integers(split);
    if (split.shape.empty()) {
      if (given[0] < 1) fail(ErrorKind::value, "cannot cut pieces of length {}", given[0]);
      // An empty tensor can ask for an absurd number of pieces. One allocation for all their lengths then fails
      // quickly.
      Dims lengths(total / given[0], given[0]);
      if (total % given[0] != 0) lengths.push_back(total % given[0]);
      return lengths;
    }
    int64_t rest = total;
    for (const int64_t length : given) rest = length < 0 || length > rest ? -1 : rest - length;
    if (rest != 0) fail(ErrorKind::value, "cannot cut a length of {} into {}", total, shape_text(given));
    return given;
  }

  size_t axis_;
  bool keeps_axis_;
};

/// Inputs: the elements and the shapes.
class JoinPieces : public Producer {
 public:
  explicit JoinPieces(const Attributes& attributes) : axis_(attributes.get<int64_t>("axis")) {}

  Types infer(const Inference& in) const override {
    return {{in[0].dtype, in.unknown_shape(in[1].shape[1].constant())}};
  }

  std::vector<Constant> produce(const Call& call) const override {
    const auto count = static_cast<size_t>(call[1].shape[0]);
    const auto rank = static_cast<size_t>(call[1].shape[1]);
    if (count == 0) fail(ErrorKind::value, "cannot join an empty sequence");
    const Dims table = read_integers(call[1]);
    const auto shape_of = [&](size_t piece) {
      return Dims(std::span<const int64_t>(table).subspan(piece * rank, rank));
    };
    Dims shape = shape_of(0);
    for (size_t piece = 1; piece < count; ++piece) {
      Dims joined = shape_of(piece);
      shape[axis_] = joined[axis_] = checked_add(joined[axis_], shape[axis_]);
      if (joined == shape) continue;
      fail(ErrorKind::value, "cannot join shapes {} and {} along axis {}", shape_text(shape_of(0)),
           shape_text(shape_of(piece)), axis_);
    }
    if (std::ranges::any_of(table, [](int64_t length) { return length < 0; }) ||
        element_count(shape) != element_count(call[0].shape)) {
      fail(ErrorKind::value, "the shapes of a sequence do not fit its {} elements", element_count(call[0].shape));
    }
    const Constant result = Constant::empty(call[0].dtype, shape);
    const std::byte* place = call[0].data;
    int64_t start = 0;
    for (size_t piece = 0; piece < count; ++piece) {
      const int64_t length = table[piece * rank + axis_];
      const Strided target = part_of(result.block(), axis_, std::exchange(start, start + length), shape_of(piece));
      kernels::copy(target, contiguous(place, target.dtype, target.shape));
      place += element_count(target.shape) * itemsize(target.dtype);
    }
    return {result};
  }

 private:
  size_t axis_;
};

}  // namespace

Family sequence_operators() {
  return {
      {"cut_pieces", 2, 2, create<CutPieces>},
      {"join_pieces", 2, 2, create<JoinPieces>},
  };
}

}  // namespace serrate::ops
