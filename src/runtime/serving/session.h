#pragma once

// A model as ONNX Runtime's InferenceSession shows it. python/serrate/onnxruntime gives it that library's spellings.

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "onnx/reading/interface.h"
#include "serrate/model.h"

namespace serrate::runtime {

class Unpadder;

struct SessionOptions {
  enum class Unpad { never, where_possible, always };

  ModelOptions model;
  Unpad unpad = Unpad::never;
  /// Numbers for the lengths that the file has under these names.
  std::map<std::string, int64_t> lengths = {};
  /// Where external weights lie.
  std::optional<std::filesystem::path> folder = {};
};

/// The bytes are no model, as opposed to a model that cannot run.
struct UnreadableFile : Error {
  explicit UnreadableFile(const Error& cause) : Error(cause) {}
};

/// Safe to share between threads.
class Session {
 public:
  /// A tensor, or a sequence of them.
  using Value = std::variant<Tensor, std::vector<Tensor>>;

  Session(std::span<const std::byte> bytes, const SessionOptions& options);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// Its inputs are those that must be given. What the file leaves open of an output is filled in from the graph.
  const onnx::Interface& interface() const { return interface_; }
  const std::vector<onnx::Port>& optional_inputs() const { return optional_inputs_; }
  /// Null if the model has no such input.
  const onnx::Port* find_input(std::string_view name) const;

  /// A value for each name, or without names for each output.
  std::vector<Value> run(std::vector<std::string> names, const std::map<std::string, Value>& inputs,
                         const std::stop_token& stop) const;

 private:
  void complete_interface();

  onnx::Interface interface_;
  std::vector<onnx::Port> optional_inputs_;
  std::shared_ptr<const Program> program_;
  std::unique_ptr<const Unpadder> unpadder_;
};

}  // namespace serrate::runtime
