#include "io/arrow/arrow_nodes.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <numeric>

#include "base/fail.h"
#include "base/types.h"
#include "tensor/elements.h"

namespace serrate::io {
namespace {

/// In the order of `DType`, with a space for bfloat16.
constexpr std::string_view number_formats = "bcsilCSILe fg";
constexpr int64_t nullable = 2;

/// Owns the children and the dictionary of an exported schema or array. A reader may have moved any of them out.
template <class Exported>
struct Family {
  Family(const ArrowNode& node, Exported (ArrowNode::*make)() const) {
    for (const ArrowNode& child : node.children) members.push_back((child.*make)());
    for (const ArrowNode& values : node.dictionary) members.push_back((values.*make)());
    for (Exported& member : members) pointers.push_back(&member);
  }
  ~Family() {
    for (Exported& member : members) {
      if (member.release != nullptr) member.release(&member);
    }
  }
  Family(const Family&) = delete;
  Family& operator=(const Family&) = delete;

  static void release(Exported* exported) {
    delete static_cast<Family*>(exported->private_data);
    exported->release = nullptr;
  }

  std::vector<Exported> members;
  std::vector<Exported*> pointers;
  std::array<std::string, 3> texts;
  std::vector<std::shared_ptr<const void>> owners;
  std::vector<const void*> buffers;
};

std::string encode_notes(const Notes& notes) {
  std::string bytes;
  const auto add_size = [&](size_t size) {
    const auto narrow = static_cast<int32_t>(size);
    bytes.append(reinterpret_cast<const char*>(&narrow), sizeof(narrow));
  };
  add_size(notes.size());
  for (const auto& [key, value] : notes) {
    add_size(key.size());
    bytes += key;
    add_size(value.size());
    bytes += value;
  }
  return bytes;
}

template <class T>
T load(const void* place) {
  T value;
  std::memcpy(&value, place, sizeof(T));
  return value;
}

}  // namespace

std::vector<uint8_t> to_bits(std::span<const std::byte> flags) {
  std::vector<uint8_t> bits((flags.size() + 7) / 8);
  for (size_t k = 0; k < flags.size(); ++k) bits[k / 8] |= (flags[k] != std::byte{0} ? 1 : 0) << k % 8;
  return bits;
}

ArrowNode ArrowNode::numbers(const Tensor& x) {
  if (x.dtype() == DType::bfloat16) return numbers(x.astype(DType::float32));
  std::shared_ptr<const void> values = Bytes(tensor::Access::data(x), *tensor::contiguous_start(x));
  if (x.dtype() == DType::boolean || x.numel() == 0) {
    values = share(to_bits({static_cast<const std::byte*>(values.get()), static_cast<size_t>(x.numel())}));
  }
  return {std::string(1, number_formats[static_cast<size_t>(x.dtype())]), x.numel(), {nullptr, values}};
}

ArrowNode ArrowNode::lists(ArrowNode items, std::span<const int64_t> lengths) {
  std::vector<int64_t> offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  return {"+L", std::ssize(lengths), {nullptr, share(std::move(offsets))}, {std::move(items)}};
}

ArrowNode ArrowNode::fixed_lists(ArrowNode items, int64_t count, int64_t length) {
  return {fmt::format("+w:{}", length), count, {nullptr}, {std::move(items)}};
}

ArrowSchema ArrowNode::schema() const {
  auto* family = new Family<ArrowSchema>(*this, &ArrowNode::schema);
  family->texts = {format, name, encode_notes(notes)};
  return {.format = family->texts[0].c_str(),
          .name = family->texts[1].c_str(),
          .metadata = notes.empty() ? nullptr : family->texts[2].data(),
          .flags = nullable,
          .n_children = std::ssize(children),
          .children = family->pointers.data(),
          .dictionary = dictionary.empty() ? nullptr : family->pointers.back(),
          .release = Family<ArrowSchema>::release,
          .private_data = family};
}

ArrowArray ArrowNode::array() const {
  auto* family = new Family<ArrowArray>(*this, &ArrowNode::array);
  family->owners = buffers;
  for (const auto& buffer : buffers) family->buffers.push_back(buffer.get());
  return {.length = length,
          .null_count = buffers[0] ? -1 : 0,
          .offset = offset,
          .n_buffers = std::ssize(buffers),
          .n_children = std::ssize(children),
          .buffers = family->buffers.data(),
          .children = family->pointers.data(),
          .dictionary = dictionary.empty() ? nullptr : family->pointers.back(),
          .release = Family<ArrowArray>::release,
          .private_data = family};
}

ArrowView::ArrowView(const ArrowSchema& schema, const ArrowArray* array) : schema_(&schema), array_(array) {
  if (array == nullptr) return;
  if (array->n_children != schema.n_children || array->length < 0 || array->offset < 0 ||
      (array->dictionary == nullptr) != (schema.dictionary == nullptr)) {
    fail(ErrorKind::value, "the array \"{}\" does not fit its type", name());
  }
}

Notes ArrowView::notes() const {
  Notes notes;
  const char* next = schema_->metadata;
  const auto size = [&] { return std::max(load<int32_t>(std::exchange(next, next + sizeof(int32_t))), 0); };
  const auto text = [&] {
    const int32_t length = size();
    return std::string(std::exchange(next, next + length), length);
  };
  for (int32_t left = next != nullptr ? size() : 0; left > 0; --left) {
    const std::string key = text();
    notes[key] = text();
  }
  return notes;
}

ArrowView ArrowView::child(int64_t index) const {
  if (index >= child_count()) fail(ErrorKind::value, "the array \"{}\" lacks a child", name());
  return {*schema_->children[index], array_ != nullptr ? array_->children[index] : nullptr};
}

std::optional<ArrowView> ArrowView::child(std::string_view child_name) const {
  for (int64_t index = 0; index < child_count(); ++index) {
    if (child(index).name() == child_name) return child(index);
  }
  return std::nullopt;
}

std::optional<DType> ArrowView::dtype() const {
  const size_t code =
      format().size() == 1 && schema_->dictionary == nullptr ? number_formats.find(format()[0]) : std::string::npos;
  return code != std::string::npos ? std::optional(static_cast<DType>(code)) : std::nullopt;
}

bool ArrowView::is_list() const { return format() == "+l" || format() == "+L" || fixed_length(); }

std::optional<int64_t> ArrowView::fixed_length() const {
  if (!format().starts_with("+w:")) return std::nullopt;
  uint32_t length = 0;
  std::from_chars(format().begin() + 3, format().end(), length);
  return length;
}

const std::byte* ArrowView::buffer(int64_t index) const {
  if (array_ == nullptr || index < 0 || index >= array_->n_buffers || array_->buffers[index] == nullptr) {
    fail(ErrorKind::value, "the array \"{}\" lacks its buffer {}", name(), index);
  }
  return static_cast<const std::byte*>(array_->buffers[index]);
}

template <class T>
T ArrowView::read(int64_t index, int64_t item) const {
  return load<T>(buffer(index) + (offset() + item) * sizeof(T));
}

bool ArrowView::bit(int64_t index, int64_t item) const {
  return (static_cast<int>(buffer(index)[(offset() + item) / 8]) >> (offset() + item) % 8 & 1) != 0;
}

bool ArrowView::is_null(int64_t item) const {
  if (item < 0 || item >= size())
    fail(ErrorKind::value, "expected one of the {} items of \"{}\", got item {}", size(), name(), item);
  if (format() == "n") return true;
  return array_->null_count != 0 && array_->n_buffers > 0 && array_->buffers[0] != nullptr && !bit(0, item);
}

void ArrowView::expect_values(int64_t begin, int64_t end) const {
  if (begin < 0 || begin > end || end > size()) {
    fail(ErrorKind::value, "expected offsets that rise within {} items, got {} and {}", size(), begin, end);
  }
  for (int64_t item = begin; item < end && (array_->null_count != 0 || format() == "n"); ++item) {
    if (is_null(item)) fail(ErrorKind::value, "a tensor cannot hold nulls, and there is one; fill or drop them");
  }
}

int64_t ArrowView::list_start(int64_t item) const {
  if (const std::optional<int64_t> length = fixed_length()) return checked_multiply(offset() + item, *length);
  if (size() == 0) return 0;
  return format() == "+L" || format() == "U" ? read<int64_t>(1, item) : read<int32_t>(1, item);
}

Tensor ArrowView::numbers(int64_t begin, int64_t end, std::shared_ptr<const void> owner) const {
  // A list of nothing but empty lists has no type of its own.
  if (!dtype() && format() != "n") {
    fail(ErrorKind::type, R"(expected numbers, lists of them or tensors, got the Arrow format "{}"{})", format(),
         schema_->dictionary != nullptr ? " with a dictionary" : "");
  }
  expect_values(begin, end);
  const DType type = dtype().value_or(DType::float64);
  const std::byte* first =
      begin < end && type != DType::boolean ? buffer(1) + (offset() + begin) * itemsize(type) : nullptr;
  if (first != nullptr && reinterpret_cast<uintptr_t>(first) % itemsize(type) == 0) {
    return borrow({.data = first, .dtype = type, .shape = {end - begin}, .owner = std::move(owner)});
  }
  Tensor copy = allocate_tensor(type, packed(tensor::Structure(Dims{end - begin})));
  std::byte* out = tensor::Access::data(copy).get();
  if (first != nullptr) std::memcpy(out, first, (end - begin) * itemsize(type));
  for (int64_t item = begin; first == nullptr && item < end; ++item)
    out[item - begin] = static_cast<std::byte>(bit(1, item));
  return copy;
}

MetaValue ArrowView::number(DType type, int64_t item) const {
  if (type == DType::boolean) return bit(1, item);
  return dispatch(type, [&]<class T>() -> MetaValue {
    if constexpr (std::is_integral_v<T>) {
      return read<T>(1, item);
    } else {
      return static_cast<double>(static_cast<Computed<T>>(read<T>(1, item)));
    }
  });
}

std::string ArrowView::text(int64_t item) const {
  const auto copy = [&](int64_t index, int64_t start, int64_t length) {
    if (start < 0 || length < 0) fail(ErrorKind::value, "the texts of \"{}\" have offsets that decrease", name());
    return length == 0 ? std::string() : std::string(reinterpret_cast<const char*>(buffer(index)) + start, length);
  };
  if (format() != "vu") return copy(2, list_start(item), list_start(item + 1) - list_start(item));
  // A view is a length, and then either a short text or a prefix, a buffer and an offset.
  constexpr int32_t longest_inline = 12;
  const auto view = read<std::array<int32_t, 4>>(1, item);
  if (view[0] > longest_inline) return copy(int64_t{2} + view[2], view[3], view[0]);
  return copy(1, (offset() + item) * int64_t{sizeof(view)} + int64_t{sizeof(int32_t)}, view[0]);
}

MetaValue ArrowView::value(int64_t item) const {
  if (is_null(item)) return {};
  if (schema_->dictionary != nullptr) {
    const size_t code = std::min(number_formats.find(format()), number_formats.size() - 1);
    return ArrowView(*schema_->dictionary, array_->dictionary).value(number(static_cast<DType>(code), item).integer());
  }
  if (const std::optional<DType> type = dtype()) return number(*type, item);
  if (format() == "u" || format() == "U" || format() == "vu") return text(item);
  if (is_list()) {
    const ArrowView inner = child(0);
    MetaValue::List items;
    for (int64_t next = list_start(item), end = list_start(item + 1); next < end; ++next)
      items.push_back(inner.value(next));
    return items;
  }
  if (format() == "+s") {
    MetaValue::Dict items;
    for (int64_t index = 0; index < child_count(); ++index)
      items.emplace_back(child(index).name(), child(index).value(offset() + item));
    return items;
  }
  // Times and days become NumPy's, in UTC.
  const size_t unit = format().starts_with("ts") && format().size() > 2 ? std::string_view("smun").find(format()[2])
                                                                        : std::string::npos;
  if (unit == std::string::npos && format() != "tdD") {
    fail(ErrorKind::type, "metadata cannot hold the Arrow format \"{}\"; drop or cast the column", format());
  }
  const auto ticks =
      std::bit_cast<std::array<std::byte, 8>>(format() == "tdD" ? read<int32_t>(1, item) : read<int64_t>(1, item));
  return MetaValue::Array{
      .type = fmt::format("<M8[{}]", format() == "tdD" ? "D" : std::array{"s", "ms", "us", "ns"}.at(unit)),
      .bytes = {ticks.begin(), ticks.end()},
      .scalar = true};
}

}  // namespace serrate::io
