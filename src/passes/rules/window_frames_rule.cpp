// Audio models take a Fourier transform as a convolution of one channel, with a long kernel and a long stride. Seen as
// frames of samples it is an ordinary convolution. With 256 taps and a stride of 128, that has 128 channels and 2 taps.

#include <numeric>

#include "passes/fusion.h"

namespace serrate::passes {
namespace {

/// Fewer channels than this would not fill a vector.
constexpr int64_t shortest_frame = 16;

std::optional<ValueId> convolve_frames(const Match& match) {
  const graph::Value& weights = match["weights"];
  const graph::Lengths& shape = match["x"].shape;
  const ops::Attributes& settings = match.node().op->attributes();
  const auto* padding = settings.find<std::string>("auto_pad");
  const bool is_plain = settings.integers("pads", {0, 0}) == Dims{0, 0} &&
                        settings.integers("dilations", {1}) == Dims{1} &&
                        (padding == nullptr || *padding == "NOTSET" || *padding == "VALID");
  if (shape.size() != 3 || shape[1] != 1 || weights.data == nullptr || !is_plain || !ops::all_closed(shape))
    return std::nullopt;
  const int64_t taps = weights.shape[2].constant();
  const int64_t stride = settings.integers("strides", {1})[0];
  const int64_t frame = std::gcd(taps, stride);
  if (frame < shortest_frame) return std::nullopt;

  graph::Rewriter& target = match.target();
  const auto as_frames = [&](ValueId id, const graph::Expr& rows, const graph::Expr& frames) {
    const ValueId framed = target.add("view", {id}, {{"shape", graph::Lengths{rows, frames, frame}}});
    return target.add("transpose", {framed}, {{"perm", Dims{0, 2, 1}}});
  };
  // No window reaches the samples after the last whole frame.
  const graph::Expr frames = floor_divide(shape[2], frame);
  const ValueId end = target.add(
      "lengths", {}, {{"type", DType::int64}, {"shape", Dims{1}}, {"values", graph::Lengths{frames * frame}}});
  const ValueId reached = target.add("slice", {match.copy("x"), target.integers({0}), end, target.integers({2})});
  const graph::ValueIds inputs = {as_frames(reached, shape[0], frames),
                                  as_frames(match.copy("weights"), weights.shape[0], taps / frame), match.copy("bias")};
  return target.add("conv", inputs, {{"strides", Dims{stride / frame}}});
}

}  // namespace

Rule window_frames_rule() {
  return {"window_frames", op("conv", {any("x"), constant("weights"), any("bias")}), convolve_frames};
}

}  // namespace serrate::passes
