// How `serrate.torch` writes, and reads the writes of others. python/serrate/torch/_memory.py calls this.

#include "tensor/shadows/shadow_writes.h"

#include <nanobind/stl/optional.h>

#include <memory>
#include <optional>

#include "arguments.h"
#include "shadows.h"

namespace serrate::python {
namespace {

/// The log of one of PyTorch's storages.
struct StorageLog {
  std::shared_ptr<tensor::WriteLog> log;
  /// The storage's address when it got the log. The log goes on using that if PyTorch moves the storage.
  intptr_t first = 0;
};

/// The tensor's methods must not lead back to the subclass here.
tensor::shadows::Memory memory_of(nb::handle x, const StorageLog& storage) {
  const auto itemsize = nb::cast<int64_t>(x.attr("element_size")());
  const auto offset = nb::cast<int64_t>(x.attr("storage_offset")());
  return {storage.log.get(), {storage.first + offset * itemsize, itemsize}, nb::cast<Dims>(x.attr("stride")())};
}

/// `log_of(x)` gives a `StorageLog` that lives as long as `x` does, or None. `x` is None for a write to a copy.
std::optional<tensor::shadows::Memory> find_memory(nb::handle x, nb::handle log_of) {
  const nb::object storage = x.is_none() ? nb::none() : log_of(x);
  return storage.is_none() ? std::nullopt : std::optional(memory_of(x, nb::cast<const StorageLog&>(storage)));
}

}  // namespace

void bind_shadow_writes(nb::module_& module) {
  using namespace nb::literals;
  using tensor::Shadow;
  nb::class_<StorageLog> type(module, "StorageLog");
  type.def_static("create", [](intptr_t first) { return StorageLog{std::make_shared<tensor::WriteLog>(), first}; });
  type.def_static("of", [](const Tensor& x, intptr_t first) -> std::optional<StorageLog> {
    std::shared_ptr<tensor::WriteLog> log = tensor::write_log_of(x);
    return log ? std::optional(StorageLog{std::move(log), first}) : std::nullopt;
  });
  type.def("give", [](const StorageLog& storage, const Tensor& x) { tensor::write_log_of(x, storage.log); });
  type.def("is_empty", [](const StorageLog& storage) { return storage.log->last_write() == 0; });

  type.def_static("now", &tensor::WriteLog::now);
  type.def_static("checked", [](const Shadow& shadow) { return shadow.checked(); });
  type.def_static("set_checked", [](Shadow& shadow, uint64_t time) { shadow.set_checked(time); });
  type.def("catch_up", [](const StorageLog& storage, Shadow& shadow, nb::handle x) {
    if (storage.log->last_write() > shadow.checked()) tensor::shadows::catch_up(shadow, memory_of(x, storage));
  });
  type.def_static(
      "written",
      [](const Shadow& target, nb::handle key, const Shadow& values, nb::handle x, nb::handle log_of) {
        return tensor::shadows::written(target, to_indices(key), values, [&] { return find_memory(x, log_of); });
      },
      "target"_a, "key"_a, "values"_a, "x"_a.none(), "log_of"_a);
  type.def_static(
      "overwrite", [](Shadow& target, const Shadow& result, bool has_foreign_data, nb::handle x, nb::handle log_of) {
        tensor::shadows::overwrite(target, result, has_foreign_data, [&] { return find_memory(x, log_of); });
      });
}

}  // namespace serrate::python
