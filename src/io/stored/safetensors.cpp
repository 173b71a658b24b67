#include "io/stored/safetensors.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <set>

#include "base/fail.h"
#include "base/types.h"
#include "io/atomic_file.h"
#include "io/reading.h"
#include "io/stored/json.h"
#include "io/stored/plain_values.h"
#include "io/stored/stored.h"
#include "tensor/elements.h"
#include "tensor/samples.h"

namespace serrate::io {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view notes_key = "__metadata__";
constexpr std::string_view version_key = "serrate.version";
constexpr std::string_view description_key = "serrate.description";
constexpr int64_t length_size = sizeof(uint64_t);
/// Other readers refuse a longer header, so a long description goes among the arrays.
constexpr uint64_t longest_header = 100'000'000;
constexpr size_t longest_description = size_t{1} << 24;
constexpr size_t cache_line = 64;

/// One array as the header places it, in bytes from the header's end.
struct Placed {
  std::string name;
  DType dtype;
  std::vector<int64_t> shape;
  int64_t begin;
  int64_t end;
};

std::string_view header_of(const MappedFile& file) {
  if (file.size < length_size) fail(ErrorKind::value, "it is cut off: expected at least 8 bytes, got {}", file.size);
  const auto* start = reinterpret_cast<const char*>(file.data.get());
  uint64_t length = 0;
  std::memcpy(&length, start, sizeof(length));
  if (std::string_view(start, length_size) == "version ") {
    fail(ErrorKind::value, "it is a Git LFS pointer; fetch the file itself with git lfs pull");
  }
  if (length > longest_header) {
    fail(ErrorKind::value, "expected a safetensors file, whose header has at most {} bytes, got a header of {}",
         longest_header, length);
  }
  if (std::cmp_greater(length, file.size - length_size)) {
    fail(ErrorKind::value, "it is cut off: expected {} bytes of header, got {}", length, file.size - length_size);
  }
  return {start + length_size, length};
}

Placed read_entry(const std::string& name, const MetaValue& entry) try {
  const std::string& type = field(entry, "dtype").text();
  const std::optional<DType> known = dtype_named(type, &DTypeTraits::safetensors_name);
  if (!known) fail(ErrorKind::value, "a tensor cannot hold the type {}", in_quotes(type));
  const DType dtype = *known;
  std::vector<int64_t> shape = natural_numbers(field(entry, "shape"));
  const std::vector<int64_t> offsets = natural_numbers(field(entry, "data_offsets"));
  const int64_t size = array_size(shape, dtype);
  if (offsets.size() != 2) fail(ErrorKind::value, "expected 2 offsets, got {}", offsets.size());
  if (offsets[1] - offsets[0] != size) {
    fail(ErrorKind::value, "expected offsets {} bytes apart for {} {}, got {}", size, type, shape_text(shape),
         shape_text(offsets));
  }
  return {name, dtype, std::move(shape), offsets[0], offsets[1]};
} catch (const Error& error) {
  fail(ErrorKind::value, "array {}: {}", in_quotes(name), error.what());
}

/// Throws unless the arrays fill the bytes exactly.
void check_places(const std::vector<Placed>& arrays, int64_t available) {
  std::vector<const Placed*> in_order;
  std::set<std::string_view> names;
  for (const Placed& array : arrays) {
    if (!names.insert(array.name).second) fail(ErrorKind::value, "it has two arrays named {}", in_quotes(array.name));
    in_order.push_back(&array);
  }
  std::sort(in_order.begin(), in_order.end(),
            [](auto* a, auto* b) { return std::pair(a->begin, a->end) < std::pair(b->begin, b->end); });
  int64_t end = 0;
  for (const Placed* array : in_order) {
    if (array->begin != end)
      fail(ErrorKind::value, "expected the array {} to start at {}, got {}", in_quotes(array->name), end, array->begin);
    end = array->end;
  }
  if (end != available) {
    fail(ErrorKind::value, "it is {}: expected {} bytes of values, got {}", end > available ? "cut off" : "too long",
         end, available);
  }
}

/// The description, if Serrate wrote the file and put it there. A newer version is refused before all else.
std::optional<std::string_view> read_notes(const MetaValue& header) try {
  const MetaValue* notes = find_field(header, notes_key);
  if (notes == nullptr || notes->kind() == MetaValue::Kind::none) return std::nullopt;
  if (const MetaValue* version = find_field(*notes, version_key)) check_format_version(parse_json(version->text()));
  const MetaValue* description = find_field(*notes, description_key);
  return description != nullptr ? std::optional<std::string_view>(description->text()) : std::nullopt;
} catch (const Error& error) {
  fail(ErrorKind::value, "{}", error.what());
}

Tensor map_array(const Bytes& start, const Placed& array, bool writable) {
  Bytes data(start, start.get() + array.begin);
  if (reinterpret_cast<uintptr_t>(data.get()) % itemsize(array.dtype) != 0) {
    Bytes aligned = allocate(array.end - array.begin);
    std::memcpy(aligned.get(), data.get(), array.end - array.begin);
    data = std::move(aligned);
  }
  return tensor::Access::make(std::move(data), array.dtype, contiguous_layout(tensor::Structure(array.shape)),
                              writable);
}

int64_t byte_size(const Tensor& x) { return x.numel() * itemsize(x.dtype()); }

}  // namespace

Contents read_safetensors(const std::filesystem::path& path, const NameFilter& wanted) {
  const MappedFile file = map_file(path);
  const std::string_view text = header_of(file);
  const MetaValue header = parse_json(text);
  const std::optional<std::string_view> description = read_notes(header);
  if (header.kind() != MetaValue::Kind::dict) fail(ErrorKind::value, "expected a JSON object, got {}", header.str());
  check_array_count(std::ssize(header.dict()) - (find_field(header, notes_key) != nullptr ? 1 : 0));
  std::vector<Placed> placed;
  for (const auto& [name, entry] : header.dict()) {
    if (name.text() != notes_key) placed.push_back(read_entry(name.text(), entry));
  }
  const int64_t start = length_size + std::ssize(text);
  check_places(placed, file.size - start);

  // The system refuses this for a file that is larger than its memory, which is then read-only.
  const bool writable = mprotect(file.data.get(), file.size, PROT_READ | PROT_WRITE) == 0;
  Dictionary arrays;
  for (const Placed& array : placed)
    arrays.emplace_back(array.name, map_array(Bytes(file.data, file.data.get() + start), array, writable));
  return put_together(arrays, description, wanted);
}

void write_safetensors(const std::filesystem::path& path, const Contents& contents) {
  Stored stored = take_apart(contents, true);
  MetaValue::Dict notes{{version_key, std::to_string(format_version)}};
  if (stored.description.size() <= longest_description) {
    notes.emplace_back(description_key, stored.description);
  } else {
    stored.add_description_as_array();
  }
  check_array_count(std::ssize(stored.arrays));
  // With the widest types first, every array is aligned.
  std::stable_sort(stored.arrays.begin(), stored.arrays.end(), [](const auto& a, const auto& b) {
    return itemsize(a.second.dtype()) > itemsize(b.second.dtype());
  });
  MetaValue::Dict header{{notes_key, std::move(notes)}};
  int64_t end = 0;
  for (const auto& [name, array] : stored.arrays) {
    if (name == notes_key) fail(ErrorKind::value, "the format keeps the name \"{}\" for itself", name);
    MetaValue::List shape;
    for (int axis = 0; axis < array.ndim(); ++axis) shape.emplace_back(array.size(axis));
    header.emplace_back(name, MetaValue::Dict{{"dtype", traits(array.dtype()).safetensors_name},
                                              {"shape", std::move(shape)},
                                              {"data_offsets", std::vector{end, end + byte_size(array)}}});
    end += byte_size(array);
  }
  std::string text = print_json(header);
  text.append((cache_line - (length_size + text.size()) % cache_line) % cache_line, ' ');
  const uint64_t length = text.size();
  if (length > longest_header)
    fail(ErrorKind::value, "the format's header cannot hold {} arrays", stored.arrays.size());

  AtomicFile file(path);
  file.write(std::as_bytes(std::span(&length, 1)));
  file.write(std::as_bytes(std::span(text)));
  for (const auto& [name, array] : stored.arrays) {
    file.write({tensor::dense_values(array).data.get(), static_cast<size_t>(byte_size(array))});
  }
  file.commit();
}

}  // namespace serrate::io
