// ONNX's node tests once more, so that every operator runs under the sanitizers. test_backend.py checks their values.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include "onnx/reading/weights.h"
#include "serrate/serrate.h"
#include "tensor/samples.h"

namespace serrate {
namespace {

ops::Constant read_tensor(const std::filesystem::path& folder, std::string_view kind, size_t index) {
  const MappedFile file = map_file(folder / fmt::format("{}_{}.pb", kind, index));
  const std::string_view message(reinterpret_cast<const char*>(file.data.get()), file.size);
  return onnx::WeightReader({}, {}).read(message).value.value();
}

/// Whether the results have the expected types and shapes.
bool passes(const std::filesystem::path& folder) try {
  const Model model = Model::load(folder / "model.onnx", {.threads = 1});
  NamedTensors inputs;
  for (const ValueInfo& info : model.inputs()) {
    const ops::Constant input = read_tensor(folder, "input", inputs.size());
    inputs.emplace(info.name, tensor::from_dense(input.data, input.dtype, input.shape));
  }
  const NamedTensors results = model.run(inputs);
  for (size_t index = 0; index < model.outputs().size(); ++index) {
    const ops::Constant expected = read_tensor(folder, "output", index);
    const Tensor& result = results.at(model.outputs()[index].name);
    if (result.dtype() != expected.dtype || tensor::dense_values(result).shape != expected.shape) return false;
  }
  return true;
} catch (const Error& error) {
  EXPECT_EQ(error.kind(), ErrorKind::model) << folder << ": " << error.what();
  return false;
}

TEST(NodeModels, RunOrAreRefused) {
  const char* folder = std::getenv("SERRATE_NODE_MODELS");
  if (folder == nullptr && std::getenv("CI") == nullptr) GTEST_SKIP() << "make says where the node tests are";
  ASSERT_NE(folder, nullptr);
  int passed = 0;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    passed += passes(entry.path()) ? 1 : 0;
  }
  EXPECT_GE(passed, 1746);
}

}  // namespace
}  // namespace serrate
