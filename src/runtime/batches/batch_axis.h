#pragma once

#include <set>
#include <string>

#include "serrate/model.h"

namespace serrate::runtime {

/// The outputs whose first axis has length 1 whenever the inputs' first axes have.
std::set<std::string> batched_outputs(const Model& model);

}  // namespace serrate::runtime
