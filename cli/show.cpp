#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/dims.h"
#include "base/plain_text.h"
#include "base/types.h"
#include "base/warnings.h"
#include "commands.h"
#include "console.h"
#include "image/scans.h"
#include "io/files.h"
#include "job/stored_pipeline.h"
#include "serrate/model.h"
#include "tensor/elements.h"
#include "tensor/geometry/source_grid.h"
#include "tensor/metadata/column.h"

namespace serrate::cli {
namespace {

using OrderedJson = nlohmann::ordered_json;

/// Everything outside ASCII is escaped, so names from files cannot steer a terminal.
void print_json(const OrderedJson& json) {
  fmt::print("{}\n", json.dump(2, ' ', true, OrderedJson::error_handler_t::replace));
}

/// Adds a member without the search for its key, which would make a large object quadratic.
void append(OrderedJson& object, std::string key, OrderedJson value) {
  object.get_ref<OrderedJson::object_t&>().emplace_back(std::move(key), std::move(value));
}

/// The shortest and the longest length of each ragged axis that has any, by its number.
std::vector<std::pair<std::string, std::array<int64_t, 2>>> ragged_lengths(const Tensor& x) {
  std::vector<std::pair<std::string, std::array<int64_t, 2>>> ranges;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const Tensor lengths = x.shape()[axis] ? Tensor() : x.lengths(axis);
    if (lengths.numel() == 0) continue;
    ranges.push_back({std::to_string(axis), {lengths.min().item<int64_t>(), lengths.max().item<int64_t>()}});
  }
  return ranges;
}

OrderedJson meta_json(const MetaValue& value);

OrderedJson array_json(const MetaValue::Array& array) {
  if (array.shape.empty() || array.scalar) {
    if (array.type == "object") return meta_json(array.objects.at(0));
    const std::optional<DType> dtype = dtype_named(array.type);
    if (!dtype) return MetaValue(array).str();
    const Tensor number = borrow({.data = array.bytes.data(), .dtype = *dtype});
    if (*dtype == DType::boolean) return number.item<bool>();
    if (*dtype == DType::uint64) return number.item<uint64_t>();
    return is_float(*dtype) ? OrderedJson(number.item<double>()) : OrderedJson(number.item<int64_t>());
  }
  const tensor::Column rows(array, 1);
  OrderedJson list = OrderedJson::array();
  for (int64_t row = 0; row < rows.size(); ++row) list.push_back(meta_json(rows[row].value_or(MetaValue())));
  return list;
}

OrderedJson meta_json(const MetaValue& value) {
  using Kind = MetaValue::Kind;
  OrderedJson json = value.kind() == Kind::dict ? OrderedJson::object() : OrderedJson::array();
  switch (value.kind()) {
    case Kind::none: return nullptr;
    case Kind::boolean: return value.boolean();
    case Kind::integer: return value.integer();
    case Kind::real: return value.real();
    case Kind::text: return value.text();
    case Kind::big_integer: return value.big_integer().digits;
    case Kind::array: return array_json(value.array());
    case Kind::list:
    case Kind::tuple:
      for (const MetaValue& item : value.items()) json.push_back(meta_json(item));
      break;
    case Kind::dict:
      for (const auto& [key, item] : value.dict())
        append(json, key.kind() == Kind::text ? key.text() : key.str(), meta_json(item));
  }
  return json;
}

/// The affine of a tensor that is one scan.
std::optional<image::Affine> only_affine(const Tensor& x) {
  const std::optional<Tensor> affines = x.affine();
  if (!affines || affines->ndim() != 2) return std::nullopt;
  image::Affine affine;
  std::copy_n(affines->values<double>().begin(), affine.size(), affine.begin());
  return affine;
}

/// None for a singular affine, and for a scan whose file did not tell.
std::optional<std::string> orientation_text(const Tensor& x, const image::Affine& affine) {
  if (!tensor::is_oriented(x.meta()) || !image::is_invertible(affine)) return std::nullopt;
  return letters_of(image::orientation_of(affine));
}

std::string tensor_text(const Tensor& x) {
  std::string text = fmt::format("{} {}", name(x.dtype()), tensor::layout_of(x).structure.text());
  for (const auto& [axis, range] : ragged_lengths(x))
    text += fmt::format("\n  lengths of axis {}: {} to {}", axis, range[0], range[1]);
  if (x.affine() && !only_affine(x))
    text += fmt::format("\n  an affine for each sample, on the axes {}", tensor::numbers_text(x.spatial_axes()));
  if (const std::optional<image::Affine> affine = only_affine(x)) {
    const auto [i, j, k] = image::spacing_of(*affine);
    text +=
        fmt::format("\n  spacing: {:g}, {:g}, {:g} mm\n  orientation: {}\n  affine:", i, j, k,
                    orientation_text(x, *affine)
                        .value_or(image::is_invertible(*affine) ? "unknown" : "none, since the affine is singular"));
    for (size_t index = 0; index < affine->size(); ++index) {
      text += fmt::format("{}{:>13.6g}", index % 4 == 0 ? "\n  " : "", (*affine)[index]);
    }
  }
  for (const std::string& key : x.meta().keys())
    text += fmt::format("\n  {}: {}", plain_text(key), plain_text(x.meta().at(key).str()));
  return text;
}

OrderedJson nested_json(const Tensor& numbers) {
  if (numbers.ndim() == 1) return numbers.tolist<std::vector<double>>();
  OrderedJson list = OrderedJson::array();
  for (const Tensor& row : numbers.unbind()) list.push_back(nested_json(row));
  return list;
}

OrderedJson tensor_json(const Tensor& x) {
  OrderedJson json = {{"dtype", name(x.dtype())}, {"shape", OrderedJson::array()}};
  for (const std::optional<int64_t> length : x.shape())
    json["shape"].push_back(length ? OrderedJson(*length) : OrderedJson());
  for (const auto& [axis, range] : ragged_lengths(x)) json["lengths"][axis] = range;
  if (const std::optional<Tensor> affines = x.affine()) json["affine"] = nested_json(*affines);
  if (const std::optional<image::Affine> affine = only_affine(x)) {
    json["spacing"] = image::spacing_of(*affine);
    json["orientation"] = nullptr;
    if (const std::optional<std::string> letters = orientation_text(x, *affine)) json["orientation"] = *letters;
  }
  OrderedJson meta = OrderedJson::object();
  for (const std::string& key : x.meta().keys()) append(meta, key, meta_json(x.meta().at(key)));
  if (!meta.empty()) json["meta"] = std::move(meta);
  return json;
}

OrderedJson contents_json(const io::Contents& contents) {
  if (const auto* tensor = std::get_if<Tensor>(&contents)) return tensor_json(*tensor);
  OrderedJson tensors = OrderedJson::object();
  for (const auto& [key, tensor] : std::get<io::Dictionary>(contents)) append(tensors, key, tensor_json(tensor));
  return {{"tensors", tensors}};
}

void show_file(const ShowArguments& arguments) {
  if (arguments.explain || arguments.strict) throw UsageError("--explain and --strict are for models");
  Warnings warnings;
  const io::Contents contents = io::read(arguments.path);
  for (const std::string& warning : warnings.messages()) Console().warn(warning);
  if (arguments.json) return print_json(contents_json(contents));
  if (const auto* tensor = std::get_if<Tensor>(&contents)) return fmt::print("{}\n", tensor_text(*tensor));
  const auto& tensors = std::get<io::Dictionary>(contents);
  if (tensors.empty()) fmt::print("no tensors\n");
  for (const auto& [key, tensor] : tensors) fmt::print("{}: {}\n", plain_text(key), tensor_text(tensor));
}

OrderedJson values_json(const std::vector<ValueInfo>& values) {
  OrderedJson list = OrderedJson::array();
  for (const ValueInfo& value : values) {
    OrderedJson shape = value.has_rank ? OrderedJson::array() : OrderedJson();
    for (const auto& length : value.shape) std::visit([&](const auto& known) { shape.push_back(known); }, length);
    list.push_back({{"name", value.name}, {"dtype", name(value.dtype)}, {"shape", shape}});
  }
  return list;
}

OrderedJson model_json(const Model& model, bool explain) {
  OrderedJson json = {{"inputs", values_json(model.inputs())},
                      {"outputs", values_json(model.outputs())},
                      {"repairs", model.repairs()},
                      {"graph", model.str()}};
  if (explain) json["explain"] = model.explain();
  return json;
}

void show_model(const ShowArguments& arguments) {
  const Model model = Model::load(
      arguments.path, {.precision = arguments.precision, .strict = arguments.strict, .device = arguments.device});
  if (arguments.json) {
    OrderedJson json = model_json(model, arguments.explain);
    if (const auto pipeline = job::read_pipeline(arguments.path)) json["pipeline"] = OrderedJson::parse(pipeline->json);
    return print_json(json);
  }
  fmt::print("{}\n", plain_lines(model.str()));
  for (const std::string& repair : model.repairs()) fmt::print("repaired: {}\n", plain_text(repair));
  if (arguments.explain) fmt::print("\n{}\n", plain_lines(model.explain()));
  if (const std::optional<job::StoredPipeline> pipeline = job::read_pipeline(arguments.path)) {
    fmt::print("\npipeline:\n");
    for (const std::string& line : job::pipeline_lines(*pipeline)) fmt::print("  {}\n", plain_text(line));
  }
}

}  // namespace

bool show(const ShowArguments& arguments) {
  // Models come under many extensions, tensors only under the known ones.
  if (io::find_format(arguments.path) != nullptr || io::is_read_as_dicom(arguments.path)) {
    show_file(arguments);
  } else {
    show_model(arguments);
  }
  return true;
}

}  // namespace serrate::cli
