// Operators that read images at places that other inputs choose.

#include "base/fail.h"
#include "kernels/images/sampling.h"
#include "ops/axis_link.h"
#include "ops/operator.h"
#include "ops/shape_rules/convolving.h"

namespace serrate::ops {
namespace {

int64_t bounded(std::string_view name, int64_t value, int64_t least, int64_t most = INT32_MAX) {
  if (value < least || value > most)
    fail(ErrorKind::value, "expected {} from {} to {}, got {}", name, least, most, value);
  return value;
}

/// Inputs: the images, and a coordinate for each of their spatial axes at each place of the result.
class GridSample : public Operator {
 public:
  explicit GridSample(const Attributes& attributes)
      : how_{static_cast<kernels::GridSampling::Mode>(
                 attributes.choice("mode", {"linear", "nearest", "cubic", "bilinear", "nearest", "bicubic"}) % 3),
             static_cast<kernels::GridSampling::Outside>(
                 attributes.choice("padding_mode", {"zeros", "border", "reflection"})),
             attributes.flag("align_corners")} {}

  Types infer(const Inference& in) const override {
    in.expect_rank(0, 3, 5);
    in.expect_rank(1, in[0].rank(), in[0].rank());
    in.expect_floats(1);
    in.same(in[1].shape.back(), std::ssize(in[0].shape) - 2, "the numbers of coordinates and of spatial axes");
    Lengths shape = {in.same(in[0].shape[0], in[1].shape[0], "the numbers of images and of grids"), in[0].shape[1]};
    shape.insert(shape.end(), in[1].shape.begin() + 1, in[1].shape.end() - 1);
    return {{in[0].dtype, shape}};
  }

  void evaluate(const Call& call) const override { kernels::sample_grid(how_, call.out(), call[0], call[1]); }

 private:
  kernels::GridSampling how_;
};

/// Inputs: a matrix for each image, and the images' shape.
class AffineGrid : public Operator {
 public:
  explicit AffineGrid(const Attributes& attributes) : aligns_corners_(attributes.flag("align_corners")) {}

  Types infer(const Inference& in) const override {
    in.expect_floats(0);
    in.expect_rank(0, 3, 3);
    const int64_t rank = bounded("a shape with a number of axes", static_cast<int64_t>(in.list_size(1)), 3, 5) - 2;
    in.same(in[0].shape[1], rank, "the numbers of a matrix's rows and of spatial axes");
    in.same(in[0].shape[2], rank + 1, "the number of a matrix's columns and one more than that of spatial axes");
    const std::optional<Lengths> given = in[1].integers();
    Lengths shape = {given ? in.same(in[0].shape[0], (*given)[0], "the numbers of matrices and of images")
                           : in[0].shape[0]};
    for (int64_t k = 0; k < rank; ++k) {
      shape.push_back(given ? (*given)[2 + k] : in.unknown());
      if (shape.back().known().value_or(0) < 0)
        fail(ErrorKind::value, "expected lengths, got {}", lengths_text(*given));
    }
    shape.emplace_back(rank);
    return {{in[0].dtype, shape}};
  }

  void evaluate(const Call& call) const override { kernels::affine_grid(call.out(), call[0], aligns_corners_); }

  bool shape_reads(size_t input) const override { return input == 1; }

 private:
  bool aligns_corners_;
};

/// What the taps of a deformable convolution read, as channels for a pointwise one. Inputs: the data, the weights for
/// their shape, the offsets, and optionally a mask.
class DeformedTaps : public Operator {
 public:
  explicit DeformedTaps(const Attributes& attributes)
      : convolving_(false, attributes), groups_(bounded("offset_group", attributes.integer("offset_group", 1), 1)) {}

  Types infer(const Inference& in) const override {
    in.expect_floats(0);
    in.expect_rank(0, 3, 5);
    Type out{in.common_dtype(0, in.size() - 1), convolving_.result_shape(in, in[0].shape, in[1].shape)};
    if (in[0].shape[1].known().value_or(0) % groups_ != 0) {
      fail(ErrorKind::value, "{} channels cannot be split into {} offset groups", in[0].shape[1].text(), groups_);
    }
    const Expr taps = product(std::span(in[1].shape).subspan(2));
    for (size_t k = 2; k < in.size(); ++k) {
      in.expect_rank(k, out.rank(), out.rank());
      out.shape[1] = taps * groups_ * (k == 2 ? std::ssize(out.shape) - 2 : 1);
      for (size_t axis = 0; axis < out.rank(); ++axis) {
        in.same(out.shape[axis], in[k].shape[axis],
                k == 2 ? "the lengths that the offsets need and have" : "the lengths that the mask needs and has");
      }
    }
    out.shape[1] = in[0].shape[1] * taps;
    return {out};
  }

  void evaluate(const Call& call) const override {
    kernels::deformed_taps(convolving_.describe(call[0].shape, call[1].shape), groups_, call.out(), call[0], call[2],
                           call.has(3) ? call[3] : Strided());
  }

  std::optional<AxisLink> link(const AxisQuery& query) const override {
    std::optional<AxisLink> result = convolving_.link(query);
    // The offsets may point anywhere.
    if (result) result->sees_all = true;
    return result;
  }

 private:
  Convolving convolving_;
  int64_t groups_;
};

/// The shape rule for images and a table with `columns` numbers for each region.
Type pooled_regions(const Inference& in, int64_t columns, const Dims& bins) {
  in.expect_floats(0);
  in.expect_rank(0, 4, 4);
  in.expect_rank(1, 2, 2);
  in.same(in[1].shape[1], columns, "the numbers that a region has and needs");
  return {in.common_dtype(0, 1), {in[1].shape[0], in[0].shape[1], bins[0], bins[1]}};
}

/// Inputs: the images, the corners of each region, and its image.
class RoiAlign : public Operator {
 public:
  explicit RoiAlign(const Attributes& attributes)
      : bins_{bounded("output_height", attributes.integer("output_height", 1), 1),
              bounded("output_width", attributes.integer("output_width", 1), 1)},
        // Exporters write torchvision's -1 for 0.
        how_{attributes.number("spatial_scale", 1),
             bounded("sampling_ratio", std::max<int64_t>(attributes.integer("sampling_ratio", 0), 0), 0, 1024),
             attributes.choice("mode", {"avg", "max"}) == 1,
             attributes.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0} {}

  Types infer(const Inference& in) const override {
    Type out = pooled_regions(in, 4, bins_);
    in.expect_integers(2);
    in.expect_rank(2, 1, 1);
    out.shape[0] = in.same(out.shape[0], in[2].shape[0], "the numbers of regions and of their images");
    return {out};
  }

  void evaluate(const Call& call) const override {
    kernels::align_regions(how_, call.out(), call[0], call[1], call[2]);
  }

  double cost(const Inference& in, const Types& out) const override { return quadratic_cost(in, out); }

 private:
  Dims bins_;
  kernels::RegionSampling how_;
};

/// Inputs: the images, and the image and corners of each region.
class RoiPool : public Operator {
 public:
  explicit RoiPool(const Attributes& attributes)
      : bins_(attributes.get<Dims>("pooled_shape")), scale_(attributes.number("spatial_scale", 1)) {
    if (bins_.size() != 2) fail(ErrorKind::value, "expected a pooled_shape of 2 lengths, got {}", shape_text(bins_));
    for (const int64_t length : bins_) bounded("a pooled length", length, 1);
  }

  Types infer(const Inference& in) const override { return {pooled_regions(in, 5, bins_)}; }
  void evaluate(const Call& call) const override { kernels::pool_regions(scale_, call.out(), call[0], call[1]); }

  double cost(const Inference& in, const Types& out) const override { return quadratic_cost(in, out); }

 private:
  Dims bins_;
  double scale_;
};

}  // namespace

Family sampling_operators() {
  return {
      {"affine_grid", 2, 2, create<AffineGrid>}, {"deformed_taps", 3, 4, create<DeformedTaps>},
      {"grid_sample", 2, 2, create<GridSample>}, {"roi_align", 3, 3, create<RoiAlign>},
      {"roi_pool", 2, 2, create<RoiPool>},
  };
}

}  // namespace serrate::ops
