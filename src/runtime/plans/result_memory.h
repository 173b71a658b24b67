#pragma once

#include "base/memory.h"

namespace serrate::runtime {

/// Memory for a result that the caller keeps. When the caller lets it go, it may serve a later call.
///
/// A language model returns dozens of blocks for each token. malloc gives those back to the system, and clearing fresh
/// pages then takes longer than attention does. The process keeps at most 64 MiB in this way.
Bytes allocate_result(int64_t size);

}  // namespace serrate::runtime
