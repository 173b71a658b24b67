#include "io/files.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/plain_text.h"
#include "io/nifti/nifti.h"
#include "io/numpy/npy.h"
#include "io/numpy/npz.h"
#include "io/reading.h"
#include "io/stored/safetensors.h"
#include "serrate/io.h"

namespace serrate::io {
namespace {

constexpr std::array formats = {
    Format{".npy", false, read_npy, write_npy},
    Format{".npz", true, read_npz, write_npz},
    Format{".safetensors", true, read_safetensors, write_safetensors},
    Format{".nii", false, read_nifti, write_nifti},
    Format{".nii.gz", false, read_nifti, write_nifti},
    Format{".hdr", false, read_nifti, write_nifti},
    Format{".hdr.gz", false, read_nifti, write_nifti},
    Format{".img", false, read_nifti, write_nifti},
    Format{".img.gz", false, read_nifti, write_nifti},
};

/// The system would silently use the part before a null character.
void check_path(const std::filesystem::path& path) {
  if (path.native().find('\0') != std::string::npos) fail(ErrorKind::value, "a path cannot hold a null character");
}

}  // namespace

const Format* find_format(const std::filesystem::path& path) {
  std::string lowered = path.native();
  for (char& letter : lowered) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  const auto* found = std::find_if(formats.begin(), formats.end(),
                                   [&](const Format& format) { return lowered.ends_with(format.extension); });
  return found == formats.end() ? nullptr : found;
}

const Format& format_of(const std::filesystem::path& path) {
  const Format* format = find_format(path);
  if (format == nullptr) fail(ErrorKind::value, "expected a name that ends in {}", known_extensions());
  return *format;
}

std::string known_extensions() {
  std::string text;
  for (const Format& format : formats) {
    if (!text.empty()) text += &format == &formats.back() ? " or " : ", ";
    text += format.extension;
  }
  return text;
}

Contents read(const std::filesystem::path& path, const NameFilter& wanted) {
  check_path(path);
  Contents contents;
  with_context(fmt::format("cannot load \"{}\"", path.native()),
               [&] { contents = format_of(path).read(path, wanted); });
  return contents;
}

void write(const std::filesystem::path& path, const Contents& contents) {
  check_path(path);
  with_context(fmt::format("cannot save \"{}\"", path.native()), [&] {
    const Format& format = format_of(path);
    if (std::holds_alternative<Dictionary>(contents) && !format.holds_dictionaries) {
      fail(ErrorKind::value, "{} holds one tensor, not a dictionary; use .npz or .safetensors", format.extension);
    }
    format.write(path, contents);
  });
}

}  // namespace serrate::io

namespace serrate {

Tensor load(const std::filesystem::path& path) {
  const io::Contents contents = io::read(path);
  if (const auto* tensor = std::get_if<Tensor>(&contents)) return *tensor;
  fail(ErrorKind::value, "\"{}\" holds a dictionary of tensors; use load_named", plain_text(path.native()));
}

std::map<std::string, Tensor> load_named(const std::filesystem::path& path) {
  const io::Contents contents = io::read(path);
  if (const auto* tensors = std::get_if<io::Dictionary>(&contents)) return {tensors->begin(), tensors->end()};
  fail(ErrorKind::value, "\"{}\" holds one tensor without a name; use load", plain_text(path.native()));
}

void save(const std::filesystem::path& path, const Tensor& x) { io::write(path, x); }

void save(const std::filesystem::path& path, const std::map<std::string, Tensor>& tensors) {
  io::write(path, io::Dictionary(tensors.begin(), tensors.end()));
}

}  // namespace serrate
