#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/memory.h"
#include "onnx/reading/file.h"
#include "ops/type.h"

namespace serrate::onnx {

struct FileTensor {
  std::string name;
  int64_t type_code = 0;
  /// Nothing if a tensor cannot hold that type.
  std::optional<ops::Constant> value;
};

/// Reads `TensorProto` messages, and the external files that they name.
class WeightReader {
 public:
  WeightReader(OpenWeights open, DoneWith done_with) : open_(std::move(open)), done_with_(std::move(done_with)) {}

  /// A narrow matrix with one of these names is stored by columns.
  FileTensor read(std::string_view message, const std::set<std::string_view>& by_columns = {});
  /// A `SparseTensorProto`, with its zeros filled in.
  FileTensor read_sparse(std::string_view message);
  /// The external files so far, within the folder.
  std::vector<std::filesystem::path> files() const;

 private:
  std::string_view external_bytes(const std::map<std::string, std::string>& entries, int64_t size);

  /// Counts bytes that the model's own file does not hold, and throws once they are out of all proportion.
  void expand_by(int64_t size);

  OpenWeights open_;
  DoneWith done_with_;
  int64_t expanded_ = 0;
  /// What the sparse weights and the external files so far give room for.
  int64_t room_ = 0;
  std::map<std::filesystem::path, MappedFile> files_;
};

}  // namespace serrate::onnx
