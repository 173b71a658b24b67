#include "serrate/meta.h"

#include <algorithm>

#include "base/fail.h"
#include "tensor/elements.h"

namespace serrate {
namespace {

using tensor::Access;
using tensor::Entry;

std::vector<Entry> entries_of(const Meta& meta) {
  return Access::layout(meta).metadata.entries(Access::layout(meta).structure);
}

Entry entry_at(const Meta& meta, std::string_view key) {
  std::optional<Entry> entry = Access::layout(meta).metadata.find(Access::layout(meta).structure, key);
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
  return Access::layout(*this).metadata.find(Access::layout(*this).structure, key).has_value();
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
  tensor::Layout& layout = Access::own_layout(*this);
  return layout.metadata.erase(layout.structure, key);
}

void Meta::clear() { tensor::set_metadata(*this, Access::layout(*this).metadata.with_entries({})); }

}  // namespace serrate
