// A tensor's geometry, as its users see it.

#include <cstring>

#include "base/fail.h"
#include "tensor/elements.h"
#include "tensor/geometry/geometry.h"
#include "tensor/geometry/source_grid.h"
#include "tensor/layout/by_value.h"
#include "tensor/metadata/mixing.h"

namespace serrate {
namespace {

using tensor::Affine;
using tensor::Layout;
using tensor::layout_of;
using tensor::Structure;

constexpr int spatial_rank = 3;

tensor::Geometry read_geometry(const Structure& structure, const Tensor& affine) {
  if (structure.rank() < spatial_rank) {
    fail(ErrorKind::value, "expected at least 3 axes for an affine, got shape {}", structure.text());
  }
  const Structure& own = layout_of(affine).structure;
  const int batch_rank = own.rank() - 2;
  const std::optional<Structure> matrix =
      batch_rank < 0 ? std::nullopt : try_arrange(own, std::vector{batch_rank, batch_rank + 1});
  const bool fits = matrix && (*matrix)[0].length == 4 && (*matrix)[1].length == 4 &&
                    batch_rank <= structure.rank() - spatial_rank &&
                    !compare_lengths(structure.leading(batch_rank), own.leading(batch_rank));
  if (!fits) {
    fail(ErrorKind::value, "expected an affine of shape (4, 4), or one for each sample of shape {}, got shape {}",
         structure.text(), own.text());
  }
  const Tensor numbers = affine.astype(DType::float64);
  std::vector<Affine> affines(numbers.numel() / std::ssize(Affine()));
  if (!affines.empty()) std::memcpy(affines.data(), numbers.values<double>().data(), affines.size() * sizeof(Affine));
  for (const Affine& one : affines) tensor::check_affine(one);
  return geometry_of(structure, {affine_entry(structure, structure.ids(0, batch_rank), affines),
                                 structure.ids(structure.rank() - spatial_rank, structure.rank())});
}

}  // namespace

std::optional<Tensor> Tensor::affine() const {
  const Layout& layout = layout_of(*this);
  const std::optional<tensor::Grid> grid = grid_of(layout.structure, layout.metadata);
  if (!grid) return std::nullopt;
  Structure structure = tighten(structure_of(layout.structure, grid->affines.placement));
  const std::vector<Affine> affines = read_affines(structure, structure.ids(), grid->affines);
  tensor::AxisSet taken = structure.ids();
  for (int side = 0; side < 2; ++side) structure.push_back({tensor::take_free_id(taken), 4});
  Tensor result = allocate_tensor(DType::float64, contiguous_layout(std::move(structure)));
  if (!affines.empty()) std::memcpy(result.data_.get(), affines.data(), affines.size() * sizeof(Affine));
  return result;
}

void Tensor::set_affine(const std::optional<Tensor>& affine) {
  const Layout& layout = layout_of(*this);
  tensor::Metadata metadata = layout.metadata;
  metadata.erase(layout.structure, tensor::mixed_grid_key);
  metadata.set_geometry(affine ? std::optional(read_geometry(layout.structure, *affine)) : std::nullopt);
  tensor::set_metadata(meta_, std::move(metadata));
  // Whoever assigns an affine vouches for its directions.
  if (affine && meta_.contains(tensor::oriented_key)) meta_.erase(tensor::oriented_key);
}

std::vector<int> Tensor::spatial_axes() const {
  const Layout& layout = layout_of(*this);
  if (!has_grid(layout.structure, layout.metadata)) return {};
  return layout.structure.numbers(layout.metadata.geometry()->spatial_axes());
}

void Tensor::set_like(const Tensor& other) {
  const Layout& source = layout_of(other);
  const Structure& own = layout_of(*this).structure;
  tensor::Metadata metadata(transfer_entries(source.structure, source.metadata.entries(source.structure), own));
  metadata.set_geometry(transfer_geometry(source.structure, source.metadata, own));
  tensor::set_metadata(meta_, std::move(metadata));
}

}  // namespace serrate
