#pragma once

// What the name of a NIfTI file says. Every path here ends in one of its extensions, in any letter case.

#include <optional>
#include <string>

namespace serrate::io {

struct NiftiName {
  enum class Part { whole, header, voxels };

  explicit NiftiName(const std::string& path);

  /// The other file of a pair, spelt and compressed as this one is.
  std::string partner() const;
  /// The other file of a pair as it exists: in any letter case, gzipped or not. "a.hdr" does not take
  /// "a.img.gz" if there is an "a.hdr.gz" too.
  std::optional<std::string> find_partner() const;

  std::string stem;
  /// As it is spelt: ".nii.gz", ".HDR".
  std::string extension;
  Part part = Part::whole;
  bool gzipped = false;
};

}  // namespace serrate::io
