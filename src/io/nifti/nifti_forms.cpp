#include "io/nifti/nifti_forms.h"

#include <nifti2_io.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>

#include "base/fail.h"

namespace serrate::io {
namespace {

using tensor::Affine;

constexpr int64_t last_form_code = 5;
/// Writers round the parts of a quaternion, some to two digits, so its squared length can pass 1.
constexpr double longest_quaternion = 1.02;

bool is_finite(const Affine& affine) {
  return std::all_of(affine.begin(), affine.end(), [](double number) { return std::isfinite(number); });
}

double column_length(const Affine& affine, int column) {
  return std::hypot(affine[column], affine[4 + column], affine[8 + column]);
}

Affine in_other_unit(Affine affine, double factor) {
  // Adding 0 turns -0 into 0.
  std::for_each_n(affine.begin(), 12, [&](double& number) { number = number * factor + 0.0; });
  return affine;
}

double millimetres_per_unit(const NiftiForms& forms) {
  return forms.space_unit == NIFTI_UNITS_METER ? 1e3 : forms.space_unit == NIFTI_UNITS_MICRON ? 1e-3 : 1;
}

/// As in nibabel, a negative spacing loses its sign and 0 counts as 1.
double spacing_along(const NiftiForms& forms, int axis) {
  return forms.pixdim[axis + 1] == 0 ? 1 : std::abs(forms.pixdim[axis + 1]);
}

/// There is none if it is damaged.
std::optional<Affine> qform_of(const NiftiForms& forms) {
  std::array<double, 3> parts = forms.quaternion;
  const double length = std::hypot(parts[0], parts[1], parts[2]);
  if (!(length * length < longest_quaternion)) return std::nullopt;
  // The fourth part is what these three lack to length 1. In a half turn that is only their rounding error, and would
  // tilt the grid.
  if (length * length > 1 - 3 * std::numeric_limits<float>::epsilon()) {
    for (double& part : parts) part /= length;
  }
  const auto affine = std::bit_cast<Affine>(nifti_quatern_to_dmat44(
      parts[0], parts[1], parts[2], forms.qoffset[0], forms.qoffset[1], forms.qoffset[2], spacing_along(forms, 0),
      spacing_along(forms, 1), spacing_along(forms, 2), forms.pixdim[0] == -1 ? -1 : 1));
  return is_finite(affine) ? std::optional(affine) : std::nullopt;
}

Affine sform_of(const NiftiForms& forms) {
  Affine affine{};
  std::copy(forms.sform.begin(), forms.sform.end(), affine.begin());
  affine.back() = 1;
  return affine;
}

Affine centred_affine(const NiftiForms& forms, std::span<const int64_t> shape) {
  Affine affine{};
  for (int axis = 0; axis < 3; ++axis) {
    const double step = spacing_along(forms, axis) * (axis == 0 ? -1 : 1);
    affine[4 * axis + axis] = step;
    affine[4 * axis + 3] = -step * static_cast<double>(shape[axis] - 1) / 2;
  }
  affine.back() = 1;
  return affine;
}

/// The affine that counts, in the file's unit.
std::optional<Affine> best_form(const NiftiForms& forms, std::span<const int64_t> shape) {
  if (forms.sform_code != 0) return sform_of(forms);
  return forms.qform_code != 0 ? qform_of(forms) : centred_affine(forms, shape);
}

/// Sets pixdim too. Of a sheared affine it takes the nearest rotation.
void set_qform(NiftiForms& forms, const Affine& affine) {
  auto& [b, c, d] = forms.quaternion;
  auto& [x, y, z] = forms.qoffset;
  auto& [mirror, di, dj, dk] = forms.pixdim;
  nifti_dmat44_to_quatern(std::bit_cast<nifti_dmat44>(affine), &b, &c, &d, &x, &y, &z, &di, &dj, &dk, &mirror);
}

/// The directions may differ by this part of a voxel's side, and the origins by this distance.
bool are_close(const Affine& a, const Affine& b, double direction_tolerance, double origin_tolerance) {
  for (int index = 0; index < 12; ++index) {
    const int column = index % 4;
    const double tolerance = column == 3 ? origin_tolerance : direction_tolerance * column_length(a, column);
    if (!(std::abs(a[index] - b[index]) <= tolerance)) return false;
  }
  return true;
}

bool is_flat(const Affine& affine) { return nifti_dmat44_inverse(std::bit_cast<nifti_dmat44>(affine)).m[3][3] == 0; }

/// Whether a qform would put the voxels elsewhere than the affine does.
bool is_sheared(const Affine& affine) {
  for (int a = 0; a < 3; ++a) {
    const int b = (a + 1) % 3;
    const double product = affine[a] * affine[b] + affine[4 + a] * affine[4 + b] + affine[8 + a] * affine[8 + b];
    if (std::abs(product) > 1e-3 * column_length(affine, a) * column_length(affine, b)) return true;
  }
  return false;
}

/// Where the source's qform puts the voxels that its sform puts at `affine`, if the two grids have parallel axes.
///
/// For example, cutting off the first slice gives the voxel map "k + 1". The sform's origin moves by the sform's third
/// column, and the qform's origin must move by the qform's own.
std::optional<Affine> moved_qform(const NiftiForms& source, const Affine& affine) {
  const std::optional<Affine> qform = qform_of(source);
  if (source.qform_code == 0 || source.sform_code == 0 || !qform) return std::nullopt;
  const nifti_dmat44 voxel_map = nifti_dmat44_mul(nifti_dmat44_inverse(std::bit_cast<nifti_dmat44>(sform_of(source))),
                                                  std::bit_cast<nifti_dmat44>(affine));
  for (int column = 0; column < 3; ++column) {
    std::array<double, 3> steps{};
    for (int row = 0; row < 3; ++row) steps[row] = std::abs(voxel_map.m[row][column]);
    if (!(steps[0] + steps[1] + steps[2] < (1 + 1e-4) * std::max({steps[0], steps[1], steps[2]}))) return std::nullopt;
  }
  const auto moved = std::bit_cast<Affine>(nifti_dmat44_mul(std::bit_cast<nifti_dmat44>(*qform), voxel_map));
  return is_finite(moved) ? std::optional(moved) : std::nullopt;
}

/// Whether the qform alone gives this affine back, even from float32.
bool qform_suffices(NiftiForms forms, const Affine& affine) {
  for (double& part : forms.quaternion) part = static_cast<float>(part);
  const std::optional<Affine> qform = qform_of(forms);
  return forms.qform_code != 0 && qform && are_close(affine, *qform, 1e-5, 0);
}

}  // namespace

void drop_unusable_forms(NiftiForms& forms) {
  for (int64_t* code : {&forms.qform_code, &forms.sform_code}) {
    if (*code < 0 || *code > last_form_code) *code = 0;
  }
  // Some writers set both codes and fill in only the qform.
  if (is_flat(sform_of(forms)) && forms.qform_code != 0 && qform_of(forms)) forms.sform_code = 0;
}

Affine affine_of_forms(const NiftiForms& forms, std::span<const int64_t> shape) {
  const std::optional<Affine> stored = best_form(forms, shape);
  if (!stored) fail(ErrorKind::value, "its qform is damaged: the quaternion is no rotation, or a number is not finite");
  const Affine affine = in_other_unit(*stored, millimetres_per_unit(forms));
  tensor::check_affine(affine);
  return affine;
}

bool forms_disagree(const NiftiForms& forms) {
  if (forms.qform_code == 0 || forms.sform_code == 0) return false;
  const std::optional<Affine> qform = qform_of(forms);
  if (!qform) return true;
  const Affine sform = sform_of(forms);
  NiftiForms nearest;
  set_qform(nearest, sform);
  // A float32 quaternion near a half turn is good to about a thousandth of a radian.
  const auto is_qform = [&](const Affine& affine) { return are_close(affine, *qform, 5e-3, 1e-2); };
  return !is_qform(sform) && !is_qform(qform_of(nearest).value_or(sform));
}

NiftiForms forms_for(const Affine& affine, std::span<const int64_t> shape, bool is_oriented, const NiftiForms& source) {
  const double unit = millimetres_per_unit(source);
  const Affine wanted = in_other_unit(affine, 1 / unit);
  const std::optional<Affine> old = best_form(source, shape);
  if (old && are_close(wanted, *old, 1e-6, std::numeric_limits<double>::infinity()) &&
      !tensor::are_different_grids(affine, in_other_unit(*old, unit), 3)) {
    return source;
  }
  NiftiForms forms{.qform_code = 0, .sform_code = 0, .space_unit = source.space_unit};
  if (!is_oriented) {
    forms.pixdim = {1, column_length(wanted, 0), column_length(wanted, 1), column_length(wanted, 2)};
    return forms;
  }
  if (source.has_any()) {
    forms.qform_code = source.qform_code;
    forms.sform_code = source.sform_code;
  } else {
    forms.qform_code = forms.sform_code = NIFTI_XFORM_ALIGNED_ANAT;
  }
  std::copy_n(wanted.begin(), forms.sform.size(), forms.sform.begin());
  const std::optional<Affine> moved = moved_qform(source, wanted);
  set_qform(forms, moved.value_or(wanted));
  if (moved) return forms;
  // Both forms now lead to the space of the affine.
  if (forms_disagree(source)) forms.qform_code = forms.sform_code;
  if (forms.sform_code == 0 && !qform_suffices(forms, wanted)) forms.sform_code = forms.qform_code;
  // ITK would take the nearest rotation for the truth, which for a tilted CT is centimetres off.
  if (is_sheared(wanted) || is_flat(wanted)) forms.qform_code = 0;
  return forms;
}

}  // namespace serrate::io
