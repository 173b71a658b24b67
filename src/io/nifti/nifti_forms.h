#pragma once

// Where a NIfTI file says that its voxels lie.
//
// A header can say so twice. The sform is any affine. The qform is a rotation, a spacing and an origin, so it cannot
// hold a shear. nibabel reads the sform if there is one, but ITK often reads the qform, and always takes the spacing
// from pixdim. A result lies on its scan in both only if it keeps all of these fields.

#include <array>
#include <cstdint>
#include <span>

#include "tensor/geometry/geometry.h"

namespace serrate::io {

/// The fields as the header holds them, in its own unit.
struct NiftiForms {
  /// Which space each form leads to: 1 is the scanner's, 2 that of another scan. 0 says that there is no such form.
  int64_t qform_code = 2;
  int64_t sform_code = 2;
  /// 1 for metres, 2 for millimetres, 3 for microns. 0 is read as millimetres.
  int64_t space_unit = 2;
  /// -1 if the qform mirrors the third axis, and then the spacing.
  std::array<double, 4> pixdim{1, 1, 1, 1};
  std::array<double, 3> quaternion{};
  std::array<double, 3> qoffset{};
  std::array<double, 12> sform{};

  bool has_any() const { return qform_code != 0 || sform_code != 0; }
};

/// Sets a code to 0 if NIfTI has no such code, or if its sform spans no volume while the qform can stand in.
void drop_unusable_forms(NiftiForms& forms);

/// In millimetres: the sform, else the qform, else nibabel's convention, which centres a volume of this shape. Throws
/// an `ErrorKind::value` if the form that counts is damaged.
tensor::Affine affine_of_forms(const NiftiForms& forms, std::span<const int64_t> shape);

/// Whether there are both forms, and they differ by more than that a qform has no shear.
bool forms_disagree(const NiftiForms& forms);

/// The forms for voxels at `affine` that were made from a file with the forms `source`. Unless `is_oriented`, the
/// affine tells only a spacing.
NiftiForms forms_for(const tensor::Affine& affine, std::span<const int64_t> shape, bool is_oriented,
                     const NiftiForms& source);

}  // namespace serrate::io
