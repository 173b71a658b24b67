#include "io/arrow/arrow_view.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/fail.h"
#include "base/types.h"
#include "io/reading.h"
#include "tensor/elements.h"

namespace serrate::io {
namespace {

/// Enough for a table, the lists of its column, and within those the deepest value or tensor that is allowed.
constexpr int deepest_type = max_rank + 8;
/// Lists of nulls, or of other items that take no memory, may have this many in all.
constexpr int64_t most_hollow_items = int64_t{1} << 20;

template <class T>
T load(const void* place) {
  T value;
  std::memcpy(&value, place, sizeof(T));
  return value;
}

std::optional<DType> number_type(std::string_view format) { return dtype_named(format, &DTypeTraits::arrow_format); }

}  // namespace

ArrowView::ArrowView(const ArrowSchema& schema, const ArrowArray* array, int depth)
    : schema_(&schema), array_(array), depth_(depth) {
  if (depth > deepest_type) fail(ErrorKind::value, "expected types nested at most {} deep, got deeper", deepest_type);
  if (array == nullptr) return;
  if (array->n_children != schema.n_children || array->length < 0 || array->offset < 0 ||
      array->length >= INT64_MAX - array->offset || (array->dictionary == nullptr) != (schema.dictionary == nullptr)) {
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
  return {*schema_->children[index], array_ != nullptr ? array_->children[index] : nullptr, depth_ + 1};
}

std::optional<ArrowView> ArrowView::child(std::string_view child_name) const {
  for (int64_t index = 0; index < child_count(); ++index) {
    if (child(index).name() == child_name) return child(index);
  }
  return std::nullopt;
}

std::optional<ArrowView> ArrowView::dictionary() const {
  if (schema_->dictionary == nullptr) return std::nullopt;
  return ArrowView(*schema_->dictionary, array_ != nullptr ? array_->dictionary : nullptr, depth_ + 1);
}

std::optional<DType> ArrowView::dtype() const {
  return schema_->dictionary == nullptr ? number_type(format()) : std::nullopt;
}

bool ArrowView::is_list() const { return format() == "+l" || format() == "+L" || fixed_length(); }

std::optional<int64_t> ArrowView::fixed_length() const {
  if (!format().starts_with("+w:")) return std::nullopt;
  uint32_t length = 0;
  const auto [end, error] = std::from_chars(format().begin() + 3, format().end(), length);
  if (error != std::errc() || end != format().end()) {
    fail(ErrorKind::value, "expected the length of a list in the Arrow format {}", in_quotes(format()));
  }
  return length;
}

bool ArrowView::is_hollow() const {
  if (format() == "n" || fixed_length() == 0) return true;
  if (format() != "+s" && !fixed_length()) return false;
  for (int64_t index = 0; index < child_count(); ++index) {
    if (!child(index).is_hollow()) return false;
  }
  return true;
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

bool ArrowView::has_validity() const {
  return array_->null_count != 0 && array_->n_buffers > 0 && array_->buffers[0] != nullptr;
}

bool ArrowView::is_null(int64_t item) const {
  if (item < 0 || item >= size())
    fail(ErrorKind::value, "expected one of the {} items of \"{}\", got item {}", size(), name(), item);
  if (format() == "n") return true;
  return has_validity() && !bit(0, item);
}

void ArrowView::expect_values(int64_t begin, int64_t end) const {
  if (begin < 0 || begin > end || end > size()) {
    fail(ErrorKind::value, "expected offsets that rise within {} items, got {} and {}", size(), begin, end);
  }
  for (int64_t item = begin; item < end && (has_validity() || format() == "n"); ++item) {
    if (is_null(item)) fail(ErrorKind::value, "a tensor cannot hold nulls, and there is one; fill or drop them");
  }
}

int64_t ArrowView::list_start(int64_t item) const {
  if (const std::optional<int64_t> length = fixed_length()) return checked_multiply(offset() + item, *length);
  if (size() == 0) return 0;
  const int64_t start = format() == "+L" || format() == "U" ? read<int64_t>(1, item) : read<int32_t>(1, item);
  if (start < 0) fail(ErrorKind::value, "expected offsets of at least 0 in \"{}\", got {}", name(), start);
  return start;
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
  Tensor copy = allocate_tensor(type, contiguous_layout(tensor::Structure(Dims{end - begin})));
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
  const int64_t begin = list_start(item);
  const int64_t end = list_start(item + 1);
  // The last offset is all that says how many bytes there are.
  if (begin > end || end > list_start(size())) {
    fail(ErrorKind::value, "the texts of \"{}\" have offsets that decrease", name());
  }
  return begin == end ? std::string() : std::string(reinterpret_cast<const char*>(buffer(2)) + begin, end - begin);
}

std::string ArrowView::viewed_text(int64_t item) const {
  // A short text is stored in the view itself, right after its length.
  struct View {
    int32_t length;
    int32_t prefix;
    int32_t buffer;
    int32_t start;
  };
  constexpr int32_t longest_inline = 12;
  const auto view = read<View>(1, item);
  if (view.length >= 0 && view.length <= longest_inline) {
    return {reinterpret_cast<const char*>(&view) + sizeof(view.length), static_cast<size_t>(view.length)};
  }
  // The buffers of text come after that of the views, and the last has their sizes.
  const int64_t index = int64_t{2} + view.buffer;
  const int64_t last = array_->n_buffers - 1;
  if (view.length < 0 || view.start < 0 || view.buffer < 0 || index >= last ||
      int64_t{view.start} + view.length > load<int64_t>(buffer(last) + view.buffer * sizeof(int64_t))) {
    fail(ErrorKind::value, "a text of \"{}\" lies outside its buffers", name());
  }
  return {reinterpret_cast<const char*>(buffer(index)) + view.start, static_cast<size_t>(view.length)};
}

MetaValue ArrowView::list(int64_t item) const {
  const ArrowView inner = child(0);
  if (inner.size() > most_hollow_items && inner.is_hollow()) {
    fail(ErrorKind::value, "expected lists of at most {} items that take no memory, got {}", most_hollow_items,
         inner.size());
  }
  MetaValue::List items;
  for (int64_t next = list_start(item), end = list_start(item + 1); next < end; ++next) {
    items.push_back(inner.value(next));
  }
  return items;
}

int64_t ArrowView::code(int64_t item) const {
  const std::optional<DType> type = number_type(format());
  if (!type || !is_integer(*type)) {
    fail(ErrorKind::value, "expected integers as the codes of a dictionary, got the format {}", in_quotes(format()));
  }
  return number(*type, item).integer();
}

MetaValue ArrowView::value(int64_t item) const {
  if (is_null(item)) return {};
  if (const std::optional<ArrowView> values = dictionary()) return values->value(code(item));
  if (const std::optional<DType> type = dtype()) return number(*type, item);
  if (format() == "u" || format() == "U") return text(item);
  if (format() == "vu") return viewed_text(item);
  if (is_list()) return list(item);
  if (format() != "+s") return time(item);
  MetaValue::Dict items;
  for (int64_t index = 0; index < child_count(); ++index) {
    items.emplace_back(child(index).name(), child(index).value(offset() + item));
  }
  return items;
}

/// Times and days become NumPy's, in UTC.
MetaValue ArrowView::time(int64_t item) const {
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
