// Operators that give elements another shape, or copy them to places that depend on shapes alone.

#include <algorithm>

#include "backends/cuda/kernels/walk.h"
#include "backends/cuda/lowering.h"
#include "backends/cuda/operators/block_copier.h"
#include "backends/cuda/walks.h"
#include "ops/shape_rules/padding.h"

namespace serrate::backends::cuda {
namespace {

void copy_input(const ops::Call& call, Stream& stream) {
  stream.copy(call.out().data, call[0].data, element_count(call.out().shape) * itemsize(call.out().dtype));
}

/// It is launched only where it cannot be a view: when each sample gets a value that they share.
std::optional<Lowered> lower_view(const Lowering& node) {
  Lowered lowered = node.moving({0});
  lowered.follows_input = true;
  lowered.launch = copy_input;
  return lowered;
}

std::optional<Lowered> lower_guard(const Lowering& node) {
  Lowered lowered = *lower_view(node);
  lowered.inputs[1].place = Place::host;
  const symbolic::Range range{node.attributes().get<int64_t>("least"), node.attributes().integer("most", INT64_MAX)};
  lowered.launch = [range](const ops::Call& call, Stream& stream) {
    const Dims numbers = ops::read_integers(call[1]);
    if (!std::ranges::all_of(numbers, [&](int64_t number) { return range.contains(number); })) *stream.fault_flag() = 1;
    copy_input(call, stream);
  };
  return lowered;
}

std::optional<Lowered> lower_copying(const Lowering& node) {
  std::vector<size_t> moved;
  for (size_t input = 0; input < node.size(); ++input) {
    if (node.op().moves(input)) moved.push_back(input);
  }
  Lowered lowered = node.moving(moved, node.node().outputs.size());
  lowered.takes_offsets = true;
  lowered.launch = [op = std::dynamic_pointer_cast<const ops::Copying>(node.node().op),
                    copier = BlockCopier(node.target().gpu, lowered.results[0])](const ops::Call& chunk,
                                                                                 Stream& stream) {
    copier.copy(stream, [&](ops::Copying::Copy copy) {
      Samples(chunk).for_each([&](const ops::Call& call) { op->for_each_copy(call, copy); });
    });
  };
  return lowered;
}

/// Adds a sample's row for kernels/pad.cu. Returns false if an axis has nothing left for a border to continue.
bool add_padded(TableBuilder& table, const ops::Call& call) {
  const Strided& in = call[0];
  const Dims before = ops::pads_before(call);
  std::vector<int64_t> row = {start_of(call.out()), start_of(in), call.has(2) ? start_of(call[2]) : 0};
  bool has_elements = true;
  for (size_t axis = before.size(); axis-- > 0;) {
    // What falls outside the result is cut off first.
    const int64_t length = call.out().shape[axis];
    const int64_t first = std::max<int64_t>(-before[axis], 0);
    const int64_t kept = std::max<int64_t>(std::min(in.shape[axis], length - before[axis]) - first, 0);
    row[1] += first * in.strides[axis];
    row.insert(row.end(), {length, before[axis] + first, kept, in.strides[axis]});
    has_elements = has_elements && kept > 0;
  }
  const int64_t count = element_count(call.out().shape);
  table.add(count, row);
  return has_elements || count == 0;
}

std::optional<Lowered> lower_pad(const Lowering& node) {
  Lowered lowered = node.moving({0, 2});
  const size_t border = node.attributes().choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Kernel kernel =
      node.kernel("pad.cu", "pad", {{"ELEMENT", kernel_bits(lowered.results[0])}, {"BORDER", std::to_string(border)}});
  lowered.takes_offsets = true;
  lowered.launch = [kernel, border](const ops::Call& chunk, Stream& stream) {
    TableBuilder table;
    bool can_pad = true;
    Samples(chunk).for_each(
        [&](const ops::Call& call) { can_pad = (add_padded(table, call) || border == 0) && can_pad; });
    if (!can_pad) {
      *stream.fault_flag() = 1;
      return;
    }
    stream.launch(kernel, stream.grid_over(table.items()), gpu::WalkArguments{table.finish(stream), nullptr});
  };
  return lowered;
}

}  // namespace

Lowerings movement_lowerings() {
  return {
      {"view", lower_view},      {"reshape", lower_view},           {"flatten", lower_view},
      {"squeeze", lower_view},   {"unsqueeze", lower_view},         {"identity", lower_view},
      {"guard", lower_guard},    {"transpose", lower_copying},      {"diagonal", lower_copying},
      {"expand", lower_copying}, {"tile", lower_copying},           {"concat", lower_copying},
      {"split", lower_copying},  {"slice", lower_copying},          {"append_to_cache", lower_copying},
      {"pad", lower_pad},        {"depth_to_space", lower_copying}, {"space_to_depth", lower_copying},
  };
}

}  // namespace serrate::backends::cuda
