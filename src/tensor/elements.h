#pragma once

// Where a layout meets storage: the inside of a `Tensor`, and its elements as the blocks that kernels take.

#include <optional>
#include <utility>

#include "base/memory.h"
#include "kernels/blocks.h"
#include "serrate/tensor.h"
#include "tensor/layout/layout.h"

namespace serrate::tensor {

struct Access {
  /// With the metadata as the writes through other tensors have left it. It is valid until `meta` is changed.
  static const Layout& layout(const Meta& meta);
  static void set_layout(Meta& meta, Layout layout);
  /// A layout that `meta` alone has, to edit at once. References to its old one are no longer valid.
  static Layout& own_layout(Meta& meta);
  /// Without catching up on those writes, which can take time in proportion to the samples.
  static const Layout& last_layout(const Tensor& x);
  static const Structure& structure(const Tensor& x) { return last_layout(x).structure; }

  /// The time of the last write that the metadata accounts for. See write_log.h.
  static uint64_t seen(const Meta& meta);
  static void set_seen(Meta& meta, uint64_t time) { meta.seen_ = time; }
  /// Whether the elements were written through another tensor since then.
  static bool is_behind(const Meta& meta);
  /// A copy whose metadata takes no notice of such writes.
  static Tensor frozen(const Tensor& x);
  /// Frees the layouts that `layout` has replaced, which makes references to those invalid.
  static void drop_revisions(Meta& meta) noexcept;
  /// Catches up and then does that, for a handle that lives long. Its copies then need not each catch up.
  static void settle(Meta& meta);

  static std::shared_ptr<void>& cache(const Meta& meta) { return meta.cache_; }
  static const Bytes& data(const Tensor& x) { return x.data_; }
  static bool is_writable(const Tensor& x) { return x.writable_; }
  /// Other elements under the very same layout.
  static Tensor with_data(const Tensor& x, Bytes data, DType dtype);
  static Tensor make(Bytes data, DType dtype, Layout layout, bool writable = true);
  static Tensor make(Bytes data, DType dtype, std::shared_ptr<const Layout> layout, bool writable);

  /// The owners of what `last_layout` and `layout` give.
  static const std::shared_ptr<const Layout>& latest(const Meta& meta);
  static const std::shared_ptr<const Layout>& current(const Meta& meta);
};

inline const Layout& layout_of(const Tensor& x) { return Access::layout(x.meta()); }

/// The elements of `x` under another layout.
Tensor view_of(const Tensor& x, Layout layout);
/// Uninitialised elements for a contiguous layout.
Tensor allocate_tensor(DType dtype, Layout layout);
/// Replaces the entries and the geometry. Samples whose grids are noted as mixed get no geometry.
void set_metadata(Meta& meta, Metadata metadata);
/// Adds entries, which replace those with the same keys.
void add_entries(Meta& meta, std::vector<Entry> entries);
/// Adds those of `source`, each column on the same axis number. Throws if a column's length does not fit.
void take_entries(Meta& meta, const Meta& source);

/// Storage and the formula that finds each element in it.
struct Elements {
  std::byte* data = nullptr;
  DType dtype = DType::float32;
  Formula offset;
};

Elements elements_of(const Tensor& x);

/// The elements in row-major order, with those too large for the type as the largest there is. Throws an
/// `ErrorKind::type` that names `what` unless they are integers.
std::vector<int64_t> read_integers(const Tensor& x, std::string_view what);

/// The smallest closed set of axes at whose every position the other axes form a strided block in all these formulas.
AxisSet outer_axes(const Structure& structure, std::initializer_list<const Formula*> offsets);

/// The numbers of the axes that such blocks have. Those of length 1 are left out, so that more blocks are plain rows.
std::vector<int> block_axes(const Structure& structure, AxisSet outer);

/// One block for each position of `outer`.
kernels::Blocks blocks_of(const Structure& structure, AxisSet outer, const Elements& elements);

/// The lowest and the highest offset in a block that has elements.
std::pair<int64_t, int64_t> block_extent(const kernels::Blocks& blocks, int64_t block);

/// The elements as one block of that shape, for a formula without tables.
Strided strided_block(const Structure& structure, Dims shape, const Elements& elements);

/// Copies and converts every position of the structure. The two must not overlap.
void copy_elements(const Structure& structure, const Elements& out, const Elements& in);

/// Throws an `ErrorKind::value` for read-only memory, and where several positions share an element.
void check_writable(const Tensor& x);

/// Whether another tensor may stand on the same elements. If none does, a write need not be logged. A caller that
/// writes through a temporary copy of the handle asks before it makes that copy.
bool is_shared(const Tensor& x);
/// `Tensor::assign`.
void assign(Tensor& x, std::span<const Index> indices, const Tensor& values, bool is_shared);
/// Writes `result` over all of `target` and gives that the result's metadata, as `+=` and `out=` do. The tensors that
/// share its elements learn that data from `origin` is in them now. Both broadcast to the target's shape.
void overwrite(Tensor& target, const Tensor& result, const Layout& origin, bool is_shared);
/// Changes the metadata as a write of `values` would, for elements that the caller writes by other means.
void note_write(Tensor& x, std::span<const Index> indices, const Layout& values, bool is_shared);

/// Sets every element of a contiguous tensor to the one at `value`.
void fill_contiguous(const Tensor& x, const void* value, DType dtype);

/// The first element, if all lie in row-major order without gaps.
std::optional<std::byte*> contiguous_start(const Tensor& x);

/// The elements as one block, if they form one. Throws an `ErrorKind::value` that names `action` where lengths differ.
std::optional<Strided> as_strided(const Tensor& x, std::string_view action);

}  // namespace serrate::tensor
