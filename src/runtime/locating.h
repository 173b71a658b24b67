#pragma once

// Where a model's results lie in the world.

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "passes/tracing.h"
#include "runtime/batches/batch.h"
#include "runtime/variant.h"
#include "tensor/geometry/geometry.h"

namespace serrate::runtime {

/// The geometry of one value, by the model's axes.
struct Location {
  /// Both ascend. The affines' first columns belong to the spatial axes.
  Dims spatial_axes;
  /// Those along which the affine varies, such as a batch axis.
  Dims varying_axes;
  /// One for each position of the varying axes.
  std::vector<tensor::Affine> affines;
};
using Locations = std::vector<std::optional<Location>>;

/// Finds the locations of results from those of inputs. It traces a graph once for each size of input.
class Locator {
 public:
  explicit Locator(std::vector<size_t> outputs) : outputs_(std::move(outputs)) {}

  /// `inputs` are as `passes::size_graph` takes them.
  Locations locate(const graph::Graph& imported, std::span<const ops::Constant> inputs, const Locations& given);

 private:
  /// How the axes of one input reach one output.
  struct Route {
    std::optional<passes::Arrival> spatial;
    /// One for each axis along which the input's affine varies.
    std::vector<std::optional<passes::Arrival>> varying;
  };
  /// By input, and then by output.
  using Routes = std::vector<std::vector<Route>>;

  Routes find_routes(const graph::Graph& imported, std::span<const ops::Constant> inputs, const Locations& given) const;

  std::vector<size_t> outputs_;
  std::map<std::pair<const graph::Graph*, std::string>, Routes> routes_;
};

/// Gives the results of `run` their geometry.
void locate_results(const Variant& variant, const NamedTensors& inputs, NamedTensors& results);

/// The types of tensors, with the data that `passes::size_graph` needs.
std::vector<ops::Constant> outlines_of(std::span<const Tensor> tensors);
Locations locations_of(std::span<const Tensor> tensors);
/// Gives a result of `map` the location of each sample.
void set_locations(Tensor& batch, const Locations& samples, std::optional<int> dropped_axis);

/// Gives the results of `map` their geometry. `variant_of` gives the variant that a sample took.
void locate_results(const Batch& batch, const MapOptions& options, FunctionRef<const Variant&(int64_t)> variant_of,
                    NamedTensors& results);

}  // namespace serrate::runtime
