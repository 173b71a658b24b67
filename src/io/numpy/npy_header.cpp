#include "io/numpy/npy_header.h"

#include <bit>
#include <charconv>
#include <utility>

#include "base/fail.h"
#include "base/types.h"
#include "io/reading.h"

namespace serrate::io {
namespace {

constexpr char native_order = std::endian::native == std::endian::little ? '<' : '>';

std::string_view unsupported_kind(std::string_view code) {
  switch (code.empty() ? '\0' : code.front()) {
    case 'O': return "object";
    case 'c': return "complex";
    case 'S':
    case 'U': return "string";
    case 'M': return "datetime";
    case 'm': return "timedelta";
    case 'V': return "void";
    case 'f': return code == "f12" || code == "f16" ? "long double" : "unknown";
    default: return "unknown";
  }
}

void set_type(NpyHeader& header, std::string_view description) {
  std::string_view code = description;
  if (code.find_first_of("<>|=") == 0) {
    header.swapped = (code.front() == '<' || code.front() == '>') && code.front() != native_order;
    code.remove_prefix(1);
  }
  if (const std::optional<DType> dtype = dtype_named(code, &DTypeTraits::npy_code)) {
    header.dtype = *dtype;
    return;
  }
  fail(ErrorKind::value, "expected booleans, integers or floats, got an array of {} type ({})", unsupported_kind(code),
       in_quotes(description));
}

/// Reads the few Python literals that a header can hold.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  bool accept(std::string_view token) {
    skip_spaces();
    if (!text_.substr(position_).starts_with(token)) return false;
    position_ += token.size();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) reject(fmt::format("'{}'", token));
  }

  void expect_end() {
    skip_spaces();
    if (position_ != text_.size()) reject("its end");
  }

  std::string_view string() {
    if (!accept("'") && !accept("\"")) reject("a string");
    const size_t end = text_.find(text_[position_ - 1], position_);
    if (end == std::string_view::npos) reject("a closing quote");
    const size_t start = std::exchange(position_, end + 1);
    return text_.substr(start, end - start);
  }

  bool boolean() {
    if (accept("True")) return true;
    if (!accept("False")) reject("True or False");
    return false;
  }

  Dims lengths() {
    Dims shape;
    expect("(");
    while (!accept(")")) {
      if (shape.size() == max_rank) fail(ErrorKind::value, "expected at most {} axes, got more", max_rank);
      shape.push_back(length());
      if (accept(",")) continue;
      expect(")");
      break;
    }
    return shape;
  }

  [[noreturn]] void reject(std::string_view expected) const {
    fail(ErrorKind::value, "the header is damaged: expected {} at its character {}", expected, position_);
  }

 private:
  void skip_spaces() { position_ = std::min(text_.find_first_not_of(" \t\r\n", position_), text_.size()); }

  int64_t length() {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(text_.data() + position_, text_.data() + text_.size(), value);
    if (error != std::errc() || value < 0) reject("a length from 0 to 2^63");
    position_ = end - text_.data();
    accept("L");  // Python 2 wrote its long integers so.
    return value;
  }

  std::string_view text_;
  size_t position_ = 0;
};

}  // namespace

NpyHeader parse_npy_header(std::string_view text) {
  NpyHeader header;
  bool has_type = false;
  bool has_order = false;
  bool has_shape = false;
  Scanner scanner(text);
  scanner.expect("{");
  while (!scanner.accept("}")) {
    const std::string_view key = scanner.string();
    scanner.expect(":");
    if (key == "descr" && !std::exchange(has_type, true)) {
      if (scanner.accept("[")) fail(ErrorKind::value, "expected booleans, integers or floats, got a structured array");
      set_type(header, scanner.string());
    } else if (key == "fortran_order" && !std::exchange(has_order, true)) {
      header.fortran_order = scanner.boolean();
    } else if (key == "shape" && !std::exchange(has_shape, true)) {
      header.shape = scanner.lengths();
    } else {
      scanner.reject("one each of descr, fortran_order and shape");
    }
    if (scanner.accept(",")) continue;
    scanner.expect("}");
    break;
  }
  if (!has_type || !has_order || !has_shape) scanner.reject("all of descr, fortran_order and shape");
  scanner.expect_end();
  return header;
}

std::string format_npy_header(DType dtype, const Dims& shape) {
  const std::string_view code = traits(dtype).npy_code;
  if (code.empty()) fail(ErrorKind::value, "NumPy's files have no {}; convert it to float32 with astype", name(dtype));
  return fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': {}, }}",
                     itemsize(dtype) == 1 ? '|' : native_order, code, shape_text(shape));
}

}  // namespace serrate::io
