#pragma once

// NIfTI-1 and NIfTI-2: one file or a pair, gzipped or not.

#include "io/files.h"

namespace serrate::io {

/// Gives (C, I, J, K), with the voxels in the file's order in memory.
Contents read_nifti(const std::filesystem::path& path, const NameFilter& wanted);
void write_nifti(const std::filesystem::path& path, const Contents& contents);

/// `Format::files` for .hdr and .img.
std::vector<std::string> nifti_pair(const std::string& path, bool existing);

}  // namespace serrate::io
