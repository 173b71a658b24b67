#include "runtime/serving/session.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "../interrupt.h"
#include "../meta_values.h"
#include "../model_calls.h"
#include "../numpy.h"
#include "../warnings.h"
#include "base/fail.h"
#include "graph/builder.h"
#include "graph/node_error.h"

namespace serrate::python {
namespace {

using runtime::Session;

/// Raises the exception of serrate.onnxruntime that has this name.
[[noreturn]] void raise_as(const char* name, const Error& error) {
  const nb::object type = nb::module_::import_("serrate.onnxruntime._errors").attr(name);
  const nb::object exception = type.attr("from_message")(to_text(error.what()));
  if (error.sample()) exception.attr("sample") = *error.sample();
  PyErr_SetObject(type.ptr(), exception.ptr());
  throw nb::python_error();
}

bool mentions(const Error& error, std::string_view words) {
  return std::string_view(error.what()).find(words) != std::string_view::npos;
}

void construct_session(Session* place, nb::handle source, std::optional<std::filesystem::path> folder,
                       std::optional<int> threads, const std::string& device, const std::string& precision,
                       std::optional<uint64_t> seed, std::optional<bool> unpad,
                       std::map<std::string, int64_t> lengths) {
  using Unpad = runtime::SessionOptions::Unpad;
  runtime::SessionOptions options{{.threads = threads, .precision = precision, .device = device, .seed = seed},
                                  !unpad   ? Unpad::where_possible
                                  : *unpad ? Unpad::always
                                           : Unpad::never,
                                  std::move(lengths),
                                  std::move(folder)};
  const Warnings warnings;
  try {
    MappedFile file;
    std::span<const std::byte> bytes;
    if (nb::bytes content; nb::try_cast(source, content)) {
      bytes = {static_cast<const std::byte*>(content.data()), content.size()};
    } else {
      const auto path = nb::cast<std::filesystem::path>(source);
      file = map_file(path);
      bytes = file.bytes();
      options.folder = path.parent_path();
    }
    without_gil([&] { new (place) Session(bytes, options); });
  } catch (const runtime::UnreadableFile& error) {
    raise_as("InvalidProtobuf", error);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::os) raise_as("NoSuchFile", error);
    raise_as(mentions(error, "does not support") ? "InvalidGraph" : "Fail", error);
  }
  try {
    pass_on(warnings);
  } catch (...) {
    std::destroy_at(place);
    throw;
  }
}

/// Python's own numbers, and lists of them, take the input's type.
Tensor to_input_tensor(nb::handle value, const onnx::Port* input) {
  if (is_numpy_array(value)) return from_array(value);
  const bool is_plain = nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value) ||
                        PyLong_Check(value.ptr()) != 0 || PyFloat_CheckExact(value.ptr()) != 0;
  const std::optional<DType> dtype =
      is_plain && input != nullptr ? onnx::dtype_of_code(input->type_code) : std::nullopt;
  return from_array(numpy().attr("asarray")(value, dtype ? to_numpy_dtype(*dtype) : nb::handle(Py_None)));
}

std::map<std::string, Session::Value> to_feed(const Session& session, const nb::dict& feed) {
  std::map<std::string, Session::Value> values;
  for (const auto [key, value] : feed) {
    if (value.is_none()) continue;
    const std::string name = to_name(key);
    const onnx::Port* input = session.find_input(name);
    try {
      if (input == nullptr || !input->is_sequence || !nb::isinstance<nb::list>(value)) {
        values.emplace(name, to_input_tensor(value, input));
        continue;
      }
      std::vector<Tensor> items;
      for (const nb::handle item : value) items.push_back(to_input_tensor(item, input));
      values.emplace(name, std::move(items));
    } catch (const Error&) {
      graph::rethrow_at(fmt::format("input \"{}\"", name));
    }
  }
  return values;
}

nb::object from_session_value(const Session::Value& value) {
  if (const Tensor* tensor = std::get_if<Tensor>(&value)) return to_array(to_block(*tensor, std::nullopt));
  nb::list items;
  for (const Tensor& item : std::get<std::vector<Tensor>>(value)) items.append(to_array(to_block(item, std::nullopt)));
  return items;
}

nb::list run_session(const Session& session, nb::handle outputs, const nb::dict& feed,
                     const std::stop_source* stop) try {
  const std::vector<std::string> names = to_names(outputs).value_or(std::vector<std::string>());
  const std::map<std::string, Session::Value> inputs = to_feed(session, feed);
  const Warnings warnings;
  std::vector<Session::Value> values;
  const auto work = [&](const std::stop_token& token) { values = session.run(names, inputs, token); };
  if (stop == nullptr) {
    interruptibly(work);
  } else {
    without_gil([&] { work(stop->get_token()); });
  }
  pass_on(warnings);
  nb::list results;
  for (const Session::Value& value : values) results.append(from_session_value(value));
  return results;
} catch (const graph::NodeError& error) {
  raise_as(mentions(error, "is out of range") ? "InvalidArgument" : "Fail", error);
} catch (const Error& error) {
  if (error.kind() != ErrorKind::stopped) raise_as("InvalidArgument", error);
  raise_as("Fail", Error(error.kind(), "the run has ended, since its RunOptions have the terminate flag set"));
}

/// A name, a type and a shape for each.
nb::list to_port_tuples(const std::vector<onnx::Port>& ports) {
  nb::list tuples;
  for (const onnx::Port& port : ports) {
    nb::list shape;
    for (size_t axis = 0; port.shape && !port.is_sequence && axis < port.shape->size(); ++axis) {
      const auto* name = std::get_if<std::string>(&(*port.shape)[axis]);
      if (name == nullptr) {
        shape.append(std::get<int64_t>((*port.shape)[axis]));
      } else {
        shape.append(name->empty() ? nb::object(nb::none()) : to_text(*name));
      }
    }
    tuples.append(nb::make_tuple(to_text(port.name), to_text(onnx::type_text(port)), shape));
  }
  return tuples;
}

nb::dict describe_session(const Session& session) {
  const onnx::Interface& interface = session.interface();
  nb::dict properties;
  for (const auto& [key, value] : interface.properties) properties[to_text(key)] = to_text(value);
  nb::dict found;
  found["inputs"] = to_port_tuples(interface.inputs);
  found["optional_inputs"] = to_port_tuples(session.optional_inputs());
  found["outputs"] = to_port_tuples(interface.outputs);
  found["producer_name"] = to_text(interface.producer);
  found["graph_name"] = to_text(interface.graph_name);
  found["domain"] = to_text(interface.domain);
  found["description"] = to_text(interface.description);
  found["graph_description"] = to_text(interface.graph_description);
  found["version"] = interface.version;
  found["custom_metadata_map"] = properties;
  return found;
}

}  // namespace

void bind_session(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<std::stop_source>(module, "Stop")
      .def(nb::init())
      .def("request", [](std::stop_source& stop) { stop.request_stop(); })
      .def("is_requested", [](const std::stop_source& stop) { return stop.stop_requested(); });
  nb::class_<Session>(module, "Session")
      .def("__init__", construct_session, "source"_a, "folder"_a.none(), "threads"_a.none(), "device"_a, "precision"_a,
           "seed"_a.none(), "unpad"_a.none(), "lengths"_a)
      .def("describe", describe_session, nb::sig("def describe(self) -> dict[str, typing.Any]"))
      .def("run", run_session, "outputs"_a.none(), "feed"_a, "stop"_a.none(),
           nb::sig(
               "def run(self, outputs: object, feed: dict[str, typing.Any], stop: Stop | None) -> list[typing.Any]"));
}

}  // namespace serrate::python
