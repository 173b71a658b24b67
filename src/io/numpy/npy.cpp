#include "io/numpy/npy.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "base/types.h"
#include "io/atomic_file.h"
#include "io/byte_order.h"
#include "io/numpy/npy_header.h"
#include "io/reading.h"
#include "tensor/samples.h"

namespace serrate::io {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr size_t header_alignment = 64;
/// The header of an array that a tensor can hold is under 2 kB.
constexpr int64_t longest_header = int64_t{1} << 20;

/// Checks each size against what the stream still has, before anything is allocated for it.
class Stream {
 public:
  Stream(int64_t size, FunctionRef<void(std::span<std::byte>)> read) : left_(size), read_(read) {}

  int64_t left() const { return left_; }

  std::string text(int64_t size) {
    take(size, "header");
    std::string text(size, '\0');
    read_(std::as_writable_bytes(std::span(text)));
    return text;
  }

  Bytes values(int64_t size) {
    take(size, "values");
    Bytes values = allocate(size);
    read_({values.get(), static_cast<size_t>(size)});
    return values;
  }

 private:
  void take(int64_t size, std::string_view part) {
    if (size > left_) fail(ErrorKind::value, "it is cut off: expected {} bytes of {}, got {}", size, part, left_);
    left_ -= size;
  }

  int64_t left_;
  FunctionRef<void(std::span<std::byte>)> read_;
};

int64_t little_endian(std::string_view bytes) {
  int64_t value = 0;
  for (size_t place = bytes.size(); place-- > 0;) value = value << 8 | static_cast<unsigned char>(bytes[place]);
  return value;
}

NpyHeader read_header(Stream& stream) {
  if (stream.left() == 0) fail(ErrorKind::value, "it is empty");
  if (!magic.starts_with(stream.text(std::min<int64_t>(magic.size(), stream.left())))) {
    fail(ErrorKind::value, "it is not a NumPy array: it does not start with \\x93NUMPY");
  }
  const int64_t major = little_endian(stream.text(1));
  const int64_t minor = little_endian(stream.text(1));
  if (major < 1 || major > 3 || minor != 0) {
    fail(ErrorKind::value, "expected .npy format version 1.0, 2.0 or 3.0, got {}.{}", major, minor);
  }
  const int64_t size = little_endian(stream.text(major == 1 ? 2 : 4));
  if (size > longest_header) {
    fail(ErrorKind::value, "expected a header of at most {} bytes, got one of {}", longest_header, size);
  }
  return parse_npy_header(stream.text(size));
}

void make_native(std::byte* values, int64_t count, const NpyHeader& header) {
  if (header.dtype == DType::boolean) {
    // NumPy takes any byte but 0 as true; C++ allows only 1.
    std::replace_if(
        values, values + count, [](std::byte value) { return value > std::byte{1}; }, std::byte{1});
  } else if (header.swapped) {
    swap_bytes(values, count, header.dtype);
  }
}

/// Column-major values are row-major ones with the axes reversed.
Tensor from_column_major(Bytes values, DType dtype, Dims shape) {
  std::reverse(shape.begin(), shape.end());
  std::vector<int> axes(shape.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  return tensor::from_dense(std::move(values), dtype, shape).permute(axes);
}

void check_nothing_is_lost(const Tensor& x) {
  for (int axis = 0; axis < x.ndim(); ++axis) {
    try {
      x.size(axis);
    } catch (const Error&) {
      fail(ErrorKind::value,
           ".npy cannot hold a ragged tensor, and the lengths of axis {} differ; use .npz or .safetensors", axis);
    }
  }
  if (x.meta().size() > 0) {
    fail(ErrorKind::value,
         ".npy cannot hold metadata, and the tensor has the key {}; "
         "use .npz or .safetensors, or clear its meta to save the values alone",
         in_quotes(x.meta().keys().front()));
  }
  if (x.affine()) {
    fail(ErrorKind::value,
         ".npy cannot hold geometry, and the tensor has an affine; use .npz, .safetensors or NIfTI, "
         "or set that to None to save the values alone");
  }
}

}  // namespace

Tensor decode_npy(int64_t size, FunctionRef<void(std::span<std::byte>)> read) {
  Stream stream(size, read);
  const NpyHeader header = read_header(stream);
  Bytes values = stream.values(array_size(header.shape, header.dtype));
  make_native(values.get(), element_count(header.shape), header);
  if (header.fortran_order) return from_column_major(std::move(values), header.dtype, header.shape);
  return tensor::from_dense(std::move(values), header.dtype, header.shape);
}

EncodedNpy encode_npy(const Tensor& x) {
  check_nothing_is_lost(x);
  tensor::DenseValues dense = tensor::dense_values(x);
  std::string text = format_npy_header(x.dtype(), dense.shape);
  // The magic, the version and the length come before the text, and a newline after it.
  const size_t unpadded = magic.size() + 4 + text.size() + 1;
  text.append(header_alignment - unpadded % header_alignment, ' ');
  text += '\n';

  std::string header(magic);
  header += {1, 0, static_cast<char>(text.size() & 0xff), static_cast<char>(text.size() >> 8)};
  return {header + text, std::move(dense.data), static_cast<size_t>(element_count(dense.shape) * itemsize(x.dtype()))};
}

Contents read_npy(const std::filesystem::path& path, const NameFilter& /*wanted*/) {
  const MappedFile file = map_file(path);
  const std::byte* next = file.data.get();
  return decode_npy(file.size, [&](std::span<std::byte> out) {
    std::copy_n(next, out.size(), out.data());
    next += out.size();
  });
}

void write_npy(const std::filesystem::path& path, const Contents& contents) {
  const EncodedNpy encoded = encode_npy(std::get<Tensor>(contents));
  AtomicFile file(path);
  file.write(std::as_bytes(std::span(encoded.header)));
  file.write({encoded.values.get(), encoded.values_size});
  file.commit();
}

}  // namespace serrate::io
