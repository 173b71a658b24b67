#pragma once

// NumPy's .npz format: a zip archive with an .npy member for each name.
//
// A tensor saved without a name is the member "data.npy", and the archive's comment says so. NumPy ignores comments.
// What arrays alone cannot hold goes into further members, as io/stored/stored.h makes them.

#include "io/files.h"

namespace serrate::io {

Contents read_npz(const std::filesystem::path& path, const NameFilter& wanted);
void write_npz(const std::filesystem::path& path, const Contents& contents);

}  // namespace serrate::io
