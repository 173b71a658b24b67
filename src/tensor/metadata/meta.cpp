#include "serrate/meta.h"

#include <algorithm>

#include "base/fail.h"
#include "tensor/elements.h"
#include "tensor/metadata/mixing.h"

namespace serrate {
namespace {

using tensor::Access;
using tensor::Entry;

std::vector<Entry> entries_of(const Meta& meta) {
  return Access::layout(meta).metadata.visible_entries(Access::layout(meta).structure);
}

Entry entry_at(const Meta& meta, std::string_view key) {
  std::optional<Entry> entry = Access::layout(meta).metadata.find_visible(Access::layout(meta).structure, key);
  if (!entry) fail(ErrorKind::key, "no metadata \"{}\" among {}", key, MetaValue(meta.keys()).str());
  return std::move(*entry);
}

}  // namespace

std::vector<std::string> Meta::keys() const {
  std::vector<std::string> found;
  for (Entry& entry : entries_of(*this)) found.push_back(std::move(entry.key));
  return found;
}

int64_t Meta::size() const { return std::ssize(entries_of(*this)); }

bool Meta::contains(std::string_view key) const {
  return Access::layout(*this).metadata.find_visible(Access::layout(*this).structure, key).has_value();
}

MetaValue Meta::at(std::string_view key) const {
  return read_entry(Access::layout(*this).structure, entry_at(*this, key));
}

std::vector<int> Meta::axes(std::string_view key) const {
  return Access::layout(*this).structure.numbers(entry_at(*this, key).placement.axes);
}

void Meta::put(std::string_view key, const MetaValue& value) {
  tensor::add_entries(*this, {tensor::whole_entry(std::string(key), value)});
}

void Meta::set(std::string_view key, const MetaValue& values, int axis) { set(key, values, std::vector{axis}); }

void Meta::set(std::string_view key, const MetaValue& values, const std::vector<int>& axes) {
  const tensor::Structure& structure = Access::layout(*this).structure;
  const std::vector<int> numbers = tensor::axis_numbers(axes, structure.rank());
  if (!std::is_sorted(numbers.begin(), numbers.end())) {
    fail(ErrorKind::value, "expected the axes of metadata \"{}\" in rising order, got {}", key,
         tensor::numbers_text(axes));
  }
  if (numbers.empty()) return put(key, values);
  tensor::add_entries(*this, {column_entry(structure, std::string(key), values, structure.ids(numbers))});
}

bool Meta::erase(std::string_view key) {
  if (!contains(key)) return false;
  tensor::Layout& layout = Access::own_layout(*this);
  return layout.metadata.erase(layout.structure, key);
}

void Meta::clear() {
  const tensor::Layout& layout = Access::layout(*this);
  // That grids were mixed is a fact about the geometry, which stays.
  std::vector<Entry> kept;
  if (auto grids = layout.metadata.find(layout.structure, tensor::mixed_grid_key)) kept.push_back(std::move(*grids));
  tensor::set_metadata(*this, layout.metadata.with_entries(std::move(kept)));
}

void tensor::take_entries(Meta& meta, const Meta& source) {
  const Layout& from = Access::layout(source);
  std::vector<Entry> entries = from.metadata.entries(from.structure);
  std::erase_if(entries, [&](const Entry& entry) {
    return entry.is_hidden && (entry.key == mixed_grid_key || meta.contains(entry.key));
  });
  add_entries(meta, transfer_entries(from.structure, std::move(entries), Access::layout(meta).structure));
}

}  // namespace serrate
