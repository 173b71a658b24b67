#pragma once

#include "base/strided.h"

namespace serrate::kernels {

using serrate::contiguous;
using serrate::Strided;

}  // namespace serrate::kernels
