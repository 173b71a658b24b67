#include "meta_reading.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <unordered_map>
#include <utility>

#include "meta_values.h"
#include "numpy.h"
#include "tensor/elements.h"

namespace serrate::python {
namespace {

using tensor::Access;

/// A few reads are no loop, and are not worth the memory of a cache.
constexpr int reads_before_caching = 4;

/// Copies of some bytes that cost nothing until they are written to, because they map one file in memory.
class LazyCopies {
 public:
  explicit LazyCopies(std::span<const std::byte> bytes) : size_(bytes.size()) {
#ifdef MFD_CLOEXEC
    file_ = memfd_create("serrate", MFD_CLOEXEC);
    is_filled_ = file_ >= 0 && std::cmp_equal(::write(file_, bytes.data(), size_), size_);
#endif
  }
  LazyCopies(const LazyCopies&) = delete;
  LazyCopies& operator=(const LazyCopies&) = delete;
  ~LazyCopies() {
    if (file_ >= 0) close(file_);
  }

  /// Null if the system has no such files or mappings to spare.
  Bytes copy() const {
    void* mapped = is_filled_ ? mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE, file_, 0) : MAP_FAILED;
    if (mapped == MAP_FAILED) return nullptr;
    return {static_cast<std::byte*>(mapped), Storage{{mapped, [size = size_](void* start) { munmap(start, size); }}}};
  }

 private:
  size_t size_;
  int file_ = -1;
  bool is_filled_ = false;
};

/// Something built from a `Source` that lies on a structure.
template <class Source, class Built>
struct Reading {
  /// Counts a read, and says whether it is one of many with the same result.
  bool repeats(const tensor::Structure& new_structure, const Source& new_source) {
    if (source != new_source || structure != new_structure) *this = {new_structure, new_source};
    count = std::min(count + 1, reads_before_caching);
    return count == reads_before_caching;
  }

  tensor::Structure structure = {};
  Source source = {};
  int count = 0;
  std::optional<Built> built = {};
};

struct Affines {
  Tensor matrices;
  std::weak_ptr<LazyCopies> copies = {};
};

/// Only Python's own `Meta` objects get one, so it is used and destroyed under the GIL.
struct Readings {
  std::unordered_map<std::string, Reading<tensor::Entry, nb::object>> columns;
  Reading<tensor::Geometry, Affines> affines;
};

Readings& readings_of(const Meta& meta) {
  std::shared_ptr<void>& cache = Access::cache(meta);
  if (!cache) cache = std::make_shared<Readings>();
  return *static_cast<Readings*>(cache.get());
}

/// A column of lists or the like hands out copies of them, so that editing one does not change the next reading.
nb::object shareable(nb::object array, const tensor::Structure& structure, const tensor::Entry& entry) {
  if (!nb::cast<bool>(array.attr("dtype").attr("hasobject")) || entry.column->flat()) return array;
  const std::vector<int64_t> rows =
      structure_of(structure, entry.placement).tabulate(entry.placement.axes, entry.placement.row);
  const bool are_immutable = entry.column->numbers(rows) || std::ranges::all_of(rows, [&](int64_t row) {
                               return (*entry.column)[row].value_or(MetaValue()).kind() < MetaValue::Kind::array;
                             });
  return are_immutable ? array : array.attr("view")(nb::module_::import_("serrate._columns").attr("Column"));
}

Tensor copy_of_affines(Affines& affines) {
  // Below this size a plain copy is quicker than a mapping.
  constexpr size_t large = size_t{64} << 10;
  // Each holds a file descriptor, of which a process has few.
  constexpr size_t most_open = 16;
  static std::deque<std::shared_ptr<LazyCopies>> open;
  const std::span<const std::byte> bytes = std::as_bytes(affines.matrices.values<double>());
  if (bytes.size() < large) return affines.matrices.copy();
  if (affines.copies.expired()) {
    if (open.size() == most_open) open.pop_front();
    affines.copies = open.emplace_back(std::make_shared<LazyCopies>(bytes));
  }
  Bytes data = affines.copies.lock()->copy();
  return data ? Access::with_data(affines.matrices, std::move(data), DType::float64) : affines.matrices.copy();
}

}  // namespace

std::optional<nb::object> read_key(const Meta& meta, const std::string& key) {
  // Building the value runs Python code, during which another thread may edit the original.
  const Meta snapshot = meta.copy();
  const auto& [structure, offset, metadata] = Access::layout(snapshot);
  const std::optional<tensor::Entry> entry = metadata.find_visible(structure, key);
  if (!entry) return std::nullopt;
  if (entry->placement.axes == 0) return from_entry(structure, *entry);
  auto& reading = readings_of(meta).columns[key];
  if (!reading.repeats(structure, *entry)) return from_entry(structure, *entry);
  const nb::object array = reading.built ? *reading.built : shareable(from_entry(structure, *entry), structure, *entry);
  if (reading.repeats(structure, *entry)) reading.built = array;
  return array.attr("view")();
}

nb::object read_affine(const Meta& meta) {
  const tensor::Layout& layout = Access::layout(meta);
  const tensor::Geometry* geometry = layout.metadata.geometry();
  if (geometry == nullptr) return nb::none();
  const auto build = [&] { return Access::make({}, DType::uint8, Access::current(meta), false).affine(); };
  std::optional<Tensor> affine;
  auto* reading = geometry->batch_axes() != 0 ? &readings_of(meta).affines : nullptr;
  if (reading == nullptr || !reading->repeats(layout.structure, *geometry)) {
    affine = build();
  } else if (reading->built || (affine = build())) {
    if (affine) reading->built = {*affine};
    affine = copy_of_affines(*reading->built);
  }
  if (!affine) return nb::none();
  return Access::structure(*affine).is_regular() ? to_array(to_block(*affine, {})) : nb::cast(*affine);
}

}  // namespace serrate::python
