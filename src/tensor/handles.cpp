// How a `Tensor` and its `Meta` hold their layout, and how that catches up with writes through other tensors.
//
// Layouts are immutable, and callers hold references to them. So a const method that finds its tensor behind the write
// log cannot replace the layout. It adds a revision, and the next change to the handle frees the older ones.

#include <atomic>
#include <mutex>
#include <utility>

#include "base/fork_delay.h"
#include "tensor/elements.h"
#include "tensor/geometry/geometry.h"
#include "tensor/write_log.h"

namespace serrate::tensor {

struct Revision {
  std::shared_ptr<const Layout> layout;
  std::atomic<uint64_t> seen;
  Revision* earlier;
};

namespace {

/// Guards the making of revisions, and the attaching of logs.
std::mutex handles_mutex;

Revision* load_revision(Revision*& slot) { return std::atomic_ref(slot).load(std::memory_order_acquire); }

const Layout& layout_or_empty(const std::shared_ptr<const Layout>& layout) {
  if (layout) return *layout;
  static const Layout empty = contiguous_layout(Structure(Dims{0}));
  return empty;
}

}  // namespace

WriteLog* find_write_log(const Tensor& x) {
  auto* storage = std::get_deleter<Storage>(Access::data(x));
  const bool has_one = storage != nullptr && std::atomic_ref(storage->has_write_log).load(std::memory_order_acquire);
  return has_one ? static_cast<WriteLog*>(storage->write_log.get()) : nullptr;
}

std::shared_ptr<WriteLog> write_log_of(const Tensor& x, std::shared_ptr<WriteLog> log) {
  auto* storage = std::get_deleter<Storage>(Access::data(x));
  if (storage == nullptr) return nullptr;
  if (find_write_log(x) == nullptr) {
    const ForkDelay delay;
    const std::lock_guard lock(handles_mutex);
    if (!storage->write_log) storage->write_log = log ? std::move(log) : std::make_shared<WriteLog>();
    std::atomic_ref(storage->has_write_log).store(true, std::memory_order_release);
  }
  return std::static_pointer_cast<WriteLog>(storage->write_log);
}

Address address_of(const Tensor& x) { return {reinterpret_cast<intptr_t>(Access::data(x).get()), itemsize(x.dtype())}; }

uint64_t Access::seen(const Meta& meta) {
  const Revision* revision = load_revision(meta.revision_);
  return revision != nullptr ? revision->seen.load() : meta.seen_;
}

const std::shared_ptr<const Layout>& Access::latest(const Meta& meta) {
  const Revision* revision = load_revision(meta.revision_);
  return revision != nullptr ? revision->layout : meta.layout_;
}

bool Access::is_behind(const Meta& meta) {
  if (meta.seen_ >= WriteLog::now() || meta.owner_ == nullptr) return false;
  const WriteLog* log = find_write_log(*meta.owner_);
  return log != nullptr && log->last_write() > seen(meta);
}

const std::shared_ptr<const Layout>& Access::current(const Meta& meta) {
  if (!is_behind(meta)) return latest(meta);
  const WriteLog& log = *find_write_log(*meta.owner_);
  const ForkDelay delay;
  const std::lock_guard lock(handles_mutex);
  const uint64_t time = log.last_write();
  Revision* last = load_revision(meta.revision_);
  std::shared_ptr<const Layout> layout = latest(meta);
  if (std::optional<Metadata> changed = log.catch_up(address_of(*meta.owner_), *layout, seen(meta))) {
    layout = std::make_shared<const Layout>(Layout{layout->structure, layout->offset, std::move(*changed)});
  } else if (last != nullptr) {
    last->seen = time;
    return last->layout;
  }
  auto* revision = new Revision{std::move(layout), time, last};
  std::atomic_ref(meta.revision_).store(revision, std::memory_order_release);
  return revision->layout;
}

const Layout& Access::layout(const Meta& meta) {
  // Nearly always nothing has been logged anywhere since the tensor was made.
  return layout_or_empty(meta.seen_ >= WriteLog::now() ? meta.layout_ : current(meta));
}

const Layout& Access::last_layout(const Tensor& x) { return layout_or_empty(latest(x.meta_)); }

void Access::drop_revisions(Meta& meta) noexcept {
  if (meta.revision_ == nullptr) return;
  meta.seen_ = meta.revision_->seen;
  meta.layout_ = std::move(meta.revision_->layout);
  while (meta.revision_ != nullptr) delete std::exchange(meta.revision_, meta.revision_->earlier);
}

void Access::settle(Meta& meta) {
  if (meta.seen_ >= WriteLog::now()) return;
  current(meta);
  drop_revisions(meta);
}

void Access::set_layout(Meta& meta, Layout layout) {
  auto shared = std::make_shared<const Layout>(std::move(layout));
  drop_revisions(meta);
  meta.layout_ = std::move(shared);
  meta.seen_ = WriteLog::now();
}

Layout& Access::own_layout(Meta& meta) {
  const uint64_t time = WriteLog::now();
  const auto own = std::make_shared<Layout>(layout(meta));
  drop_revisions(meta);
  meta.layout_ = own;
  meta.seen_ = time;
  return *own;
}

Tensor Access::frozen(const Tensor& x) {
  Tensor copy = x;
  copy.meta_.seen_ = UINT64_MAX;
  return copy;
}

Tensor Access::make(Bytes data, DType dtype, Layout layout, bool writable) {
  return make(std::move(data), dtype, std::make_shared<const Layout>(std::move(layout)), writable);
}

Tensor Access::make(Bytes data, DType dtype, std::shared_ptr<const Layout> layout, bool writable) {
  Tensor x;
  x.data_.swap(data);
  x.dtype_ = dtype;
  x.writable_ = writable;
  x.meta_.layout_.swap(layout);
  x.meta_.seen_ = WriteLog::now();
  return x;
}

Tensor Access::with_data(const Tensor& x, Bytes data, DType dtype) {
  return make(std::move(data), dtype, current(x.meta_), true);
}

void set_metadata(Meta& meta, Metadata metadata) {
  const Layout& layout = Access::layout(meta);
  drop_mixed_grids(layout.structure, metadata);
  Access::set_layout(meta, {layout.structure, layout.offset, std::move(metadata)});
}

void add_entries(Meta& meta, std::vector<Entry> entries) {
  Layout& layout = Access::own_layout(meta);
  for (Entry& entry : entries) layout.metadata.put(layout.structure, std::move(entry));
}

}  // namespace serrate::tensor

namespace serrate {

using tensor::Access;

Meta::Meta(const Meta& other) : layout_(Access::current(other)), seen_(UINT64_MAX) {}

// A member of a tensor is copied, so that the tensor keeps its layout.
Meta::Meta(Meta&& other) noexcept
    : layout_(other.owner_ != nullptr ? std::shared_ptr(Access::current(other)) : std::move(other.layout_)),
      seen_(UINT64_MAX) {}

Meta::~Meta() {
  if (revision_ != nullptr) Access::drop_revisions(*this);
}

Tensor::Tensor(const Tensor& other) : data_(other.data_), dtype_(other.dtype_), writable_(other.writable_) {
  // The time is read first: if another thread adds a revision in between, this copy only catches up once more.
  meta_.seen_ = Access::seen(other.meta_);
  meta_.layout_ = Access::latest(other.meta_);
}

Tensor::Tensor(Tensor&& other) noexcept
    : data_(std::move(other.data_)), dtype_(other.dtype_), writable_(other.writable_) {
  meta_.layout_.swap(other.meta_.layout_);
  meta_.seen_ = other.meta_.seen_;
  meta_.revision_ = std::exchange(other.meta_.revision_, nullptr);
}

Tensor& Tensor::operator=(const Tensor& other) { return *this = Tensor(other); }

Tensor& Tensor::operator=(Tensor&& other) noexcept {
  Access::drop_revisions(meta_);
  Access::drop_revisions(other.meta_);
  data_ = std::move(other.data_);
  dtype_ = other.dtype_;
  writable_ = other.writable_;
  meta_.layout_ = std::move(other.meta_.layout_);
  meta_.seen_ = other.meta_.seen_;
  return *this;
}

Tensor::~Tensor() = default;

}  // namespace serrate
