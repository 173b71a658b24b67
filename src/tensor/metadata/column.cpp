#include "tensor/metadata/column.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "base/dims.h"
#include "base/types.h"

namespace serrate::tensor {
namespace {

using Kind = MetaValue::Kind;

template <class T>
void append(std::string& bytes, T number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof(T));
}

template <class T>
T read(const char* bytes) {
  T number;
  std::memcpy(&number, bytes, sizeof(T));
  return number;
}

/// An array without elements that has the type and shape of a number in the column.
MetaValue::Array array_like(const MetaValue& model) {
  switch (model.kind()) {
    case Kind::boolean: return {.type = "bool"};
    case Kind::integer: return {.type = "int64"};
    case Kind::real: return {.type = "float64"};
    case Kind::array: return {.type = model.array().type, .shape = model.array().shape, .scalar = model.array().scalar};
    default: return {};
  }
}

}  // namespace

Column::Column(MetaValue value) : size_(1) { boxed_.push_back(std::move(value)); }

Column::Column(const Flat& rows)
    : bytes_(reinterpret_cast<const char*>(rows.bytes.data()), rows.bytes.size()),
      ends_(rows.ends.begin(), rows.ends.end()) {
  switch (rows.kind) {
    case Kind::boolean: model_ = false; break;
    case Kind::integer: model_ = 0; break;
    case Kind::real: model_ = 0.0; break;
    default: model_ = "";
  }
  width_ = rows.kind == Kind::text ? 0 : rows.kind == Kind::boolean ? 1 : sizeof(int64_t);
  size_ = width_ == 0 ? std::ssize(ends_) : std::ssize(bytes_) / width_;
}

Column::Column(const MetaValue::Array& array, size_t row_axes) {
  const std::span<const int64_t> shape = array.shape;
  const int64_t rows = element_count(shape.first(row_axes));
  const std::span<const int64_t> row_shape = shape.subspan(row_axes);
  MetaValue::Array row{.type = array.type, .shape = {row_shape.begin(), row_shape.end()}, .scalar = row_shape.empty()};
  if (array.type == "object") {
    const int64_t count = element_count(row_shape);
    for (int64_t index = 0; index < rows; ++index) {
      row.objects.assign(array.objects.begin() + index * count, array.objects.begin() + (index + 1) * count);
      push_back(row.scalar ? row.objects[0] : MetaValue(row));
    }
  } else if (rows > 0) {
    size_ = rows;
    width_ = std::ssize(array.bytes) / rows;
    row.bytes.resize(width_);
    model_ = std::move(row);
    bytes_.assign(reinterpret_cast<const char*>(array.bytes.data()), array.bytes.size());
  }
}

bool Column::fits(const MetaValue& value) const {
  if (!boxed_.empty() || (model_ && model_->kind() != value.kind())) return false;
  if (value.kind() != Kind::array) return value.kind() >= Kind::boolean && value.kind() <= Kind::text;
  const MetaValue::Array& array = value.array();
  if (!model_) return array.type != "object";
  const MetaValue::Array& model = model_->array();
  return array.type == model.type && array.shape == model.shape && array.scalar == model.scalar &&
         array.bytes.size() == model.bytes.size();
}

void Column::push_flat(const MetaValue& value) {
  switch (value.kind()) {
    case Kind::boolean: return append(bytes_, value.boolean());
    case Kind::integer: return append(bytes_, value.integer());
    case Kind::real: return append(bytes_, value.real());
    case Kind::text: bytes_ += value.text(); return ends_.push_back(std::ssize(bytes_));
    default: bytes_.append(reinterpret_cast<const char*>(value.array().bytes.data()), value.array().bytes.size());
  }
}

std::string_view Column::bytes_of(int64_t row) const {
  const bool is_text = model_->kind() == Kind::text;
  const int64_t start = !is_text ? row * width_ : row == 0 ? 0 : ends_[row - 1];
  return std::string_view(bytes_).substr(start, is_text ? ends_[row] - start : width_);
}

MetaValue Column::flat_value(int64_t row) const {
  const char* bytes = bytes_.data() + row * width_;
  switch (model_->kind()) {
    case Kind::boolean: return *bytes != 0;
    case Kind::integer: return read<int64_t>(bytes);
    case Kind::real: return read<double>(bytes);
    case Kind::text: return bytes_of(row);
    default: {
      MetaValue::Array array = array_like(*model_);
      array.bytes.assign(reinterpret_cast<const std::byte*>(bytes), reinterpret_cast<const std::byte*>(bytes) + width_);
      return array;
    }
  }
}

void Column::box_all() {
  if (!boxed_.empty()) return;
  for (int64_t row = 0; row < size_; ++row) boxed_.push_back(has(row) ? flat_value(row) : MetaValue());
  model_.reset();
  bytes_ = {};
  ends_ = {};
}

void Column::push_back(const std::optional<MetaValue>& value) {
  if (value && fits(*value)) {
    if (!model_) {
      // The rows so far are all absent, and get their room now that its size is known.
      model_ = value;
      if (value->kind() == Kind::text) {
        ends_.resize(size_);
      } else {
        push_flat(*value);
        width_ = std::ssize(bytes_);
        bytes_.assign(size_ * width_, 0);
      }
    }
    push_flat(*value);
  } else if (value || !boxed_.empty()) {
    box_all();
    boxed_.push_back(value.value_or(MetaValue()));
  } else if (model_) {
    push_flat(model_->kind() == Kind::text ? MetaValue("") : *model_);
  }
  ++size_;
  if (!value || !absent_.empty()) {
    absent_.resize(size_);
    absent_.back() = !value;
  }
}

void Column::copy_row(const Column& source, int64_t row) {
  const bool same_form = model_ && source.model_ && width_ > 0 && absent_.empty() && fits(*source.model_);
  if (!same_form) return push_back(source[row]);
  bytes_.append(source.bytes_, row * width_, width_);
  ++size_;
}

void Column::take(const Column& source, std::span<int64_t> rows) {
  const bool never_return = std::is_sorted(rows.begin(), rows.end());
  std::unordered_map<int64_t, int64_t> taken;
  int64_t previous = no_row;
  for (int64_t& row : rows) {
    if (!source.has(row)) {
      row = row == mixed_row ? mixed_row : no_row;
      continue;
    }
    const int64_t new_row =
        never_return ? size_ - (row == previous ? 1 : 0) : taken.try_emplace(row, size_).first->second;
    if (new_row == size_) copy_row(source, row);
    previous = row;
    row = new_row;
  }
}

std::optional<MetaValue> Column::operator[](int64_t row) const {
  if (!has(row)) return std::nullopt;
  return boxed_.empty() ? flat_value(row) : boxed_[row];
}

bool Column::equals(int64_t row, const Column& other, int64_t other_row) const {
  if (this == &other && row == other_row) return true;
  if (model_ && other.model_ && fits(*other.model_)) {
    if (bytes_of(row) == other.bytes_of(other_row)) return true;
    // Only floats can be equal with other bytes.
    if (model_->kind() == Kind::text || model_->kind() == Kind::integer) return false;
  }
  return (*this)[row] == other[other_row];
}

std::optional<MetaValue::Array> Column::numbers(std::span<const int64_t> rows) const {
  if (!model_) return std::nullopt;
  MetaValue::Array array = array_like(*model_);
  if (!dtype_named(array.type)) return std::nullopt;
  if (!std::all_of(rows.begin(), rows.end(), [&](int64_t row) { return has(row); })) return std::nullopt;
  array.scalar = false;
  array.shape.insert(array.shape.begin(), std::ssize(rows));
  array.bytes.resize(rows.size() * width_);
  auto* out = reinterpret_cast<char*>(array.bytes.data());
  for (const int64_t row : rows) out = std::copy_n(bytes_.data() + row * width_, width_, out);
  return array;
}

std::optional<Column::Flat> Column::flat() const {
  if (!model_ || model_->kind() == Kind::array || !absent_.empty()) return std::nullopt;
  return Flat{model_->kind(), std::as_bytes(std::span(bytes_)), ends_};
}

}  // namespace serrate::tensor
