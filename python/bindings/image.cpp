#include "image.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "arguments.h"
#include "base/fail.h"
#include "serrate/image.h"

namespace serrate::python {
namespace {

using namespace nb::literals;

image::Mode to_mode(const std::optional<std::string>& mode) {
  if (!mode) return image::Mode::automatic;
  if (mode == "linear") return image::Mode::linear;
  if (mode == "nearest") return image::Mode::nearest;
  fail(ErrorKind::value, "expected the mode \"linear\" or \"nearest\", got \"{}\"", *mode);
}

template <class Number>
std::array<Number, 3> on_three_axes(const std::vector<Number>& numbers, std::string_view what) {
  if (numbers.size() == 1) return {numbers[0], numbers[0], numbers[0]};
  if (numbers.size() == 3) return {numbers[0], numbers[1], numbers[2]};
  fail(ErrorKind::value, "expected {} of one number or three, got {} numbers", what, numbers.size());
}

/// Runs a step without the GIL, on arguments that have been converted with it.
template <class Step, class... Arguments>
Tensor apply(Step step, nb::handle x, const Arguments&... arguments) {
  return without_gil([&, scans = to_tensor(x)] { return step(scans, arguments...); });
}

Tensor orient(nb::handle x, const std::string& axes) { return apply(image::orient, x, axes); }

Tensor resample(nb::handle x, nb::handle spacing, const std::optional<std::string>& mode, bool align_corners) {
  const auto lengths = to_tensor(spacing).flatten().tolist<std::vector<double>>();
  return apply(image::resample, x, on_three_axes(lengths, "a spacing"),
               image::ResampleOptions{to_mode(mode), align_corners});
}

Tensor resample_like(nb::handle x, nb::handle target, const std::optional<std::string>& mode) {
  return apply(image::resample_like, x, to_tensor(target), image::SampleOptions{to_mode(mode)});
}

Tensor resize(nb::handle x, nb::handle size, const std::optional<std::string>& mode) {
  return apply(image::resize, x, on_three_axes(to_integers(size), "a size"), image::SampleOptions{to_mode(mode)});
}

Tensor pad_or_crop(nb::handle x, nb::handle size) {
  return apply(image::pad_or_crop, x, on_three_axes(to_integers(size), "a size"));
}

Tensor crop_foreground(nb::handle x, nb::handle margin) {
  return apply(image::crop_foreground, x, on_three_axes(to_integers(margin), "a margin"));
}

Tensor scale_intensity(nb::handle x, std::optional<double> low, std::optional<double> high) {
  return apply(image::scale_intensity, x, image::IntensityRange{low, high});
}

Tensor normalize(nb::handle x, bool nonzero, bool per_channel) {
  return apply(image::normalize, x, image::NormalizeOptions{nonzero, per_channel});
}

Tensor largest_component(nb::handle x) { return apply(image::largest_component, x); }

Tensor restore(nb::handle y, const std::optional<std::string>& mode) {
  return apply(image::restore, y, image::SampleOptions{to_mode(mode)});
}

void bind_sampling(nb::module_& module) {
  module.def("resample", resample, "x"_a, "spacing"_a, "mode"_a = nb::none(), nb::kw_only(), "align_corners"_a = false,
             R"(Resample to a spacing in millimetres: one number, or three. Voxel 0 and the directions stay.

A length n becomes round((n - 1)·old/new + 1), with ties to even. "linear" gives float32, and "nearest" keeps the type.
By default labels get "nearest": bool, and integers that have few different values or form constant patches.
`align_corners=True` samples where MONAI does with that option, and the affine says where that is.

>>> sr.image.resample(sr.asarray([[[[0, 10]]]], affine=np.eye(4)), 0.5).tolist()
[[[[0.0, 5.0, 10.0]]]])");
  module.def("resample_like", resample_like, "x"_a, "target"_a, "mode"_a = nb::none(),
             R"(Resample onto the grid of another scan, or of each in a batch. Outside `x` it gives 0.

The modes and their default are those of `resample`.

>>> x = sr.asarray([[[[1, 2, 3]]]], affine=np.eye(4))
>>> sr.image.resample_like(x, x[..., ::-2], "nearest").tolist()
[[[[3, 1]]]])");
  module.def("resize", resize, "x"_a, "size"_a, "mode"_a = nb::none(),
             R"(Resample to a size over the same field of view, as PyTorch's `trilinear` and `nearest-exact` do.

The modes and their default are those of `resample`.

>>> sr.image.resize([[[[0, 4]]]], (1, 1, 4)).tolist()
[[[[0.0, 1.0, 3.0, 4.0]]]])");
  module.def("restore", restore, "y"_a, "mode"_a = nb::none(),
             R"(Resample onto the grid in `meta["source_shape"]` and `meta["source_affine"]`, in one step.

It is exact and keeps the type where the grids differ by flips, permutations and whole voxels. What was cut off comes
back as 0. The mode is by default "linear" for floats, and "nearest" for integers and bool.

>>> x = sr.asarray([[[[1, 2, 3]]]], affine=np.eye(4))
>>> sr.image.restore(sr.image.orient(x, "IAR")[:, 1:]).tolist()
[[[[1, 2, 0]]]])");
}

void bind_arranging_steps(nb::module_& module) {
  module.def("orient", orient, "x"_a, "axes"_a = "RAS",
             R"(Return a view whose axes run towards these sides: one each of L or R, P or A, and I or S.

A scan whose file has neither a qform nor an sform is a `ValueError`, until its `affine` is assigned.

>>> sr.image.orient(sr.asarray(np.zeros((1, 2, 3, 4)), affine=np.eye(4)), "AIL").shape
(1, 3, 4, 2))");
  module.def("pad_or_crop", pad_or_crop, "x"_a, "size"_a, R"(Pad with zeros or crop to a size, about the centre.

>>> sr.image.pad_or_crop([[[[1, 2]]]], (1, 1, 5)).tolist()
[[[[0, 1, 2, 0, 0]]]])");
  module.def("crop_foreground", crop_foreground, "x"_a, "margin"_a = 0,
             R"(Crop to the box of the voxels above 0 in any channel. A margin past the edge is zero-padded.

>>> sr.image.crop_foreground([[[[0, 5, 0, 7, 0]]]]).tolist()
[[[[5, 0, 7]]]])");
}

void bind_value_steps(nb::module_& module) {
  module.def("scale_intensity", scale_intensity, "x"_a, "low"_a = nb::none(), "high"_a = nb::none(),
             R"(Map a range, by default each sample's own, to 0..1 and clip. The result is float32.

>>> sr.image.scale_intensity([[[[-5, 5, 30]]]], 0, 10).tolist()
[[[[0.0, 0.5, 1.0]]]])");
  module.def("normalize", normalize, "x"_a, "nonzero"_a = false, "per_channel"_a = false,
             R"(Give each sample mean 0 and population deviation 1, in float32. A deviation of 0 counts as 1.

With `nonzero`, zeros neither count nor change.

>>> sr.image.normalize([[[[0, 2, 6]]]], nonzero=True).tolist()
[[[[0.0, -1.0, 1.0]]]])");
  module.def("largest_component", largest_component, "x"_a,
             R"(Keep the largest component of each label in each channel, with 26 neighbours. The rest becomes 0.

>>> sr.image.largest_component([[[[1, 0, 1, 1, 2]]]]).tolist()
[[[[0, 0, 1, 1, 2]]]])");
}

}  // namespace

void bind_image(nb::module_& module) {
  bind_arranging_steps(module);
  bind_matricize(module);
  bind_sampling(module);
  bind_value_steps(module);
}

}  // namespace serrate::python
