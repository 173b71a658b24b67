#pragma once

// An ONNX file as it is written, before any meaning is given to its nodes.

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ops/attributes.h"

namespace serrate::onnx {

/// An input or output as the file declares it.
struct Declaration {
  /// A number, or a name that may be empty.
  using Length = std::variant<int64_t, std::string>;

  std::string name;
  /// ONNX's code for the element type, or 0 for anything but a tensor.
  int type_code = 0;
  std::optional<std::vector<Length>> shape;
  /// False if it is declared as a sequence, a map or an optional.
  bool is_tensor = true;
};

struct FileGraph;
struct FileFunction;
struct InnerGraph;

struct FileNode {
  std::string name;
  std::string type;
  std::string domain;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  ops::Attributes attributes;
  /// Of all attributes, including those of kinds that `attributes` cannot hold, such as graphs.
  std::vector<std::string> attribute_names;
  std::vector<InnerGraph> graphs;
  /// Inside a function: attributes, each with the function's attribute whose value it takes.
  std::vector<std::pair<std::string, std::string>> references;
  /// Tells apart functions of one name.
  std::string overload;
  /// The file's own definition of the operator, with this node's attributes in place.
  std::shared_ptr<const FileFunction> function;
  /// Its own among all the file's nodes, where each call of a function has nodes of its own.
  int64_t number = 0;

  /// Null unless that attribute is a graph.
  const FileGraph* graph(std::string_view attribute) const;
  /// As in: node "Add_7" (Add).
  std::string label() const;
};

struct FileGraph {
  /// Without those that are weights too.
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  std::vector<std::pair<std::string, ops::Constant>> weights;
  std::vector<FileNode> nodes;
};

struct InnerGraph {
  std::string attribute;
  FileGraph graph;
};

struct FileFunction : FileGraph {
  /// The nodes that call it have this one's type, domain and overload. Its attributes are their defaults.
  FileNode head;
  std::optional<int64_t> opset;
};

struct File : FileGraph {
  /// The version of the standard operators, if the file imports them.
  std::optional<int64_t> opset;
  /// The highest version of the domain ai.onnx.ml that the file or a function in it imports.
  int64_t ml_opset = 0;
  /// Inputs that are weights too, and that a caller may give in their place. Old files list all weights so, and have
  /// none.
  std::vector<Declaration> optional_inputs;
  /// What was met and could not be represented, such as a tensor of strings.
  std::vector<std::string> unsupported;
  /// What was mended once it had been read.
  std::vector<std::string> repairs;
  /// Where external weights came from, within the model's folder.
  std::vector<std::filesystem::path> weight_files;
};

/// Copies all it keeps, so that a model outlives changes to its files. External weights are looked for in `folder`.
/// Throws an `ErrorKind::model` for a damaged file.
File read_file(std::span<const std::byte> bytes, const std::optional<std::filesystem::path>& folder);

/// Gives the file of weights at a path within the model's folder. Null for a model that has no folder.
using OpenWeights = std::function<MappedFile(const std::filesystem::path&)>;
/// Is told of each large part of any of the files that has been copied, and is not read again.
using DoneWith = std::function<void(std::string_view)>;
File read_file(std::span<const std::byte> bytes, const OpenWeights& open_weights, const DoneWith& done_with = nullptr);

/// The same model, in which these optional inputs must be given and no others can be.
File with_required_inputs(File file, const std::set<std::string>& names);

/// For a narrow type the wider one, and nothing for the other element types that a tensor cannot hold.
std::optional<DType> dtype_of_code(int64_t code);
std::string name_of_code(int64_t code);

}  // namespace serrate::onnx
