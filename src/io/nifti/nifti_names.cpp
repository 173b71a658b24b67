#include "io/nifti/nifti_names.h"

#include <filesystem>

namespace serrate::io {
namespace {

constexpr size_t plain_length = 4;
constexpr size_t gzipped_length = 7;
/// The bit that tells the cases of an ASCII letter apart.
constexpr char lower_case = 0x20;

/// Tries the extension as it is spelt first.
std::optional<std::string> find_in_any_case(const NiftiName& name) {
  for (unsigned changed = 0; changed < 1U << name.extension.size(); ++changed) {
    std::string extension = name.extension;
    for (size_t place = 0; place < extension.size(); ++place) {
      if (extension[place] != '.' && (changed >> place & 1) != 0) extension[place] ^= lower_case;
    }
    std::error_code error;
    if (std::filesystem::exists(name.stem + extension, error)) return name.stem + extension;
  }
  return std::nullopt;
}

}  // namespace

NiftiName::NiftiName(const std::string& path) : gzipped((path.back() | lower_case) == 'z') {
  stem = path.substr(0, path.size() - (gzipped ? gzipped_length : plain_length));
  extension = path.substr(stem.size());
  const int letter = extension[1] | lower_case;
  part = letter == 'h' ? Part::header : letter == 'i' ? Part::voxels : Part::whole;
}

std::string NiftiName::partner() const {
  const std::string_view letters = part == Part::header ? ".IMG" : ".HDR";
  std::string other = extension;
  for (size_t place = 1; place < plain_length; ++place) {
    other[place] = static_cast<char>(letters[place] | (extension[place] & lower_case));
  }
  return stem + other;
}

std::optional<std::string> NiftiName::find_partner() const {
  if (part == Part::whole) return std::nullopt;
  if (auto found = find_in_any_case(NiftiName(partner()))) return found;
  const NiftiName counterpart(stem + (gzipped ? extension.substr(0, plain_length) : extension + ".gz"));
  return find_in_any_case(counterpart) ? std::nullopt : find_in_any_case(NiftiName(counterpart.partner()));
}

}  // namespace serrate::io
