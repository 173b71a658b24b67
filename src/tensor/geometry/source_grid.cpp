#include "tensor/geometry/source_grid.h"

#include <span>

namespace serrate::tensor {

void name_source(Meta& meta, const std::array<int64_t, 3>& size, const Affine& affine) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(affine));
  meta.put(source_shape_key, MetaValue::Tuple{{size[0], size[1], size[2]}});
  meta.put(source_affine_key,
           MetaValue::Array{.type = "float64", .shape = {4, 4}, .bytes = {bytes.begin(), bytes.end()}});
}

MetaValue scan_entry(const Meta& meta, std::string_view key) {
  if (!meta.contains(key)) return {};
  MetaValue value = meta.at(key);
  for (size_t depth = meta.axes(key).size(); depth > 0; --depth) {
    if (value.items().empty()) return {};
    value = MetaValue(value.items().front());
  }
  return value;
}

bool is_oriented(const Meta& meta) { return scan_entry(meta, oriented_key) != MetaValue(false); }

void set_grid(Tensor& scan, const std::optional<Affine>& affine) {
  const Meta entries = scan.meta();
  scan.set_affine(affine ? std::optional(borrow(std::span(*affine)).reshape({4, 4})) : std::nullopt);
  if (entries.contains(oriented_key)) scan.set_meta(entries);
}

}  // namespace serrate::tensor
