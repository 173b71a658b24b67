#pragma once

// The header of NIfTI-1 and NIfTI-2, in the terms that tensors need.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "base/dims.h"
#include "io/nifti/nifti_forms.h"
#include "serrate/dtype.h"

namespace serrate::io {

/// That of NIfTI-2, in bytes.
inline constexpr int64_t longest_nifti_header = 540;

/// What a result takes over from the header of its source.
struct NiftiSettings {
  int64_t version = 1;
  NiftiForms forms;
  double time_step = 1;
  double time_offset = 0;
  /// NIfTI's code: 8 for seconds, 16 for milliseconds.
  int64_t time_unit = 0;
  /// NIfTI's code for the type of a voxel.
  int64_t datatype = 0;
  /// The lengths of the fourth axis, which is time, and of the fifth, which holds the parts of a vector or a matrix.
  std::array<int64_t, 2> components{1, 1};
  /// What those parts mean: 1007 is a vector, 1006 a displacement.
  int64_t intent_code = 0;
  std::array<double, 3> intent_parameters{};

  /// 3 for RGB, 4 for RGBA, else 1.
  int64_t colours() const;
  int64_t channels() const { return components[0] * components[1] * colours(); }
};

struct NiftiHeader {
  /// That of one number, also where a voxel has several colours.
  DType dtype = DType::uint8;
  std::array<int64_t, 3> size{};
  NiftiSettings settings;

  // These only say how a file that was read holds its voxels.
  bool swapped = false;
  int64_t offset = 0;
  double slope = 1;
  double intercept = 0;

  /// The file's row-major shape: (fifth axis, fourth axis, K, J, I, colours).
  Dims file_shape() const;
};

/// NIfTI's code for plain numbers of this type, or 0 if it has none.
int64_t nifti_datatype(DType dtype);

/// `paired` says that the voxels are in another file. Throws an `ErrorKind::value` that names what is wrong.
NiftiHeader parse_nifti_header(std::span<const std::byte> file, bool paired);

/// All that comes before the voxels. It is NIfTI-2 if the settings say so, or if NIfTI-1 cannot hold its numbers.
std::string format_nifti_header(const NiftiHeader& header, bool paired);

}  // namespace serrate::io
