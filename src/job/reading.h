#pragma once

#include "io/files.h"
#include "job/sample_files.h"

namespace serrate::job {

/// What a sample's file holds, or its files joined as channels. A scan with a singular affine is refused, and so is
/// one with voxels that are not finite, unless `allows_nan`: its result would be wrong and still look plausible.
io::Contents read_sample(const SampleFile& sample, const io::NameFilter& wanted, bool allows_nan);

}  // namespace serrate::job
