#include "io/nifti/nifti.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/fail.h"
#include "base/warnings.h"
#include "io/atomic_file.h"
#include "io/byte_order.h"
#include "io/nifti/gzip.h"
#include "io/nifti/nifti_header.h"
#include "io/nifti/nifti_names.h"
#include "io/reading.h"
#include "io/scan_files.h"
#include "kernels/copy.h"
#include "kernels/images/intensity.h"
#include "tensor/elements.h"
#include "tensor/geometry/source_grid.h"
#include "tensor/layout/by_value.h"
#include "tensor/samples.h"

namespace serrate::io {
namespace {

using Part = NiftiName::Part;
using tensor::Affine;

/// The entry that carries a source's `NiftiSettings` to whatever is saved from it.
constexpr std::string_view settings_key = "nifti";

MetaValue settings_value(const NiftiSettings& settings) {
  return MetaValue::Dict{{"version", settings.version},
                         {"qform_code", settings.qform_code},
                         {"sform_code", settings.sform_code},
                         {"time_step", settings.time_step},
                         {"time_unit", settings.time_unit}};
}

NiftiSettings settings_of(const Meta& meta) {
  NiftiSettings settings;
  if (!meta.contains(settings_key)) return settings;
  MetaValue value = meta.at(settings_key);
  // Channels from several files each have their own, and the first speaks for all.
  while (value.kind() == MetaValue::Kind::list && !value.items().empty()) value = MetaValue(value.items().front());
  if (value.kind() != MetaValue::Kind::dict) return settings;
  for (const auto& [key, item] : value.dict()) {
    if (key == "version") settings.version = item.integer();
    if (key == "qform_code") settings.qform_code = item.integer();
    if (key == "sform_code") settings.sform_code = item.integer();
    if (key == "time_unit") settings.time_unit = item.integer();
    if (key != "time_step") continue;
    settings.time_step = item.kind() == MetaValue::Kind::integer ? static_cast<double>(item.integer()) : item.real();
  }
  return settings;
}

/// A whole scan, or either file of a pair.
class SourceFile {
 public:
  explicit SourceFile(const std::string& path) : name_(path), file_(map_file(path)) {
    if (file_.size == 0) fail(ErrorKind::value, "it is empty");
    const bool gzipped = is_gzip(file_.bytes());
    if (name_.gzipped && !gzipped) fail(ErrorKind::value, "its name ends in .gz, but it is not gzipped");
    // Bare voxels may start with any bytes.
    if (!name_.gzipped && gzipped && name_.part != Part::voxels) {
      fail(ErrorKind::value, "it is gzipped, but its name does not end in .gz");
    }
  }

  NiftiHeader header() const {
    const bool paired = name_.part != Part::whole;
    // Only the header says how much room the voxels need. Reading those checks the whole stream.
    const MappedFile start = !name_.gzipped ? file_
                             : paired       ? gunzip(file_.bytes(), longest_nifti_header)
                                            : gunzip_start(file_.bytes(), longest_nifti_header);
    return parse_nifti_header(start.bytes(), paired);
  }

  Bytes voxels(const NiftiHeader& header) const {
    const int64_t size = array_size(header.shape, header.dtype);
    const MappedFile plain = name_.gzipped ? gunzip(file_.bytes(), checked_add(header.offset, size)) : file_;
    if (size > plain.size - header.offset) {
      fail(ErrorKind::value, "it is cut off: expected {} bytes of voxels, got {}", size,
           std::max<int64_t>(plain.size - header.offset, 0));
    }
    Bytes voxels(plain.data, plain.data.get() + header.offset);
    // An unpacked file is memory of our own, in which the voxels can stay if they are most of it.
    if (!name_.gzipped || header.offset % itemsize(header.dtype) != 0 || size < plain.size / 2) {
      const Bytes source = std::exchange(voxels, allocate(size));
      std::memcpy(voxels.get(), source.get(), size);
    }
    if (header.swapped) swap_bytes(voxels.get(), element_count(header.shape), header.dtype);
    return voxels;
  }

 private:
  NiftiName name_;
  MappedFile file_;
};

/// The caller did not give this path, so whatever is wrong with it is a fault of the file that they gave.
template <class Read>
auto from_partner(const NiftiName& name, const Read& read) {
  const std::optional<std::string> partner = name.find_partner();
  if (!partner) fail(ErrorKind::value, "the other file of the pair, \"{}\", is missing", name.partner());
  try {
    return read(SourceFile(*partner));
  } catch (const Error& error) {
    fail(ErrorKind::value, "the other file of the pair, \"{}\": {}", *partner, error.what());
  }
}

Tensor arrange_voxels(Bytes voxels, const NiftiHeader& header) {
  DType dtype = header.dtype;
  if (header.slope != 1 || header.intercept != 0) {
    const Dims flat{element_count(header.shape)};
    const Bytes stored = std::exchange(voxels, allocate(flat[0] * itemsize(DType::float32)));
    kernels::map_intensity(kernels::contiguous(voxels.get(), DType::float32, flat),
                           kernels::contiguous(stored.get(), dtype, flat),
                           {.factor = header.slope, .offset = header.intercept});
    dtype = DType::float32;
  }
  const Dims& shape = header.shape;
  return tensor::from_dense(std::move(voxels), dtype, Dims{shape[4], shape[3], shape[2], shape[1], shape[0]})
      .transpose(0, 1)
      .reshape({shape[3] * shape[4], shape[2], shape[1], shape[0]})
      .permute({0, 3, 2, 1});
}

void set_affine(Tensor& x, const Affine& affine) { x.set_affine(borrow(std::span(affine)).reshape({4, 4})); }

void describe(Tensor& x, const NiftiHeader& header, const std::filesystem::path& path) {
  set_affine(x, header.affine);
  x.meta().put("path", path);
  tensor::name_source(x.meta(), {header.shape[0], header.shape[1], header.shape[2]}, header.affine);
  x.meta().put(settings_key, settings_value(header.settings));
}

Affine only_affine(const Tensor& affines) {
  const std::span<const double> numbers = affines.values<double>();
  Affine first{};
  for (size_t start = 0; start < numbers.size(); start += first.size()) {
    Affine affine;
    std::copy_n(numbers.begin() + start, affine.size(), affine.begin());
    if (start == 0) first = affine;
    tensor::check_affine(affine);
    if (tensor::are_different_grids(first, affine, 3)) {
      fail(ErrorKind::value, "NIfTI holds one scan, and the tensor has several grids; save its samples");
    }
  }
  return first;
}

NiftiHeader header_for(const Tensor& x, const Tensor& scan, const std::filesystem::path& path) {
  NiftiHeader header{.dtype = x.dtype() == DType::boolean ? DType::uint8
                              : is_half(x.dtype())        ? DType::float32
                                                          : x.dtype(),
                     .shape = {scan.size(1), scan.size(2), scan.size(3), scan.size(0), 1},
                     .settings = settings_of(x.meta())};
  if (const std::optional<Tensor> affine = x.affine()) {
    header.affine = only_affine(*affine);
  } else {
    warn(fmt::format("\"{}\": the tensor has no affine, so the file does not say where its voxels lie", path.native()));
    header.affine = fallback_affine(header.shape, {1, 1, 1});
    header.settings.qform_code = header.settings.sform_code = 0;
  }
  return header;
}

void write_part(AtomicFile& file, std::span<const std::byte> bytes, bool gzipped) {
  if (!gzipped) return file.write(bytes);
  file.write(gzip(bytes).bytes());
}

}  // namespace

bool is_nifti(const std::filesystem::path& path) {
  const Format* format = find_format(path);
  return format != nullptr && format->read == read_nifti;
}

Tensor as_nifti_scan(const Tensor& x) { return as_scan(x); }

std::vector<std::string> nifti_pair(const std::string& path, bool existing) {
  const NiftiName name(path);
  const std::optional<std::string> partner = existing ? name.find_partner() : name.partner();
  if (!partner) return {path};
  return name.part == Part::header ? std::vector{path, *partner} : std::vector{*partner, path};
}

void forget_voxel_format(Meta& meta) {
  const MetaValue entry = tensor::scan_entry(meta, tensor::source_header_key);
  if (entry.kind() != MetaValue::Kind::dict) return;
  MetaValue::Dict fields = entry.dict();
  std::erase_if(fields, [](const auto& field) { return field.first == "datatype" || field.first == "components"; });
  meta.put(tensor::source_header_key, fields);
}

Contents read_nifti(const std::filesystem::path& path, const NameFilter& /*wanted*/) {
  const NiftiName name(path);
  const SourceFile given(path);
  const auto read_header = [](const SourceFile& file) { return file.header(); };
  const NiftiHeader header = name.part == Part::voxels ? from_partner(name, read_header) : read_header(given);
  const auto read_voxels = [&](const SourceFile& file) { return file.voxels(header); };
  Tensor x = arrange_voxels(name.part == Part::header ? from_partner(name, read_voxels) : read_voxels(given), header);
  describe(x, header, path);
  if (header.forms_disagree) warn(fmt::format("\"{}\": its sform and qform disagree; using the sform", path.native()));
  return x;
}

void write_nifti(const std::filesystem::path& path, const Contents& contents) {
  const auto& x = std::get<Tensor>(contents);
  const NiftiName name(path);
  const Tensor scan = as_nifti_scan(x);
  const NiftiHeader header = header_for(x, scan, path);
  const std::string prefix = format_nifti_header(header, name.part != Part::whole);

  const Tensor reversed = scan.permute({0, 3, 2, 1});
  const tensor::Structure& structure = tensor::layout_of(reversed).structure;
  const int64_t size = checked_add(std::ssize(prefix), checked_multiply(x.numel(), itemsize(header.dtype)));
  const Bytes memory = allocate(size);
  std::memcpy(memory.get(), prefix.data(), prefix.size());
  copy_elements(structure, {memory.get() + prefix.size(), header.dtype, structure.numbering(structure.ids())},
                tensor::elements_of(reversed));
  const std::span<const std::byte> bytes(memory.get(), size);

  if (name.part == Part::whole) {
    AtomicFile file(path);
    write_part(file, bytes, name.gzipped);
    return file.commit();
  }
  AtomicFile header_file(name.part == Part::header ? path.native() : name.partner());
  AtomicFile voxel_file(name.part == Part::voxels ? path.native() : name.partner());
  write_part(header_file, bytes.first(prefix.size()), name.gzipped);
  write_part(voxel_file, bytes.subspan(prefix.size()), name.gzipped);
  // The header is what says that a pair exists, so it comes last.
  voxel_file.commit();
  header_file.commit();
}

}  // namespace serrate::io
