#include "io/stored/stored.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/fail.h"
#include "io/stored/json.h"
#include "io/stored/plain_values.h"
#include "tensor/elements.h"
#include "tensor/layout/by_value.h"
#include "tensor/samples.h"

namespace serrate::io {
namespace {

using tensor::Access;
using tensor::layout_of;
using tensor::Structure;

/// The values without metadata: in their shape where the lengths agree, else in one row.
Tensor values_of(const Tensor& x, bool as_bits) {
  const tensor::Layout& layout = layout_of(x);
  const Structure tight = tighten(layout.structure);
  const Tensor bare =
      Access::make(Access::data(x), as_bits ? DType::uint16 : x.dtype(), {layout.structure, layout.offset, {}});
  const Tensor source = bare.is_contiguous() ? bare : bare.copy();
  return tensor::from_dense(Bytes(Access::data(source), *tensor::contiguous_start(source)), source.dtype(),
                            tight.is_regular() ? rectangular_shape(tight, "save") : Dims{x.numel()});
}

Tensor restore_tensor(const MetaValue& plain, const Tensor& values, const ArraysByName& arrays) {
  if (find_field(plain, "shape") == nullptr) return values;
  const std::optional<DType> dtype = tensor::dtype_named(field(plain, "dtype").text());
  if (dtype != values.dtype() && (dtype != DType::bfloat16 || values.dtype() != DType::uint16)) {
    fail(ErrorKind::value, "expected values of {}, got {}", field(plain, "dtype").str(), name(values.dtype()));
  }
  return Access::make(tensor::dense_values(values).data, *dtype, layout_from_plain(plain, values.numel(), arrays),
                      Access::is_writable(values));
}

Contents restore_all(const Dictionary& arrays, const MetaValue& description, const NameFilter& wanted) {
  check_format_version(field(description, "version"));
  const ArraysByName by_name(arrays.begin(), arrays.end());
  const bool is_lone = field(description, "lone").boolean();
  std::set<std::string> described;
  Dictionary tensors;
  for (const MetaValue& plain : field(description, "tensors").items()) {
    const std::string& name = field(plain, "name").text();
    if (!described.insert(name).second) fail(ErrorKind::value, "it describes \"{}\" twice", name);
    if (!is_lone && wanted && !wanted(name)) continue;
    const auto values = by_name.find(name);
    if (values == by_name.end()) fail(ErrorKind::value, "it lacks the array \"{}\"", name);
    try {
      tensors.emplace_back(name, restore_tensor(plain, values->second, by_name));
    } catch (const Error& error) {
      fail(ErrorKind::value, "tensor \"{}\": {}", name, error.what());
    }
  }
  // Another program may have added arrays.
  for (const auto& [name, array] : arrays) {
    if (!described.contains(name) && !name.starts_with(reserved_name) && (!wanted || wanted(name)))
      tensors.emplace_back(name, array);
  }
  if (is_lone && tensors.size() == 1) return tensors[0].second;
  return tensors;
}

}  // namespace

void Stored::add_description_as_array() {
  arrays.emplace_back(
      reserved_name,
      borrow(std::span(reinterpret_cast<const uint8_t*>(description.data()), description.size())).copy());
}

Stored take_apart(const Contents& contents, bool has_bfloat16) {
  const auto* lone = std::get_if<Tensor>(&contents);
  Stored stored;
  Dictionary tables;
  MetaValue::List described;
  for (const auto& [name, x] :
       lone != nullptr ? Dictionary{{std::string(lone_tensor_name), *lone}} : std::get<Dictionary>(contents)) {
    if (name.starts_with(reserved_name) || !is_utf8(name)) {
      fail(ErrorKind::value, R"(expected names in UTF-8 that do not start with "{}", got "{}")", reserved_name, name);
    }
    const bool as_bits = x.dtype() == DType::bfloat16 && !has_bfloat16;
    stored.arrays.emplace_back(name, values_of(x, as_bits));
    MetaValue::Dict plain{{"name", name}};
    if (as_bits || !layout_of(x).structure.is_regular() || x.meta().size() > 0 || x.affine()) {
      stored.needs_description = true;
      plain.emplace_back("dtype", serrate::name(x.dtype()));
      for (auto& item : to_plain(layout_of(x), &tables)) plain.push_back(std::move(item));
    }
    described.emplace_back(std::move(plain));
  }
  stored.arrays.insert(stored.arrays.end(), tables.begin(), tables.end());
  stored.description = print_json(
      MetaValue::Dict{{"version", format_version}, {"lone", lone != nullptr}, {"tensors", std::move(described)}});
  return stored;
}

Contents put_together(const Dictionary& arrays, std::optional<std::string_view> description, const NameFilter& wanted) {
  const auto own =
      std::find_if(arrays.begin(), arrays.end(), [](const auto& array) { return array.first == reserved_name; });
  if (!description && own == arrays.end()) {
    Dictionary chosen;
    std::copy_if(arrays.begin(), arrays.end(), std::back_inserter(chosen),
                 [&](const auto& array) { return !wanted || wanted(array.first); });
    return chosen;
  }
  try {
    if (description) return restore_all(arrays, parse_json(*description), wanted);
    const std::span<const uint8_t> text = own->second.values<uint8_t>();
    return restore_all(arrays, parse_json({reinterpret_cast<const char*>(text.data()), text.size()}), wanted);
  } catch (const Error& error) {
    fail(ErrorKind::value, "{}", error.what());
  }
}

}  // namespace serrate::io
