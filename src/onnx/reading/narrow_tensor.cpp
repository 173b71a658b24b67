#include "onnx/reading/narrow_tensor.h"

#include <algorithm>

#include "base/fail.h"

namespace serrate::onnx {

CodeMatrix NarrowTensor::lines() const {
  const bool is_matrix = shape.size() == 2;
  const int64_t length = is_matrix ? shape[has_columns_as_lines ? 0 : 1] : element_count(shape);
  const int64_t count = is_matrix ? shape[has_columns_as_lines ? 1 : 0] : 1;
  return {owner.get(), type->bits, count, length, 8 * packed_bytes(length, type->bits), type->bits};
}

ops::Constant NarrowTensor::raw() const {
  const int64_t count = element_count(shape);
  const Bytes codes = allocate(count);
  copy_codes(codes.get(), rows().length, 8, rows());
  ops::Constant packed = ops::Constant::empty(DType::uint8, {packed_bytes(count, type->bits)});
  copy_codes(packed.data.get(), 0, type->bits, {codes.get(), type->bits, 1, count, 0, 8});
  return packed;
}

int64_t packed_size(const Dims& shape, int bits) {
  return checked_add(checked_multiply(element_count(shape), bits), 7) / 8;
}

ops::Constant read_narrow(NarrowTensor tensor, std::string_view raw, int step,
                          FunctionRef<void(std::string_view)> done_with) {
  const int bits = tensor.type->bits;
  const int64_t count = element_count(tensor.shape);
  const int64_t size = packed_size(tensor.shape, step);
  if (std::ssize(raw) != size)
    fail(ErrorKind::value, "expected {} bytes for shape {}, got {}", size, shape_text(tensor.shape), raw.size());
  const int64_t line_bytes = tensor.lines().line_step / 8;
  const Dims stored = {tensor.lines().lines, line_bytes};
  tensor.owner = allocate(element_count(stored));

  // So many rows fill whole bytes on both sides, and whole cache lines of a column.
  constexpr int64_t strip = 128;
  const CodeMatrix rows = tensor.rows();
  for (int64_t first = 0; count > 0 && first < rows.lines; first += strip) {
    const int64_t height = std::min(strip, rows.lines - first);
    const std::string_view part = raw.substr(first * rows.length * step / 8, packed_bytes(height * rows.length, step));
    const CodeMatrix in{
        reinterpret_cast<const std::byte*>(part.data()), bits, height, rows.length, rows.length * step, step};
    const bool transposes = tensor.has_columns_as_lines;
    copy_codes(tensor.owner.get() + (transposes ? first * bits / 8 : first * line_bytes), line_bytes, bits,
               transposes ? in.transposed() : in);
    done_with(part);
  }
  std::byte* data = tensor.owner.get();
  return {DType::uint8, stored, Bytes(data, std::move(tensor))};
}

}  // namespace serrate::onnx
