#pragma once

// The settings of a header as an entry of metadata, which travels with a scan to whatever is saved from it.

#include "io/nifti/nifti_header.h"
#include "serrate/meta.h"

namespace serrate::io {

MetaValue entry_of_settings(const NiftiSettings& settings);

/// What the entry lacks keeps its default, as does everything if it is no dict.
NiftiSettings settings_of_entry(const MetaValue& entry);

}  // namespace serrate::io
