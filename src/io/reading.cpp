#include "io/reading.h"

#include <new>
#include <stdexcept>

#include "base/dims.h"
#include "base/fail.h"
#include "base/plain_text.h"

namespace serrate::io {

void check_array_count(int64_t count) {
  constexpr int64_t most_arrays = 1'000'000;
  if (count > most_arrays) fail(ErrorKind::value, "expected at most {} arrays in a file, got {}", most_arrays, count);
}

int64_t array_size(std::span<const int64_t> shape, DType dtype) {
  if (shape.size() > max_rank) fail(ErrorKind::value, "expected at most {} axes, got {}", max_rank, shape.size());
  // The size must not overflow even if the tensor is later converted to the widest type.
  Dims widest(shape);
  widest.push_back(sizeof(double));
  return element_count(widest) / widest.back() * itemsize(dtype);
}

std::string in_quotes(std::string_view name) { return fmt::format("\"{}\"", shown(name, 200)); }

void with_context(std::string_view beginning, FunctionRef<void()> body) {
  const auto explain = [&](std::string_view cause) { return plain_text(fmt::format("{}: {}", beginning, cause)); };
  try {
    body();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::os) throw;
    throw Error(error.kind(), explain(error.what()));
  } catch (const std::bad_alloc&) {
    throw Error(ErrorKind::value, explain("cannot allocate the memory that it needs"));
  } catch (const std::length_error&) {
    throw Error(ErrorKind::value, explain("cannot allocate a table that long"));
  }
}

}  // namespace serrate::io
