#pragma once

// The settings of a header as metadata, which travels with a scan to whatever is saved from it.
//
// The forms are an entry of their own. `scan * mask` drops each entry on which the two disagree, and a different time
// step in the mask's header must not cost the product its place.

#include "io/nifti/nifti_header.h"
#include "serrate/meta.h"

namespace serrate::io {

void put_nifti_settings(Meta& meta, NiftiSettings settings);

/// What the entries lack keeps its default. After `resample_like` the forms are those of its target.
NiftiSettings nifti_settings_in(const Meta& meta);

/// Makes the entries of a scan forget the type of its voxels, and that its channels were colours or vectors.
void forget_voxel_format(Meta& meta);

}  // namespace serrate::io
