#include "io/nifti/nifti_header.h"

#include <nifti2_io.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "base/fail.h"

namespace serrate::io {
namespace {

constexpr int file_axes = 5;
/// After the header, four bytes say whether extensions follow.
constexpr int64_t extension_flag_size = 4;
constexpr int first_cifti_intent = 3000;
constexpr int last_cifti_intent = 3099;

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
  if (code == DT_RGB24 || code == DT_RGBA32) return DType::uint8;
  const auto* found = std::find_if(types.begin(), types.end(), [&](const auto& type) { return type.first == code; });
  if (found != types.end()) return found->second;
  const bool is_complex = code == DT_COMPLEX64 || code == DT_COMPLEX128 || code == DT_COMPLEX256;
  const std::string kind = is_complex ? "complex ones" : fmt::format("the type {}", nifti_datatype_string(code));
  fail(ErrorKind::value, "expected integer, float32, float64 or RGB voxels, got {} (datatype {})", kind, code);
}

template <class Header>
Dims shape_of(const Header& raw) {
  const int64_t rank = raw.dim[0];
  if (rank < 1 || rank > 7) fail(ErrorKind::value, "its header is damaged: expected 1 to 7 axes, got {}", rank);
  Dims shape;
  // Some writers count four axes and leave the fourth length at 0, which NIfTI's own library reads as 1.
  for (int axis = 1; axis <= rank; ++axis) shape.push_back(axis > 3 && raw.dim[axis] == 0 ? 1 : raw.dim[axis]);
  if (*std::min_element(shape.begin(), shape.end()) < 1) {
    fail(ErrorKind::value, "expected lengths of at least 1, got shape {}", shape_text(shape));
  }
  if (rank > file_axes && *std::max_element(shape.begin() + file_axes, shape.end()) > 1) {
    fail(ErrorKind::value, "expected at most {} axes, got shape {}", file_axes, shape_text(shape));
  }
  shape.resize(file_axes, 1);
  return shape;
}

template <class Header>
NiftiForms forms_in(const Header& raw) {
  NiftiForms forms{.qform_code = raw.qform_code,
                   .sform_code = raw.sform_code,
                   .space_unit = XYZT_TO_SPACE(raw.xyzt_units),
                   .quaternion = {raw.quatern_b, raw.quatern_c, raw.quatern_d},
                   .qoffset = {raw.qoffset_x, raw.qoffset_y, raw.qoffset_z}};
  for (int column = 0; column < 4; ++column) {
    forms.pixdim[column] = raw.pixdim[column];
    forms.sform[column] = raw.srow_x[column];
    forms.sform[4 + column] = raw.srow_y[column];
    forms.sform[8 + column] = raw.srow_z[column];
  }
  drop_unusable_forms(forms);
  // Without a form, the spacing of an axis that the image lacks means nothing.
  for (int64_t axis = raw.dim[0]; !forms.has_any() && axis < 3; ++axis) forms.pixdim[axis + 1] = 1;
  return forms;
}

template <class Header>
void put_forms(Header& raw, const NiftiForms& forms) {
  raw.qform_code = forms.qform_code;
  raw.sform_code = forms.sform_code;
  raw.quatern_b = forms.quaternion[0];
  raw.quatern_c = forms.quaternion[1];
  raw.quatern_d = forms.quaternion[2];
  raw.qoffset_x = forms.qoffset[0];
  raw.qoffset_y = forms.qoffset[1];
  raw.qoffset_z = forms.qoffset[2];
  for (int column = 0; column < 4; ++column) {
    raw.pixdim[column] = forms.pixdim[column];
    raw.srow_x[column] = forms.sform[column];
    raw.srow_y[column] = forms.sform[4 + column];
    raw.srow_z[column] = forms.sform[8 + column];
  }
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
  const DType dtype = dtype_of_code(raw.datatype);
  const Dims shape = shape_of(raw);
  NiftiHeader header{.dtype = dtype,
                     .size = {shape[0], shape[1], shape[2]},
                     .settings = {.version = version_of<Header>,
                                  .forms = forms_in(raw),
                                  .time_step = raw.pixdim[4],
                                  .time_offset = raw.toffset,
                                  .time_unit = XYZT_TO_TIME(raw.xyzt_units),
                                  .datatype = raw.datatype,
                                  .components = {shape[3], shape[4]},
                                  .intent_code = raw.intent_code,
                                  .intent_parameters = {raw.intent_p1, raw.intent_p2, raw.intent_p3}},
                     .swapped = swapped,
                     .offset = offset_of(raw, paired)};
  // The standard says that colours are not scaled.
  if (raw.scl_slope != 0 && std::isfinite(raw.scl_slope) && header.settings.colours() == 1) {
    header.slope = raw.scl_slope;
    header.intercept = raw.scl_inter;
    if (!std::isfinite(header.intercept))
      fail(ErrorKind::value, "expected a finite intercept, got {}", header.intercept);
  }
  return header;
}

template <class Header>
std::string format(const NiftiHeader& header, bool paired) {
  const NiftiSettings& settings = header.settings;
  Header raw{};
  raw.sizeof_hdr = sizeof(Header);
  const std::string magic = magic_of<Header>(paired) + std::string("\0\r\n\x1a\n", 5);
  std::memcpy(raw.magic, magic.data(), sizeof(raw.magic));
  raw.datatype = settings.datatype;
  raw.bitpix = 8 * itemsize(header.dtype) * header.settings.colours();
  const std::array<int64_t, 7> lengths{
      header.size[0], header.size[1], header.size[2], settings.components[0], settings.components[1], 1, 1};
  raw.dim[0] = 3;
  for (int axis = 0; axis < std::ssize(lengths); ++axis) {
    if (lengths[axis] > 1 && axis >= raw.dim[0]) raw.dim[0] = axis + 1;
    raw.dim[axis + 1] = lengths[axis];
    raw.pixdim[axis + 1] = axis == 3 ? settings.time_step : 1;
  }
  put_forms(raw, settings.forms);
  raw.xyzt_units = SPACE_TIME_TO_XYZT(settings.forms.space_unit, settings.time_unit);
  raw.toffset = settings.time_offset;
  raw.intent_code = settings.intent_code;
  raw.intent_p1 = settings.intent_parameters[0];
  raw.intent_p2 = settings.intent_parameters[1];
  raw.intent_p3 = settings.intent_parameters[2];
  raw.vox_offset = paired ? 0 : sizeof(Header) + extension_flag_size;
  raw.scl_slope = 1;
  return std::string(reinterpret_cast<const char*>(&raw), sizeof(Header)) + std::string(extension_flag_size, '\0');
}

}  // namespace

int64_t NiftiSettings::colours() const { return datatype == DT_RGB24 ? 3 : datatype == DT_RGBA32 ? 4 : 1; }

Dims NiftiHeader::file_shape() const {
  return {settings.components[1], settings.components[0], size[2], size[1], size[0], settings.colours()};
}

int64_t nifti_datatype(DType dtype) {
  const auto* found = std::find_if(types.begin(), types.end(), [&](const auto& type) { return type.second == dtype; });
  return found == types.end() ? 0 : found->first;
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
  const Dims shape = header.file_shape();
  const bool is_long = *std::max_element(shape.begin(), shape.end()) > INT16_MAX;
  const std::array<double, 12>& sform = header.settings.forms.sform;
  const bool is_far = std::any_of(sform.begin(), sform.end(), [](double number) {
    return std::isfinite(number) && std::abs(number) > std::numeric_limits<float>::max() / 2;
  });
  return header.settings.version == 2 || is_long || is_far ? format<nifti_2_header>(header, paired)
                                                           : format<nifti_1_header>(header, paired);
}

}  // namespace serrate::io
