#include "io/nifti/nifti_header.h"

#include <nifti2_io.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>

#include "base/fail.h"

namespace serrate::io {
namespace {

using tensor::Affine;
using Spacing = std::array<double, 3>;

constexpr int file_axes = 5;
/// After the header, four bytes say whether extensions follow.
constexpr int64_t extension_flag_size = 4;
constexpr int first_cifti_intent = 3000;
constexpr int last_cifti_intent = 3099;
constexpr int last_form_code = 5;
/// A float32 quaternion near a half turn is good to about a thousandth of a radian.
constexpr double direction_tolerance = 5e-3;
constexpr double origin_tolerance = 1e-2;

constexpr std::array<std::pair<int, DType>, 10> types = {{
    {DT_UINT8, DType::uint8},
    {DT_INT8, DType::int8},
    {DT_UINT16, DType::uint16},
    {DT_INT16, DType::int16},
    {DT_UINT32, DType::uint32},
    {DT_INT32, DType::int32},
    {DT_UINT64, DType::uint64},
    {DT_INT64, DType::int64},
    {DT_FLOAT32, DType::float32},
    {DT_FLOAT64, DType::float64},
}};

template <class Header>
constexpr int version_of = std::is_same_v<Header, nifti_1_header> ? 1 : 2;

template <class Header>
std::string magic_of(bool paired) {
  return fmt::format("n{}{}", paired ? 'i' : '+', version_of<Header>);
}

DType dtype_of_code(int code) {
  const auto* found = std::find_if(types.begin(), types.end(), [&](const auto& type) { return type.first == code; });
  if (found != types.end()) return found->second;
  const bool is_complex = code == DT_COMPLEX64 || code == DT_COMPLEX128 || code == DT_COMPLEX256;
  const std::string kind = is_complex ? "complex ones" : fmt::format("the type {}", nifti_datatype_string(code));
  fail(ErrorKind::value, "expected integer, float32 or float64 voxels, got {} (datatype {})", kind, code);
}

double column_length(const Affine& affine, int column) {
  return std::hypot(affine[column], affine[4 + column], affine[8 + column]);
}

template <class Header>
Dims shape_of(const Header& raw) {
  const int64_t rank = raw.dim[0];
  if (rank < 1 || rank > 7) fail(ErrorKind::value, "its header is damaged: expected 1 to 7 axes, got {}", rank);
  Dims shape;
  for (int axis = 1; axis <= rank; ++axis) shape.push_back(raw.dim[axis]);
  if (*std::min_element(shape.begin(), shape.end()) < 1) {
    fail(ErrorKind::value, "expected lengths of at least 1, got shape {}", shape_text(shape));
  }
  if (rank > file_axes && *std::max_element(shape.begin() + file_axes, shape.end()) > 1) {
    fail(ErrorKind::value, "expected at most {} axes, got shape {}", file_axes, shape_text(shape));
  }
  shape.resize(file_axes, 1);
  return shape;
}

/// As in nibabel, a negative spacing loses its sign and 0 counts as 1.
template <class Header>
Spacing spacing_of(const Header& raw) {
  Spacing spacing{};
  for (int axis = 0; axis < 3; ++axis) spacing[axis] = raw.pixdim[axis + 1] == 0 ? 1 : std::abs(raw.pixdim[axis + 1]);
  return spacing;
}

/// There is none if the quaternion is longer than 1.
template <class Header>
std::optional<Affine> qform_of(const Header& raw) {
  std::array<double, 3> parts{raw.quatern_b, raw.quatern_c, raw.quatern_d};
  const double length = std::hypot(parts[0], parts[1], parts[2]);
  const double rounding = 3 * std::numeric_limits<decltype(raw.quatern_b)>::epsilon();
  if (!(length * length < 1 + rounding)) return std::nullopt;
  // What rounding has left of the fourth part would tilt a half turn.
  if (length * length > 1 - rounding) {
    for (double& part : parts) part /= length;
  }
  const Spacing spacing = spacing_of(raw);
  const nifti_dmat44 matrix =
      nifti_quatern_to_dmat44(parts[0], parts[1], parts[2], raw.qoffset_x, raw.qoffset_y, raw.qoffset_z, spacing[0],
                              spacing[1], spacing[2], raw.pixdim[0] == -1 ? -1 : 1);
  Affine affine;
  std::memcpy(affine.data(), matrix.m, sizeof(affine));
  return affine;
}

template <class Header>
Affine sform_of(const Header& raw) {
  Affine affine{};
  for (int column = 0; column < 4; ++column) {
    affine[column] = raw.srow_x[column];
    affine[4 + column] = raw.srow_y[column];
    affine[8 + column] = raw.srow_z[column];
  }
  affine.back() = 1;
  return affine;
}

template <class Header>
void set_forms(Header& raw, const Affine& affine) {
  nifti_dmat44 matrix;
  std::memcpy(matrix.m, affine.data(), sizeof(affine));
  std::array<double, 10> q{};
  nifti_dmat44_to_quatern(matrix, &q[0], &q[1], &q[2], &q[3], &q[4], &q[5], &q[7], &q[8], &q[9], &q[6]);
  raw.quatern_b = q[0];
  raw.quatern_c = q[1];
  raw.quatern_d = q[2];
  raw.qoffset_x = q[3];
  raw.qoffset_y = q[4];
  raw.qoffset_z = q[5];
  for (int column = 0; column < 4; ++column) {
    raw.pixdim[column] = q[6 + column];
    raw.srow_x[column] = affine[column];
    raw.srow_y[column] = affine[4 + column];
    raw.srow_z[column] = affine[8 + column];
  }
}

bool are_close(const Affine& a, const Affine& b) {
  for (int index = 0; index < 12; ++index) {
    const int column = index % 4;
    const double tolerance = column == 3 ? origin_tolerance : direction_tolerance * column_length(a, column);
    if (!(std::abs(a[index] - b[index]) <= tolerance)) return false;
  }
  return true;
}

/// A qform cannot hold a shear, so the nearest one without is no disagreement.
bool disagree(const Affine& sform, const std::optional<Affine>& qform) {
  if (!qform) return true;
  nifti_2_header nearest{};
  set_forms(nearest, sform);
  return !are_close(sform, *qform) && !are_close(qform_of(nearest).value_or(sform), *qform);
}

int64_t usable_code(int64_t code) { return code >= 0 && code <= last_form_code ? code : 0; }

template <class Header>
void read_affine(const Header& raw, NiftiHeader& header) {
  const std::optional<Affine> qform = qform_of(raw);
  if (header.settings.sform_code != 0) {
    header.affine = sform_of(raw);
    tensor::check_affine(header.affine);
    header.forms_disagree = header.settings.qform_code != 0 && disagree(header.affine, qform);
  } else if (header.settings.qform_code != 0) {
    if (!qform) fail(ErrorKind::value, "its qform is damaged: the quaternion is no rotation");
    header.affine = *qform;
  } else {
    Spacing spacing = spacing_of(raw);
    std::fill(spacing.begin() + std::min<int64_t>(raw.dim[0], 3), spacing.end(), 1);
    header.affine = fallback_affine(header.shape, spacing);
  }
  const int unit = XYZT_TO_SPACE(raw.xyzt_units);
  const double millimetres = unit == NIFTI_UNITS_METER ? 1e3 : unit == NIFTI_UNITS_MICRON ? 1e-3 : 1;
  std::for_each_n(header.affine.begin(), 12, [&](double& number) { number = number * millimetres + 0.0; });
  tensor::check_affine(header.affine);
}

template <class Header>
int64_t offset_of(const Header& raw, bool paired) {
  const int64_t least = paired ? 0 : static_cast<int64_t>(sizeof(Header)) + extension_flag_size;
  const auto offset = static_cast<double>(raw.vox_offset);
  if (offset == 0 && !paired && raw.magic[1] == 'i') {
    fail(ErrorKind::value, "it is the header of a pair; name it .hdr, beside its .img");
  }
  if (offset == 0) return least;
  if (!(offset >= static_cast<double>(least) && offset < 0x1p62)) {
    fail(ErrorKind::value, "its header is damaged: expected the voxels at byte {} or later, got {}", least, offset);
  }
  return static_cast<int64_t>(offset);
}

template <class Header>
NiftiHeader parse(std::span<const std::byte> file, bool swapped, bool paired, void (*swap)(Header*)) {
  if (file.size() < sizeof(Header)) {
    fail(ErrorKind::value, "it is cut off: expected {} bytes of header, got {}", sizeof(Header), file.size());
  }
  Header raw;
  std::memcpy(&raw, file.data(), sizeof(Header));
  if (swapped) swap(&raw);
  const std::string_view magic(raw.magic, strnlen(raw.magic, 4));
  if (magic != magic_of<Header>(true) && magic != magic_of<Header>(false)) {
    fail(ErrorKind::value,
         "its header lacks NIfTI's mark: it is damaged, or Analyze 7.5, which does not tell left from right");
  }
  if (raw.intent_code >= first_cifti_intent && raw.intent_code <= last_cifti_intent) {
    fail(ErrorKind::value, "expected a volume, got a CIFTI matrix");
  }
  NiftiHeader header{.dtype = dtype_of_code(raw.datatype),
                     .shape = shape_of(raw),
                     .settings = {version_of<Header>, usable_code(raw.qform_code), usable_code(raw.sform_code),
                                  raw.pixdim[4], XYZT_TO_TIME(raw.xyzt_units)},
                     .swapped = swapped,
                     .offset = offset_of(raw, paired)};
  if (raw.scl_slope != 0 && std::isfinite(raw.scl_slope)) {
    header.slope = raw.scl_slope;
    header.intercept = raw.scl_inter;
    if (!std::isfinite(header.intercept))
      fail(ErrorKind::value, "expected a finite intercept, got {}", header.intercept);
  }
  read_affine(raw, header);
  return header;
}

template <class Header>
void set_codes(Header& raw, const NiftiHeader& header) {
  raw.qform_code = usable_code(header.settings.qform_code);
  raw.sform_code = usable_code(header.settings.sform_code);
  if (raw.sform_code != 0) return;
  const std::optional<Affine> read =
      raw.qform_code != 0 ? qform_of(raw) : fallback_affine(header.shape, spacing_of(raw));
  if (read && !tensor::are_different_grids(*read, header.affine, 3)) return;
  if (raw.qform_code == 0) raw.qform_code = NIFTI_XFORM_ALIGNED_ANAT;
  raw.sform_code = raw.qform_code;
}

template <class Header>
std::string format(const NiftiHeader& header, bool paired) {
  Header raw{};
  raw.sizeof_hdr = sizeof(Header);
  const std::string magic = magic_of<Header>(paired) + std::string("\0\r\n\x1a\n", 5);
  std::memcpy(raw.magic, magic.data(), sizeof(raw.magic));
  raw.datatype =
      std::find_if(types.begin(), types.end(), [&](auto type) { return type.second == header.dtype; })->first;
  raw.bitpix = 8 * itemsize(header.dtype);
  raw.dim[0] = header.shape[3] == 1 ? 3 : 4;
  for (int axis = 0; axis < 7; ++axis) {
    raw.dim[axis + 1] = axis < file_axes ? header.shape[axis] : 1;
    raw.pixdim[axis + 1] = axis == 3 ? header.settings.time_step : 1;
  }
  raw.xyzt_units = SPACE_TIME_TO_XYZT(NIFTI_UNITS_MM, header.settings.time_unit);
  raw.vox_offset = paired ? 0 : sizeof(Header) + extension_flag_size;
  raw.scl_slope = 1;
  set_forms(raw, header.affine);
  set_codes(raw, header);
  return std::string(reinterpret_cast<const char*>(&raw), sizeof(Header)) + std::string(extension_flag_size, '\0');
}

}  // namespace

Affine fallback_affine(const Dims& shape, const Spacing& spacing) {
  Affine affine{};
  for (int axis = 0; axis < 3; ++axis) {
    const double step = axis == 0 ? -spacing[axis] : spacing[axis];
    affine[4 * axis + axis] = step;
    affine[4 * axis + 3] = -step * static_cast<double>(shape[axis] - 1) / 2;
  }
  affine.back() = 1;
  return affine;
}

NiftiHeader parse_nifti_header(std::span<const std::byte> file, bool paired) {
  uint32_t size = 0;
  if (file.size() >= sizeof(size)) std::memcpy(&size, file.data(), sizeof(size));
  for (const bool swapped : {false, true}) {
    if (size == sizeof(nifti_1_header)) return parse(file, swapped, paired, nifti_swap_as_nifti1);
    if (size == sizeof(nifti_2_header)) return parse(file, swapped, paired, nifti_swap_as_nifti2);
    size = __builtin_bswap32(size);
  }
  fail(ErrorKind::value, "it is not a NIfTI file: it does not start with a header of 348 or 540 bytes");
}

std::string format_nifti_header(const NiftiHeader& header, bool paired) {
  const bool is_long = *std::max_element(header.shape.begin(), header.shape.end()) > INT16_MAX;
  const bool is_far = std::any_of(header.affine.begin(), header.affine.end(), [](double number) {
    return std::abs(number) > std::numeric_limits<float>::max() / 2;
  });
  return header.settings.version == 2 || is_long || is_far ? format<nifti_2_header>(header, paired)
                                                           : format<nifti_1_header>(header, paired);
}

}  // namespace serrate::io
