#include "image/matricize.h"

#include <algorithm>

#include "base/fail.h"
#include "base/types.h"
#include "kernels/images/patches.h"
#include "tensor/elements.h"
#include "tensor/layout/by_value.h"

namespace serrate::image {
namespace {

using kernels::Patches;
using tensor::Formula;
using tensor::Layout;
using tensor::only;
using tensor::Structure;

constexpr int most_spatial_axes = 3;

/// The axes that an image lacks come first, and hold `absent`.
Patches::Triple on_three_axes(const Matricize::PerAxis& numbers, int axes, int64_t absent, std::string_view what) {
  if (numbers.size() != 1 && std::ssize(numbers) != axes) {
    fail(ErrorKind::value, "expected {} of one number, or one for each of the {} spatial axes, got {}", what, axes,
         shape_text(numbers));
  }
  Patches::Triple triple{absent, absent, absent};
  for (int axis = 0; axis < axes; ++axis) triple[most_spatial_axes - axes + axis] = numbers[axis % numbers.size()];
  return triple;
}

Patches plan(const Matricize& op, const Structure& x) {
  const int axes = x.rank() - 2;
  if (axes < 1 || axes > most_spatial_axes) {
    fail(ErrorKind::value, "expected a batch (B, C, S1..Sn) with 1 to 3 spatial axes to matricize, got shape {}",
         x.text());
  }
  Patches patches{.volumes = std::vector<Patches::Triple>(x[0].length.constant(), {1, 1, 1}),
                  .channels = one_length(x, 1, "matricize"),
                  .head_channels = op.head_dim(),
                  .patch = on_three_axes(op.patch_size(), axes, 1, "a patch size")};
  if (patches.channels % op.head_dim() != 0) {
    fail(ErrorKind::value, "expected channels that are a multiple of head_dim {}, got {} in shape {}", op.head_dim(),
         patches.channels, x.text());
  }
  for (const Matricize::PerAxis& shift : op.shifts())
    patches.shifts.push_back(on_three_axes(shift, axes, 0, "a shift"));
  for (int number = 2; number < x.rank(); ++number) {
    const int place = number - x.rank() + most_spatial_axes;
    const Structure own = arrange(x, std::array{0, number}, "matricize");
    const std::vector<int64_t> lengths = own.tabulate(only(own[0].id), own[1].length);
    for (size_t sample = 0; sample < lengths.size(); ++sample) {
      patches.volumes[sample][place] = lengths[sample];
      if (lengths[sample] % patches.patch[place] == 0) continue;
      fail(ErrorKind::value, "expected a multiple of the patch size {} as the length of axis {}, got {} in sample {}",
           patches.patch[place], number, lengths[sample], sample);
    }
  }
  return patches;
}

int64_t patch_count(const Patches& patches, const Patches::Triple& lengths) {
  return element_count(
      Dims{lengths[0] / patches.patch[0], lengths[1] / patches.patch[1], lengths[2] / patches.patch[2]});
}

/// The sample of each row, as a formula over axis 0.
Formula sample_of_row(const Patches& patches) {
  const int64_t heads = patches.channels / patches.head_channels;
  const int64_t samples = std::ssize(patches.volumes);
  std::vector<int64_t> table(element_count(Dims{std::ssize(patches.shifts), samples, heads}));
  for (int64_t row = 0; row < std::ssize(table); ++row) table[row] = row / heads % samples;
  return Formula::lookup(tensor::Table(std::move(table)), Formula::coordinate(0));
}

Structure cut_structure(const Patches& patches, const Structure& x) {
  const int64_t heads = patches.channels / patches.head_channels;
  Structure y(Dims{element_count(Dims{std::ssize(patches.shifts), std::ssize(patches.volumes), heads})});
  if (std::any_of(x.begin() + 2, x.end(), [](const tensor::Axis& axis) { return axis.is_ragged(); })) {
    std::vector<int64_t> counts = y.tabulate(only(0), sample_of_row(patches));
    for (int64_t& count : counts) count = patch_count(patches, patches.volumes[count]);
    y.push_back({1, y.lookup(only(0), std::move(counts))});
  } else {
    Patches::Triple lengths{1, 1, 1};
    std::transform(x.begin() + 2, x.end(), lengths.end() - (x.rank() - 2),
                   [](const tensor::Axis& axis) { return axis.length.constant(); });
    y.push_back({1, patch_count(patches, lengths)});
  }
  y.push_back({2, patches.head_channels});
  y.push_back({3, element_count(patches.patch)});
  return y;
}

Layout cut_layout(const Patches& patches, const Layout& x) {
  const tensor::AxisId samples = x.structure[0].id;
  std::vector<tensor::Entry> entries = x.metadata.without_axes(x.structure, ~only(samples)).entries(x.structure);
  tensor::Substitution to_rows;
  if (!entries.empty()) to_rows.replace(samples, sample_of_row(patches));
  for (tensor::Entry& entry : entries) {
    const tensor::Placement& old = entry.placement;
    entry.placement = {old.axes == 0 ? 0 : only(0), old.sample_axes == 0 ? 0 : only(0), to_rows(old.row)};
  }
  return contiguous_layout(cut_structure(patches, x.structure), tensor::Metadata(std::move(entries)));
}

Layout joined_layout(const Patches& patches, const Structure& y, const Layout& like) {
  const Structure expected = cut_structure(patches, like.structure);
  if (y.rank() != expected.rank()) {
    fail(ErrorKind::value, "expected windows of shape {} for like of shape {}, got shape {}", expected.text(),
         like.structure.text(), y.text());
  }
  if (const auto mismatch = compare_lengths(expected, y)) {
    fail(ErrorKind::value,
         "expected windows of shape {} for like of shape {}, got {}: axis {} has the length {}, not {}",
         expected.text(), like.structure.text(), y.text(), mismatch->number, mismatch->second, mismatch->first);
  }
  return contiguous_layout(like.structure, like.metadata);
}

}  // namespace

Layout matricized(const Matricize& op, const Layout& x) { return cut_layout(plan(op, x.structure), x); }

Layout unmatricized(const Matricize& op, const Layout& y, const Layout& like) {
  return joined_layout(plan(op, like.structure), y.structure, like);
}

Matricize::Matricize(int64_t head_dim, PerAxis patch_size, std::optional<std::vector<PerAxis>> shifts)
    : head_dim_(head_dim), patch_size_(std::move(patch_size)) {
  const auto has_usable_count = [](const PerAxis& numbers) {
    return !numbers.empty() && numbers.size() <= most_spatial_axes;
  };
  if (head_dim < 1) fail(ErrorKind::value, "expected a head_dim of at least 1, got {}", head_dim);
  if (!has_usable_count(patch_size_) || *std::min_element(patch_size_.begin(), patch_size_.end()) < 1) {
    fail(ErrorKind::value, "expected a patch size of 1 to 3 positive numbers, got {}", shape_text(patch_size_));
  }
  PerAxis half = patch_size_;
  for (int64_t& length : half) length /= 2;
  shifts_ = shifts.value_or(std::vector<PerAxis>{PerAxis{0}, half});
  if (shifts_.empty()) fail(ErrorKind::value, "expected at least one shift, got none");
  for (const PerAxis& shift : shifts_) {
    if (!has_usable_count(shift))
      fail(ErrorKind::value, "expected a shift of 1 to 3 numbers, got {}", shape_text(shift));
  }
}

Tensor Matricize::operator()(const Tensor& x) const {
  const Patches patches = plan(*this, tensor::layout_of(x).structure);
  Tensor y = tensor::allocate_tensor(x.dtype(), cut_layout(patches, tensor::layout_of(x)));
  const Tensor source = x.is_contiguous() ? x : x.copy();
  kernels::cut_patches(tensor::Access::data(y).get(), *tensor::contiguous_start(source), x.dtype(), patches);
  return y;
}

Tensor Matricize::inverse(const Tensor& y, const Tensor& like) const {
  const Patches patches = plan(*this, tensor::layout_of(like).structure);
  const DType dtype = is_float(y.dtype()) ? y.dtype() : DType::float64;
  const DType computed = is_half(dtype) ? DType::float32 : dtype;
  Tensor x = tensor::allocate_tensor(computed,
                                     joined_layout(patches, tensor::layout_of(y).structure, tensor::layout_of(like)));
  const Tensor source = y.dtype() == computed && y.is_contiguous() ? y : y.astype(computed);
  kernels::join_patches(tensor::Access::data(x).get(), *tensor::contiguous_start(source), computed, patches);
  return computed == dtype ? x : x.astype(dtype);
}

}  // namespace serrate::image
