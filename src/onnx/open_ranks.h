#pragma once

// Inputs that declare no rank. Every value of a graph has one, so the file is imported once for each set of ranks that
// calls give them.

#include <map>
#include <string>

#include "onnx/importer.h"

namespace serrate::onnx {

/// By the inputs' names.
using Ranks = std::map<std::string, size_t>;

/// The same model, in which these inputs have those ranks and open lengths. That is a repair.
File with_ranks(File file, const Ranks& ranks);

struct Preview {
  Ranks ranks;
  Imported imported;
};

/// An import to describe the model by until a call gives the ranks. It tries one rank for all such inputs, and prefers
/// one that gives the outputs their declared ranks. If there are several and none will do, the graph only stands in: it
/// has the inputs, without `ranks`, and a zero for each output.
Preview preview_file(const File& file);

}  // namespace serrate::onnx
