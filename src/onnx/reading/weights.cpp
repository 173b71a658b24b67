#include "onnx/reading/weights.h"

#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "base/fail.h"
#include "base/plain_text.h"
#include "base/types.h"
#include "graph/builder.h"
#include "onnx/reading/file.h"
#include "onnx/reading/narrow_tensor.h"
#include "onnx/reading/wire.h"
#include "ops/operator.h"
#include "symbolic/expr.h"

namespace serrate::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores raw elements in little-endian order");

/// Sparse weights may grow by this much and a factor, and many weights may name the same bytes of an external file.
constexpr int64_t basic_room = int64_t{256} << 20;
constexpr int64_t most_sparse_growth = 1000;
constexpr int64_t most_external_copies = 16;
constexpr size_t least_released_bytes = 8 << 10;

struct TensorMessage {
  std::string name;
  int64_t type_code = 0;
  std::vector<int64_t> shape;
  std::optional<std::string_view> raw;
  std::vector<int64_t> integers;
  std::vector<double> floats;
  std::map<std::string, std::string> external;
  bool is_external = false;
};

std::pair<std::string, std::string> read_entry(std::string_view message) {
  std::pair<std::string, std::string> entry;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) entry.first = fields.text();
    if (fields.tag() == 2) entry.second = fields.text();
  }
  return entry;
}

TensorMessage parse(std::string_view message) {
  TensorMessage tensor;
  for (Fields fields(message); fields.next();) {
    switch (fields.tag()) {
      case 1: fields.append_integers(tensor.shape); break;
      case 2: tensor.type_code = fields.integer(); break;
      case 4: fields.append_singles(tensor.floats); break;
      case 5:  // int32_data, int64_data and uint64_data
      case 7:
      case 11: fields.append_integers(tensor.integers); break;
      case 8: tensor.name = fields.text(); break;
      case 9: tensor.raw = fields.bytes(); break;
      case 10: fields.append_doubles(tensor.floats); break;
      case 13: tensor.external.insert(read_entry(fields.bytes())); break;
      case 14: tensor.is_external = fields.integer() == 1; break;
      default: break;
    }
  }
  return tensor;
}

ops::Constant from_raw(ops::Constant constant, std::string_view raw, FunctionRef<void(std::string_view)> done_with) {
  if (std::ssize(raw) != constant.bytes()) {
    fail(ErrorKind::value, "expected {} bytes for shape {}, got {}", constant.bytes(), shape_text(constant.shape),
         raw.size());
  }
  constant.data = allocate(constant.bytes());
  constexpr size_t part_size = 4 << 20;
  for (size_t done = 0; done < raw.size(); done += part_size) {
    const std::string_view part = raw.substr(done, part_size);
    std::memcpy(constant.data.get() + done, part.data(), part.size());
    done_with(part);
  }
  if (constant.dtype == DType::boolean) {
    for (std::byte& flag : std::span(constant.data.get(), raw.size())) flag = std::byte{flag != std::byte{0}};
  }
  return constant;
}

ops::Constant from_numbers(ops::Constant constant, const TensorMessage& tensor) {
  const bool floats = is_float(constant.dtype) && !is_half(constant.dtype);
  const size_t count = floats ? tensor.floats.size() : tensor.integers.size();
  if (static_cast<int64_t>(count) != element_count(constant.shape)) {
    fail(ErrorKind::value, "expected {} elements for shape {}, got {}", element_count(constant.shape),
         shape_text(constant.shape), count);
  }
  constant.data = allocate(constant.bytes());
  Strided out = constant.block();
  // Half floats are written as their bits.
  if (is_half(out.dtype)) out.dtype = DType::uint16;
  ops::copy(out, floats ? contiguous(tensor.floats.data(), DType::float64, out.shape)
                        : contiguous(tensor.integers.data(), DType::int64, out.shape));
  return constant;
}

/// Each integer holds one byte of packed codes, or one code of 6 bits.
ops::Constant from_narrow_numbers(const NarrowTensor& narrow, const TensorMessage& tensor) {
  std::string bytes;
  for (const int64_t number : tensor.integers) bytes.push_back(static_cast<char>(number));
  return read_narrow(narrow, bytes, 8 % narrow.type->bits == 0 ? narrow.type->bits : 8, [](std::string_view) {});
}

Dims checked_shape(const std::vector<int64_t>& shape) {
  if (shape.size() > max_rank) fail(ErrorKind::value, "it has {} axes; the most is {}", shape.size(), max_rank);
  const auto is_length = [](int64_t length) { return length >= 0 && length <= symbolic::longest; };
  if (!std::all_of(shape.begin(), shape.end(), is_length)) fail(ErrorKind::value, "{} is no shape", shape_text(shape));
  return Dims(shape);
}

/// Each value has a row of indices, or one index into all elements in a row.
ops::Constant filled_in(const ops::Constant& values, const ops::Constant& indices, const Dims& shape) {
  const Dims indexed = indices.shape.size() == 1 ? Dims{element_count(shape)} : shape;
  const int64_t count = element_count(values.shape);
  if (values.shape.size() != 1 || indices.dtype != DType::int64 ||
      (indices.shape != Dims{count} && indices.shape != Dims{count, std::ssize(shape)})) {
    fail(ErrorKind::value, "expected a vector of values and int64 indices for each, got shapes {} and {}",
         shape_text(values.shape), shape_text(indices.shape));
  }
  const ops::Constant dense = ops::Constant::empty(values.dtype, shape);
  const ops::Constant zeros = ops::Constant::empty(values.dtype, indexed);
  ops::copy(zeros.block(), ops::Constant::scalar(values.dtype, 0).block());
  const std::array inputs = {
      zeros.block(), contiguous(indices.data.get(), DType::int64, Dims{count, std::ssize(indexed)}), values.block()};
  const std::array outputs = {contiguous(dense.data.get(), dense.dtype, indexed)};
  ops::make("scatter_nd")->evaluate({inputs, outputs, {}});
  return dense;
}

int64_t external_number(const std::map<std::string, std::string>& entries, const std::string& key, int64_t fallback) {
  const auto found = entries.find(key);
  if (found == entries.end()) return fallback;
  const std::string& text = found->second;
  int64_t number = -1;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ptr != text.data() + text.size() || number < 0) {
    fail(ErrorKind::value, "expected a number as the external {}, got \"{}\"", key, text);
  }
  return number;
}

}  // namespace

std::optional<DType> dtype_of_code(int64_t code) {
  static const std::map<int64_t, DType> types = {
      {1, DType::float32}, {2, DType::uint8},   {3, DType::int8},     {4, DType::uint16},   {5, DType::int16},
      {6, DType::int32},   {7, DType::int64},   {9, DType::boolean},  {10, DType::float16}, {11, DType::float64},
      {12, DType::uint32}, {13, DType::uint64}, {16, DType::bfloat16}};
  if (const NarrowType* narrow = narrow_type(code)) return narrow->wider();
  const auto found = types.find(code);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

std::string name_of_code(int64_t code) {
  static const std::map<int64_t, std::string_view> names = {{8, "string"}, {14, "complex64"}, {15, "complex128"}};
  if (const NarrowType* narrow = narrow_type(code)) return std::string(narrow->name);
  if (const std::optional<DType> dtype = dtype_of_code(code)) return std::string(name(*dtype));
  const auto found = names.find(code);
  return found == names.end() ? fmt::format("number {}", code) : std::string(found->second);
}

void WeightReader::expand_by(int64_t size) {
  expanded_ = checked_add(expanded_, size);
  if (expanded_ <= basic_room + room_) return;
  fail(ErrorKind::value, "sparse and external weights expand to {} bytes, and the most for files of this size is {}",
       expanded_, basic_room + room_);
}

std::string_view WeightReader::external_bytes(const std::map<std::string, std::string>& entries, int64_t size) {
  if (!entries.contains("location")) fail(ErrorKind::value, "it is external, and names no file");
  const std::string& location = entries.at("location");
  if (!open_) fail(ErrorKind::value, "it lies in \"{}\", so the model must be loaded from its path", location);
  // Only the path as it is written must stay inside the folder. Links may lead out, as they do in a model hub's cache.
  const std::filesystem::path relative = std::filesystem::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos) {
    fail(ErrorKind::value, "its file \"{}\" is outside the model's folder", location);
  }
  if (!files_.contains(relative)) {
    room_ += most_external_copies * files_.emplace(relative, open_(relative)).first->second.size;
  }
  const MappedFile& file = files_.at(relative);
  const int64_t offset = external_number(entries, "offset", 0);
  const int64_t length = external_number(entries, "length", size);
  if (offset > file.size || length > file.size - offset) {
    fail(ErrorKind::value, "\"{}\" is cut off: it has {} bytes, and {} are expected from byte {}", location, file.size,
         length, offset);
  }
  expand_by(length);
  return {reinterpret_cast<const char*>(file.data.get()) + offset, static_cast<size_t>(length)};
}

std::vector<std::filesystem::path> WeightReader::files() const {
  std::vector<std::filesystem::path> paths;
  for (const auto& [path, file] : files_) paths.push_back(path);
  return paths;
}

FileTensor WeightReader::read(std::string_view message, const std::set<std::string_view>& by_columns) {
  const TensorMessage tensor = parse(message);
  const std::optional<DType> dtype = dtype_of_code(tensor.type_code);
  if (!dtype) return {tensor.name, tensor.type_code, std::nullopt};
  try {
    const ops::Constant empty{*dtype, checked_shape(tensor.shape), nullptr};
    const NarrowType* type = narrow_type(tensor.type_code);
    const int64_t size = type != nullptr ? packed_size(empty.shape, type->bits) : empty.bytes();
    const auto raw = tensor.is_external ? external_bytes(tensor.external, size) : tensor.raw;
    const auto done_with = [&](std::string_view part) {
      if (done_with_ && part.size() >= least_released_bytes) done_with_(part);
    };
    if (type == nullptr)
      return {tensor.name, tensor.type_code, raw ? from_raw(empty, *raw, done_with) : from_numbers(empty, tensor)};
    const NarrowTensor narrow{nullptr, type, empty.shape, empty.shape.size() == 2 && by_columns.contains(tensor.name)};
    return {tensor.name, tensor.type_code,
            raw ? read_narrow(narrow, *raw, type->bits, done_with) : from_narrow_numbers(narrow, tensor)};
  } catch (...) {
    graph::rethrow_at(fmt::format("weight \"{}\"", shown(tensor.name)));
  }
}

FileTensor WeightReader::read_sparse(std::string_view message) {
  FileTensor values;
  ops::Constant indices = ops::Constant::empty(DType::int64, {0});
  std::vector<int64_t> shape;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) values = read(fields.bytes());
    if (fields.tag() == 2) indices = read(fields.bytes()).value.value_or(ops::Constant());
    if (fields.tag() == 3) fields.append_integers(shape);
  }
  try {
    if (!values.value || narrow_type(values.type_code) != nullptr) return {values.name, values.type_code, std::nullopt};
    room_ += most_sparse_growth * (values.value->bytes() + indices.bytes());
    expand_by(ops::Constant{values.value->dtype, checked_shape(shape), nullptr}.bytes());
    values.value = filled_in(*values.value, indices, Dims(shape));
  } catch (...) {
    graph::rethrow_at(fmt::format("sparse weight \"{}\"", shown(values.name)));
  }
  return values;
}

}  // namespace serrate::onnx
