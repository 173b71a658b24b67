#include "runtime/locating.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.h"
#include "passes/sizing.h"
#include "runtime/arguments.h"
#include "tensor/elements.h"
#include "tensor/geometry/regridding.h"
#include "tensor/layout/by_value.h"

namespace serrate::runtime {
namespace {

using passes::Arrival;
using tensor::Affine;
using Agreement = tensor::GridPath::Agreement;

bool is_absent(const Affine& affine) { return std::isnan(affine[0]); }

Dims to_dims(const std::vector<int>& numbers) {
  Dims dims;
  for (const int number : numbers) dims.push_back(number);
  return dims;
}

bool has_geometry(const Tensor& x) { return tensor::layout_of(x).metadata.geometry() != nullptr; }

std::optional<Location> location_of(const Tensor& x) {
  const tensor::Layout& layout = tensor::layout_of(x);
  const std::optional<tensor::Grid> grid = grid_of(layout.structure, layout.metadata);
  if (!grid || grid->spatial_axes == 0) return std::nullopt;
  const tensor::AxisSet varying = grid->affines.placement.axes;
  return Location{to_dims(layout.structure.numbers(grid->spatial_axes)), to_dims(layout.structure.numbers(varying)),
                  read_affines(layout.structure, varying, grid->affines)};
}

void set_location(Tensor& x, const Location& location) {
  const tensor::Layout& layout = tensor::layout_of(x);
  const auto ids = [&](const Dims& axes) { return layout.structure.ids(std::vector<int>(axes.begin(), axes.end())); };
  tensor::Metadata metadata = layout.metadata;
  const tensor::Entry affines = affine_entry(layout.structure, ids(location.varying_axes), location.affines);
  metadata.set_geometry(geometry_of(layout.structure, {affines, ids(location.spatial_axes)}));
  tensor::set_metadata(x.meta(), std::move(metadata));
}

/// The indices of `axes` from the lowest axis to the highest, and then those of the axes that are gone.
std::vector<size_t> ascending_order(const Dims& axes) {
  std::vector<size_t> order(axes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return static_cast<uint64_t>(axes[index]); });
  return order;
}

/// Moves the input's affines onto the output's grid, with their columns in the order of the output's axes.
void move_to(const Arrival& arrival, Location& location) {
  const std::vector<size_t> order = ascending_order(arrival.axes);
  for (Affine& affine : location.affines) {
    const Affine moved = affine = tensor::regridded(affine, arrival.grid);
    for (size_t column = 0; column < order.size(); ++column) {
      for (size_t row = 0; row < 12; row += 4) affine[row + column] = moved[row + order[column]];
    }
  }
  for (const size_t index : order) {
    if (arrival.axes[index] >= 0) location.spatial_axes.push_back(arrival.axes[index]);
  }
}

/// Whether each position of the output's axis is one of the `length` positions of the input's.
bool picks_positions(const std::optional<Arrival>& arrival, int64_t length) {
  if (!arrival || arrival->grid.agreement() != Agreement::exact) return false;
  const auto& [map, count] = arrival->grid.axes()[0];
  const auto [low, high] = std::minmax({map.start, map.at(static_cast<double>(count - 1))});
  return low >= 0 && high < static_cast<double>(length) && low == std::floor(low) && map.step == std::floor(map.step);
}

/// The input's affines as they lie along the axes of the output. If the model mixes samples, they must all be equal.
std::optional<Location> pick_affines(const Location& given, const Dims& shape,
                                     std::span<const std::optional<Arrival>> varying) {
  Dims axes;
  Dims lengths;
  for (size_t index = 0; index < varying.size(); ++index) {
    lengths.push_back(shape[given.varying_axes[index]]);
    if (picks_positions(varying[index], lengths.back())) axes.push_back(varying[index]->axes[0]);
  }
  if (axes.size() < varying.size()) {
    const auto is_first = [&](const Affine& affine) { return affine == given.affines[0]; };
    if (given.affines.empty() || !std::ranges::all_of(given.affines, is_first)) return std::nullopt;
    return Location{.affines = {given.affines[0]}};
  }
  Location picked;
  const Dims strides = contiguous_strides(lengths);
  std::vector<int64_t> rows = {0};
  for (const size_t index : ascending_order(axes)) {
    if (axes[index] >= 0 && ops::contains(picked.varying_axes, axes[index])) return std::nullopt;
    if (axes[index] >= 0) picked.varying_axes.push_back(axes[index]);
    const auto& [map, count] = varying[index]->grid.axes()[0];
    for (const int64_t row : std::exchange(rows, {})) {
      for (int64_t position = 0; position < count; ++position) {
        rows.push_back(row + std::lround(map.at(static_cast<double>(position))) * strides[index]);
      }
    }
  }
  for (const int64_t row : rows) picked.affines.push_back(given.affines[row]);
  return picked;
}

/// Adds what a second input says of an output's location. Returns false if the two disagree.
bool merge(Location& kept, Location other) {
  if (kept.spatial_axes != other.spatial_axes) return false;
  if (kept.varying_axes.empty()) std::swap(kept, other);
  if (!other.varying_axes.empty() && other.varying_axes != kept.varying_axes) return false;
  for (size_t row = 0; row < kept.affines.size(); ++row) {
    const Affine& affine = other.affines[other.varying_axes.empty() ? 0 : row];
    if (is_absent(kept.affines[row])) kept.affines[row] = affine;
    if (tensor::are_different_grids(kept.affines[row], affine, static_cast<int>(kept.spatial_axes.size())))
      return false;
  }
  return true;
}

std::string key_of(std::span<const ops::Constant> inputs, const Locations& given) {
  std::string key;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const ops::Constant& input = inputs[index];
    key += shape_text(input.shape);
    if (input.data) key.append(reinterpret_cast<const char*>(input.data.get()), input.bytes());
    if (given[index]) key += shape_text(given[index]->spatial_axes) + shape_text(given[index]->varying_axes);
    key += ';';
  }
  return key;
}

std::vector<size_t> places_of(const Variant& variant, const NamedTensors& results) {
  std::vector<std::string> names;
  for (const auto& [name, result] : results) names.push_back(name);
  return match_outputs(variant.signature().outputs(), names);
}

}  // namespace

Locator::Routes Locator::find_routes(const graph::Graph& imported, std::span<const ops::Constant> inputs,
                                     const Locations& given) const {
  const graph::Graph graph = passes::size_graph(imported, inputs).graph;
  Routes routes(inputs.size(), std::vector<Route>(outputs_.size()));
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (!given[input]) continue;
    std::vector<std::vector<passes::Start>> starts;
    for (const int64_t axis : given[input]->spatial_axes) starts.push_back({passes::Start{input, axis}});
    const auto spatial = passes::arrivals(graph, starts);
    for (size_t index = 0; index < outputs_.size(); ++index) routes[input][index].spatial = spatial[outputs_[index]];
    for (const int64_t axis : given[input]->varying_axes) {
      starts.assign(1, {passes::Start{input, axis}});
      const auto varying = passes::arrivals(graph, starts);
      for (size_t index = 0; index < outputs_.size(); ++index)
        routes[input][index].varying.push_back(varying[outputs_[index]]);
    }
  }
  return routes;
}

Locations Locator::locate(const graph::Graph& imported, std::span<const ops::Constant> inputs, const Locations& given) {
  Locations results(outputs_.size());
  if (std::none_of(given.begin(), given.end(), [](const auto& location) { return location.has_value(); }))
    return results;
  const auto [found, is_new] = routes_.try_emplace({&imported, key_of(inputs, given)});
  if (is_new) found->second = find_routes(imported, inputs, given);
  for (size_t index = 0; index < results.size(); ++index) {
    bool agree = true;
    for (size_t input = 0; agree && input < inputs.size(); ++input) {
      const Route& route = found->second[input][index];
      if (!route.spatial) continue;
      std::optional<Location> location = pick_affines(*given[input], inputs[input].shape, route.varying);
      agree = location && route.spatial->grid.agreement() == Agreement::exact;
      if (!agree) break;
      move_to(*route.spatial, *location);
      results[index] ? void(agree = merge(*results[index], *location)) : void(results[index] = std::move(location));
    }
    if (!agree || (results[index] && results[index]->spatial_axes.empty())) results[index].reset();
  }
  return results;
}

std::vector<ops::Constant> outlines_of(std::span<const Tensor> tensors) {
  std::vector<ops::Constant> outlines;
  for (const Tensor& x : tensors) {
    Dims shape = rectangular_shape(tensor::layout_of(x).structure, "run a model");
    Bytes data = passes::may_hold_lengths(shape) ? tensor::dense_values(x).data : nullptr;
    outlines.push_back({x.dtype(), std::move(shape), std::move(data)});
  }
  return outlines;
}

Locations locations_of(std::span<const Tensor> tensors) {
  Locations locations(tensors.size());
  std::transform(tensors.begin(), tensors.end(), locations.begin(), location_of);
  return locations;
}

void locate_results(const Variant& variant, const NamedTensors& inputs, NamedTensors& results) {
  if (std::none_of(inputs.begin(), inputs.end(), [](const auto& named) { return has_geometry(named.second); })) return;
  std::vector<Tensor> tensors;
  for (const ValueInfo& input : variant.signature().inputs()) tensors.push_back(inputs.at(input.name));
  const Locations locations =
      Locator(places_of(variant, results)).locate(variant.graph(), outlines_of(tensors), locations_of(tensors));
  auto location = locations.begin();
  for (auto& [name, result] : results) {
    if (*location) set_location(result, **location);
    ++location;
  }
}

void set_locations(Tensor& batch, const Locations& samples, std::optional<int> dropped_axis) {
  if (dropped_axis) dropped_axis = normalize_axis(*dropped_axis, batch.ndim());
  const auto is_usable = [&](const std::optional<Location>& sample) {
    return sample && !(dropped_axis && ops::contains(sample->spatial_axes, *dropped_axis));
  };
  const auto first = std::find_if(samples.begin(), samples.end(), is_usable);
  if (first == samples.end()) return;
  const auto in_batch = [&](const Dims& axes, Dims moved_axes) {
    for (const int64_t axis : axes) {
      if (axis != dropped_axis) moved_axes.push_back(dropped_axis && axis > *dropped_axis ? axis : axis + 1);
    }
    return moved_axes;
  };
  Location whole{in_batch((*first)->spatial_axes, {}), in_batch((*first)->varying_axes, {0}), {}};
  Affine absent;
  absent.fill(std::numeric_limits<double>::quiet_NaN());
  for (int64_t index = 0; index < std::ssize(samples); ++index) {
    const std::optional<Location>& sample = samples[index];
    if (sample && sample->spatial_axes == (*first)->spatial_axes &&
        in_batch(sample->varying_axes, {0}) == whole.varying_axes) {
      whole.affines.insert(whole.affines.end(), sample->affines.begin(), sample->affines.end());
      continue;
    }
    int64_t count = 1;
    for (const int64_t axis : std::span<const int64_t>(whole.varying_axes).subspan(1)) {
      count *= batch.index({index}).size(static_cast<int>(axis) - 1);
    }
    whole.affines.insert(whole.affines.end(), count, absent);
  }
  set_location(batch, whole);
}

void locate_results(const Batch& batch, const MapOptions& options, FunctionRef<const Variant&(int64_t)> variant_of,
                    NamedTensors& results) {
  if (batch.count() == 0 || std::none_of(batch.given().begin(), batch.given().end(), has_geometry)) return;
  const std::vector<size_t> outputs = places_of(variant_of(0), results);
  Locator locator(outputs);
  std::vector<Locations> locations(outputs.size());
  for (int64_t sample = 0; sample < batch.count(); ++sample) {
    check_stop(options.stop);
    const std::vector<Tensor> tensors = batch.views(sample);
    Locations found = locator.locate(variant_of(sample).graph(), outlines_of(tensors), locations_of(tensors));
    for (size_t index = 0; index < found.size(); ++index) locations[index].push_back(std::move(found[index]));
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    const ValueInfo& output = variant_of(0).signature().outputs()[outputs[index]];
    set_locations(results.at(output.name), locations[index], batch.output_axis(output.name, options));
  }
}

}  // namespace serrate::runtime
