// The ways in which a `Model` comes to be: from a path, from bytes, and from a pickle.

#include "model_loading.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "base/fail.h"
#include "numpy.h"
#include "runtime/program.h"
#include "warnings.h"

namespace serrate::python {
namespace {

using runtime::Program;
using runtime::Source;

/// It shares the memory of a `bytes` object, and copies any other buffer, which may change.
MappedFile held_bytes(nb::handle buffer) {
  const auto bytes = nb::steal<nb::bytes>(PyBytes_FromObject(buffer.ptr()));
  if (!bytes.is_valid()) throw nb::python_error();
  auto* data = reinterpret_cast<std::byte*>(PyBytes_AsString(bytes.ptr()));
  return {Bytes(keep_alive(bytes), data), static_cast<int64_t>(bytes.size())};
}

std::optional<uint64_t> to_seed(nb::handle seed) {
  if (seed.is_none()) return std::nullopt;
  if (PyIndex_Check(seed.ptr()) == 0) {
    fail(ErrorKind::type, "expected an int or None as seed, got {}", nb::inst_name(seed).c_str());
  }
  if (uint64_t value = 0; nb::try_cast(nb::int_(seed), value)) return value;
  fail(ErrorKind::value, "expected a seed from 0 to 2**64 - 1, got {}", nb::repr(seed).c_str());
}

/// `find` runs without the GIL.
void load_into(Model* place, FunctionRef<Source()> find, const ModelOptions& options) {
  Warnings warnings;
  Model model = without_gil([&] { return Program::load(find(), options); });
  pass_on(warnings);
  new (place) Model(std::move(model));
}

void construct_model(Model* place, nb::handle source, std::optional<int> threads, const std::string& precision,
                     bool strict, const std::string& device, nb::handle seed) {
  const ModelOptions options{
      .threads = threads, .precision = precision, .strict = strict, .device = device, .seed = to_seed(seed)};
  if (PyObject_CheckBuffer(source.ptr()) != 0) {
    const std::map<std::filesystem::path, MappedFile> contents = {{"", held_bytes(source)}};
    return load_into(
        place, [&] { return Source(contents, {}); }, options);
  }
  std::filesystem::path path;
  if (!nb::try_cast(source, path)) {
    fail(ErrorKind::type, "expected the path or the bytes of an ONNX file, got {}", nb::inst_name(source).c_str());
  }
  load_into(
      place, [&] { return Source(path); }, options);
}

nb::bytes path_bytes(const std::filesystem::path& path) { return nb::bytes(path.c_str(), path.native().size()); }

/// The contents of the model's files, by their names.
nb::dict files_of(const Source& source) {
  nb::dict files;
  for (const auto& entry : source.parts()) {
    const int64_t size = entry.second.content.size;
    const auto bytes = nb::steal<nb::bytes>(PyBytes_FromStringAndSize(nullptr, size));
    if (!bytes.is_valid()) throw nb::python_error();
    const std::span out(reinterpret_cast<std::byte*>(PyBytes_AsString(bytes.ptr())), size);
    try {
      without_gil([&] { source.copy(entry.first, out); });
    } catch (const Error& error) {
      fail(error.kind(), "cannot pickle or copy the model: {}", error.what());
    }
    files[path_bytes(entry.first)] = bytes;
  }
  return files;
}

nb::tuple reduce_model(nb::pointer_and_handle<Model> self) {
  const Program& program = Program::of(*self.p);
  const ModelOptions& options = program.options();
  nb::dict state;
  state["files"] = files_of(program.source());
  state["path"] = path_bytes(program.source().absolute_path());
  state["threads"] = options.threads;
  state["precision"] = options.precision;
  state["strict"] = options.strict;
  state["device"] = options.device;
  state["seed"] = options.seed;
  state["draws"] = program.draws().advance(0);
  state["attributes"] = nb::getattr(self.h, "__dict__", nb::none());
  return nb::make_tuple(nb::module_::import_("copyreg").attr("__newobj__"), nb::make_tuple(self.h.type()), state);
}

/// Pickles hold these keys, so they keep their meanings.
void restore_model(nb::pointer_and_handle<Model> self, const nb::dict& state) {
  std::map<std::filesystem::path, MappedFile> contents;
  for (const auto [name, content] : nb::cast<nb::dict>(state["files"])) {
    contents.emplace(nb::cast<std::filesystem::path>(name), held_bytes(content));
  }
  const auto path = nb::cast<std::filesystem::path>(state["path"]);
  const auto draws = nb::cast<uint64_t>(state["draws"]);
  if (!state["attributes"].is_none()) self.h.attr("__dict__").attr("update")(state["attributes"]);
  load_into(self.p, [&] { return Source(contents, path); },
            {.threads = nb::cast<std::optional<int>>(state["threads"]),
             .precision = nb::cast<std::string>(state["precision"]),
             .strict = nb::cast<bool>(state["strict"]),
             .device = nb::cast<std::string>(state["device"]),
             .seed = to_seed(state["seed"])});
  Program::of(*self.p).draws().advance(draws);
}

/// Another handle on the same compiled model, as a copy is in C++.
nb::object share_model(nb::pointer_and_handle<Model> self) {
  nb::object copy = nb::inst_alloc(self.h.type());
  nb::inst_copy(copy, self.h);
  if (nb::hasattr(self.h, "__dict__")) copy.attr("__dict__").attr("update")(self.h.attr("__dict__"));
  return copy;
}

}  // namespace

void bind_model_loading(nb::class_<Model>& type) {
  using namespace nb::literals;
  type.def("__init__", construct_model, "path_or_bytes"_a, nb::kw_only(), "threads"_a = nb::none(),
           "precision"_a = "float32", "strict"_a = false, "device"_a = "cpu", "seed"_a = nb::none(),
           nb::sig("def __init__(self, path_or_bytes: str | os.PathLike[str] | bytes, *, threads: int | None = None, "
                   "precision: str = 'float32', strict: bool = False, device: str = 'cpu', seed: int | None = None) "
                   "-> None"))
      .def("__reduce__", reduce_model, nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"))
      .def("__setstate__", restore_model, nb::sig("def __setstate__(self, state: dict[str, typing.Any], /) -> None"))
      .def("__copy__", share_model, nb::sig("def __copy__(self) -> typing.Self"));

  // As in `pool.map(model.run, inputs)`. nanobind's bound methods do not pickle by themselves.
  const nb::object bound_method = type.attr("__copy__").attr("__get__")(type);
  nb::module_::import_("copyreg").attr("pickle")(
      bound_method.type(), nb::cpp_function([](nb::handle method) {
        return nb::make_tuple(nb::module_::import_("builtins").attr("getattr"),
                              nb::make_tuple(method.attr("__self__"), method.attr("__func__").attr("__name__")));
      }));
}

}  // namespace serrate::python
