#include "io/stored/stored.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "io/reading.h"
#include "io/stored/json.h"
#include "io/stored/plain_values.h"
#include "tensor/elements.h"
#include "tensor/layout/by_value.h"
#include "tensor/layout/description.h"

namespace serrate::io {
namespace {

using tensor::layout_of;
using tensor::Structure;

/// The values without metadata: in their shape where the lengths agree, else in one row.
Tensor values_of(const Tensor& x, bool as_bits) {
  const Tensor row = tensor::elements_in_a_row(x, as_bits);
  const Structure tight = tighten(layout_of(x).structure);
  return tight.is_regular() ? view_of(row, contiguous_layout(Structure(rectangular_shape(tight, "save")))) : row;
}

/// Hidden entries count, so that the file remembers which keys are mixed.
bool has_metadata(const tensor::Layout& layout) {
  return !layout.metadata.entries(layout.structure).empty() || has_grid(layout.structure, layout.metadata);
}

Tensor restore_tensor(const MetaValue& plain, const Tensor& values, ArraysByName& arrays) {
  if (find_field(plain, "shape") == nullptr) return values;
  return tensor::restore(description_from_plain(plain, arrays), field(plain, "dtype").text(), values);
}

Contents restore_all(const Dictionary& arrays, const MetaValue& description, const NameFilter& wanted) {
  check_format_version(field(description, "version"));
  ArraysByName by_name(arrays.begin(), arrays.end());
  const bool is_lone = field(description, "lone").boolean();
  std::set<std::string> described;
  Dictionary tensors;
  for (const MetaValue& plain : field(description, "tensors").items()) {
    const std::string& name = field(plain, "name").text();
    if (!described.insert(name).second) fail(ErrorKind::value, "it describes {} twice", in_quotes(name));
    if (!is_lone && wanted && !wanted(name)) continue;
    with_context("tensor " + in_quotes(name),
                 [&] { tensors.emplace_back(name, restore_tensor(plain, take_array(by_name, name), by_name)); });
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
      fail(ErrorKind::value, R"(expected names in UTF-8 that do not start with "{}", got {})", reserved_name,
           in_quotes(name));
    }
    const bool as_bits = x.dtype() == DType::bfloat16 && !has_bfloat16;
    stored.arrays.emplace_back(name, values_of(x, as_bits));
    MetaValue::Dict plain{{"name", name}};
    if (as_bits || !layout_of(x).structure.is_regular() || has_metadata(layout_of(x))) {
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
