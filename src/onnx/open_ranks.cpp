#include "onnx/open_ranks.h"

#include <algorithm>

#include "base/fail.h"
#include "base/plain_text.h"
#include "onnx/support.h"

namespace serrate::onnx {
namespace {

Ranks one_rank_for_all(const File& file, size_t rank) {
  Ranks ranks;
  for (const Declaration& input : file.inputs) {
    if (!input.shape) ranks.emplace(input.name, rank);
  }
  return ranks;
}

Imported stand_in_for(File file) {
  file.nodes.clear();
  file.weights.clear();
  for (const Declaration& output : file.outputs) {
    const auto is_it = [&](const auto& other) { return other.name == output.name; };
    if (std::ranges::any_of(file.inputs, is_it) || &*std::ranges::find_if(file.outputs, is_it) != &output) continue;
    file.weights.emplace_back(output.name,
                              Constant::scalar(dtype_of_code(output.type_code).value_or(DType::float32), 0));
  }
  return import_file(file);
}

}  // namespace

File with_ranks(File file, const Ranks& ranks) {
  for (Declaration& input : file.inputs) {
    if (input.shape || !ranks.contains(input.name)) continue;
    input.shape.emplace(ranks.at(input.name), std::string());
    file.repairs.push_back(
        fmt::format("input \"{}\" declares no rank, and takes that of each call", shown(input.name)));
  }
  return file;
}

Preview preview_file(const File& file) {
  const Ranks scalars = one_rank_for_all(file, 0);
  if (scalars.empty()) return {{}, import_file(file)};
  check_support(with_ranks(file, scalars));
  std::optional<Preview> best;
  std::string first_error;
  // That of a batch of scans comes first, since a job names its results before it has read a sample.
  for (const size_t rank : {5, 4, 3, 2, 1, 0, 6, 7, 8}) {
    try {
      Preview preview{one_rank_for_all(file, rank), {}};
      preview.imported = import_file(with_ranks(file, preview.ranks));
      if (has_declared_ranks(file, preview.imported.graph)) return preview;
      if (!best) best = std::move(preview);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::stopped) throw;
      if (first_error.empty()) first_error = fmt::format("With {}: {}", rank, error.what());
    }
  }
  if (best) return std::move(*best);
  if (scalars.size() > 1) return {{}, stand_in_for(with_ranks(file, scalars))};
  fail(ErrorKind::model, "input \"{}\" declares no rank, and none from 0 to 8 suits the graph. {}",
       shown(scalars.begin()->first), first_error);
}

}  // namespace serrate::onnx
