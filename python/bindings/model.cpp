#include "serrate/model.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "base/fail.h"
#include "bindings.h"
#include "graph/builder.h"
#include "interrupt.h"
#include "meta_values.h"
#include "model_calls.h"
#include "model_loading.h"
#include "numpy.h"
#include "runtime/devices.h"
#include "window.h"

namespace serrate::python {
namespace {

/// Calls `visit(name, value)` for each item of a mapping, or for none if it is None.
template <class Visit>
void for_each_item(nb::handle mapping, std::string_view argument, const Visit& visit) {
  if (mapping.is_none()) return;
  if (!nb::hasattr(mapping, "keys")) {
    fail(ErrorKind::type, "expected a dict by name as {}, got {}", argument, nb::inst_name(mapping).c_str());
  }
  for (const nb::handle key : mapping.attr("keys")()) visit(to_name(key), nb::object(mapping[key]));
}

std::map<std::string, std::optional<int>> to_named_axes(nb::handle mapping, std::string_view argument) {
  std::map<std::string, std::optional<int>> axes;
  for_each_item(mapping, argument, [&](const std::string& name, nb::handle axis) {
    if (!nb::try_cast(axis, axes[name])) {
      fail(ErrorKind::type, "{}: expected an int or None for \"{}\", got {}", argument, name, nb::repr(axis).c_str());
    }
  });
  return axes;
}

template <class Options>
nb::dict call(const Model& model, NamedTensors (Model::*method)(const NamedTensors&, const Options&) const,
              const NamedTensors& tensors, Options options) {
  NamedTensors results;
  interruptibly([&](const std::stop_token& stop) {
    options.stop = stop;
    results = (model.*method)(tensors, options);
  });
  return to_results(model, results, options.outputs);
}

nb::dict run(const Model& model, nb::handle inputs, nb::handle outputs) {
  const NamedTensors tensors = to_named_tensors(inputs, "inputs");
  const RunOptions options{.outputs = to_names(outputs)};
  return call(model, &Model::run, tensors, options);
}

nb::dict map(const Model& model, nb::handle batches, nb::handle outputs, nb::handle shared, nb::handle in_axes,
             nb::handle out_axes, nb::handle window) {
  const NamedTensors tensors = to_named_tensors(batches, "batches");
  const MapOptions options{.outputs = to_names(outputs),
                           .shared = to_named_tensors(shared, "shared"),
                           .in_axes = to_named_axes(in_axes, "in_axes"),
                           .out_axes = to_named_axes(out_axes, "out_axes"),
                           .window = to_window(window)};
  return call(model, &Model::map, tensors, options);
}

nb::object declared_shape(const ValueInfo& info) {
  if (!info.has_rank) return nb::none();
  nb::list shape;
  for (const auto& length : info.shape) {
    const int64_t* number = std::get_if<int64_t>(&length);
    shape.append(number != nullptr ? nb::object(nb::int_(*number)) : to_text(std::get<std::string>(length)));
  }
  return nb::tuple(shape);
}

template <class Item, class Convert>
nb::list to_list(const std::vector<Item>& items, const Convert& convert) {
  nb::list list;
  for (const Item& item : items) list.append(convert(item));
  return list;
}

nb::list to_records(const std::vector<ValueInfo>& infos) {
  return to_list(infos, [](const ValueInfo& info) { return nb::cast(info, nb::rv_policy::copy); });
}

void bind_value_info(nb::module_& module) {
  nb::class_<ValueInfo>(module, "ValueInfo", "One input or output of a model.")
      .def_prop_ro(
          "name", [](const ValueInfo& info) { return to_text(info.name); }, nb::sig("def name(self) -> str"),
          "The name that the file gives it.")
      .def_prop_ro(
          "dtype", [](const ValueInfo& info) { return nb::borrow(to_numpy_dtype(info.dtype)); },
          nb::sig("def dtype(self) -> numpy.dtype[typing.Any]"), "The elements' NumPy type.")
      .def_prop_ro("shape", declared_shape, nb::sig("def shape(self) -> tuple[int | str, ...] | None"),
                   "Numbers, and expressions over the inputs' lengths such as \"batch\" or \"2*n + 1\". None for an "
                   "input of undeclared rank, and for an output whose rank only a run can tell.")
      .def("__repr__", [](const ValueInfo& info) {
        return nb::str("ValueInfo(name={!r}, dtype={}, shape={})")
            .format(to_text(info.name), to_text(name(info.dtype)), declared_shape(info));
      });
}

}  // namespace

std::string to_name(nb::handle name) {
  if (!nb::isinstance<nb::str>(name))
    fail(ErrorKind::type, "expected a str as a name, got {}", nb::inst_name(name).c_str());
  return from_text(name);
}

NamedTensors to_named_tensors(nb::handle mapping, std::string_view argument) {
  NamedTensors tensors;
  for_each_item(mapping, argument, [&](const std::string& name, nb::handle value) {
    try {
      tensors.emplace(name, to_tensor(value));
    } catch (const Error&) {
      graph::rethrow_at(fmt::format("input \"{}\"", name));
    }
  });
  return tensors;
}

std::optional<std::vector<std::string>> to_names(nb::handle names) {
  if (names.is_none()) return std::nullopt;
  if (nb::isinstance<nb::str>(names)) return std::vector{to_name(names)};
  std::vector<std::string> listed;
  for (const nb::handle name : names) listed.push_back(to_name(name));
  return listed;
}

nb::dict to_results(const Model& model, const NamedTensors& results,
                    const std::optional<std::vector<std::string>>& asked) {
  nb::dict ordered;
  const auto add = [&](const std::string& name) {
    ordered[to_text(name)] = nb::cast(results.at(name), nb::rv_policy::copy);
  };
  if (asked) {
    for (const std::string& name : *asked) add(name);
  } else {
    for (const ValueInfo& output : model.outputs()) add(output.name);
  }
  return ordered;
}

void bind_model(nb::module_& module) {
  using namespace nb::literals;
  bind_value_info(module);
  bind_window(module);
  // NVIDIA's libraries may have come as Python packages.
  for (const nb::handle entry : nb::module_::import_("sys").attr("path")) {
    if (std::filesystem::path folder; nb::try_cast(entry, folder)) runtime::add_package_folder(folder);
  }
  module.def(
      "devices", [] { return to_list(without_gil(devices), to_text); }, nb::sig("def devices() -> list[str]"),
      R"(Return what a model's `device` can be here: "cpu", and "cuda:N" for each NVIDIA GPU that is new enough.

>>> sr.devices()[0]
'cpu')");
  nb::class_<Model> type(module, "Model",
                         R"(An ONNX model, compiled once for all shapes. Any number of threads may call it at once.

`threads` overrides `set_threads` for this model. `strict=True` refuses a file that needs any of `repairs`.
With `precision="bfloat16"`, linear layers, convolutions and attention round both factors to that type and add in
float32. With `precision="int8"`, linear layers multiply bytes, which needs no calibration; `explain()` names those that
stay in float32. Loading warns if the processor lacks the precision, or if it would hardly help the model.

`device="cuda"` or `"cuda:1"` runs it on an NVIDIA GPU, where `precision` may also be `"float16"`. Inputs and results
stay on the host. If the device cannot be used, loading fails and says why.

Random operators draw anew for each run, sample and iteration. Two models with one `seed` draw the same sequence.
A model can be pickled. The pickle holds its files' contents and its options.

>>> from onnx.parser import parse_model
>>> file = parse_model('<opset_import: ["" : 18]> shares (float[batch, n] x) => (float[batch, n] y) { y = Softmax(x) }')
>>> model = sr.Model(file.SerializeToString())
>>> model.inputs
[ValueInfo(name='x', dtype=float32, shape=('batch', 'n'))])");
  bind_model_loading(type);
  bind_requests(module);
  bind_session(module);
  type.def_prop_ro(
          "inputs", [](const Model& model) { return to_records(model.inputs()); },
          nb::sig("def inputs(self) -> list[ValueInfo]"), "The name, type and symbolic shape of each input.")
      .def_prop_ro(
          "outputs", [](const Model& model) { return to_records(model.outputs()); },
          nb::sig("def outputs(self) -> list[ValueInfo]"), "The name, type and symbolic shape of each output.")
      .def_prop_ro(
          "repairs", [](const Model& model) { return to_list(model.repairs(), to_text); },
          nb::sig("def repairs(self) -> list[str]"), "What the importer forgave.")
      .def(
          "__str__", [](const Model& model) { return to_text(model.str()); }, nb::sig("def __str__(self) -> str"),
          "The typed graph.")
      .def("__repr__",
           [](const Model& model) {
             return nb::str("Model(inputs={}, outputs={})")
                 .format(to_records(model.inputs()), to_records(model.outputs()));
           })
      .def(
          "explain", [](const Model& model) { return to_text(model.explain()); }, nb::sig("def explain(self) -> str"),
          "Say what was fused, what `map` runs packed, and what it runs per sample and why.")
      .def("run", run, "inputs"_a, nb::kw_only(), "outputs"_a = nb::none(),
           nb::sig("def run(self, inputs: collections.abc.Mapping[str, object], *, "
                   "outputs: collections.abc.Iterable[str] | None = None) -> dict[str, Tensor]"),
           R"(Run the model once, as the ONNX standard defines it. `outputs` names the ones to compute.

>>> model.run({"x": np.ones((1, 2), "f")})["y"].tolist()
[[0.5, 0.5]])")
      .def("map", map, "batches"_a, nb::kw_only(), "outputs"_a = nb::none(), "shared"_a = nb::none(),
           "in_axes"_a = nb::none(), "out_axes"_a = nb::none(), "window"_a = nb::none(),
           nb::sig("def map(self, batches: collections.abc.Mapping[str, object], *, "
                   "outputs: collections.abc.Iterable[str] | None = None, "
                   "shared: collections.abc.Mapping[str, object] | None = None, "
                   "in_axes: collections.abc.Mapping[str, int | None] | None = None, "
                   "out_axes: collections.abc.Mapping[str, int | None] | None = None, "
                   "window: Window | None = None) -> dict[str, Tensor]"),
           R"(Give for every sample what `run` gives on that sample alone, with its metadata and without padding.

Axis 0 of each batch and each result counts the samples. `shared` inputs go whole to every sample. `in_axes` and
`out_axes` say where the model has its batch axis, or None where it has none; by default it is axis 0, or absent
if the batch has one axis more than the model declares. A `window` runs each sample tile by tile.

>>> model.map({"x": sr.asarray([[1, 1], [7]], "float32")})["y"].tolist()
[[0.5, 0.5], [1.0]])");
}

}  // namespace serrate::python
