#pragma once

// Small steps that the translations of indexing operators share.

#include <string>

#include "onnx/composing.h"

namespace serrate::onnx {

/// The value itself if it holds integers. Floats are a repair, and are checked to be whole when the model runs.
ValueId as_indices(NodeContext& node, ValueId indices);
/// Like `direct`, for a node whose input 1 holds indices.
ValueIds with_indices(NodeContext& node);
/// `x`, once every one of `numbers` has been found to lie in the range.
ValueId guarded(NodeContext& node, ValueId x, ValueId numbers, symbolic::Range range, std::string expected);

}  // namespace serrate::onnx
