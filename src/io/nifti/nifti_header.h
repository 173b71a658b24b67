#pragma once

// The header of NIfTI-1 and NIfTI-2, in the terms that tensors need.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "base/dims.h"
#include "serrate/dtype.h"
#include "tensor/geometry/geometry.h"

namespace serrate::io {

/// That of NIfTI-2, in bytes.
inline constexpr int64_t longest_nifti_header = 540;

/// What a result takes over from the header of its source.
struct NiftiSettings {
  int64_t version = 1;
  /// Which space each form of the affine leads to; 0 if it is not to be used.
  int64_t qform_code = 2;
  int64_t sform_code = 2;
  double time_step = 1;
  /// NIfTI's code: 8 for seconds, 16 for milliseconds.
  int64_t time_unit = 0;
};

struct NiftiHeader {
  DType dtype = DType::uint8;
  /// Five lengths. The first varies fastest in the file.
  Dims shape;
  /// In millimetres.
  tensor::Affine affine{};
  NiftiSettings settings;

  // These only say how a file that was read holds its voxels.
  bool swapped = false;
  int64_t offset = 0;
  double slope = 1;
  double intercept = 0;
  bool forms_disagree = false;
};

/// `paired` says that the voxels are in another file. Throws an `ErrorKind::value` that names what is wrong.
NiftiHeader parse_nifti_header(std::span<const std::byte> file, bool paired);

/// All that comes before the voxels. It departs from the settings only where they cannot hold the shape or the affine.
std::string format_nifti_header(const NiftiHeader& header, bool paired);

/// What readers take for the affine of a file whose codes are both 0.
tensor::Affine fallback_affine(const Dims& shape, const std::array<double, 3>& spacing);

}  // namespace serrate::io
