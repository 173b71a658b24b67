// A metadata entry as an Arrow column.

#include <algorithm>

#include "base/types.h"
#include "io/arrow/arrow_entries.h"
#include "io/stored/json.h"
#include "io/stored/plain_values.h"
#include "tensor/layout/description.h"

namespace serrate::io {
namespace {

using Kind = MetaValue::Kind;
using tensor::AxisSet;
using tensor::Column;
using tensor::Entry;
using tensor::only;
using tensor::Structure;

/// An array that all samples share is repeated up to this size, which is an affine's.
constexpr size_t largest_repeated = 128;

/// The axes that a column covers: the entry's, the samples' and their parents.
AxisSet covered_axes(const Structure& structure, AxisSet axes) {
  return structure.closure(axes | only(structure[0].id));
}

/// Whether a value can go into a column of Arrow's own that has the type of `model`.
bool is_like(const MetaValue& value, const MetaValue& model, bool is_shared) {
  if (value.kind() != model.kind()) return false;
  if (value.kind() == Kind::text) return is_utf8(value.text());
  if (value.kind() != Kind::array) return value.kind() <= Kind::real;
  const MetaValue::Array& array = value.array();
  return array.type == model.array().type && array.shape == model.array().shape &&
         array.scalar == model.array().scalar && dtype_named(array.type) && !array.bytes.empty() &&
         (!is_shared || array.bytes.size() <= largest_repeated);
}

/// A value whose type all have, or None if they need JSON. A null stands for a missing entry or for None, not both.
MetaValue common_model(const Column& values, bool lacks_some, bool is_shared) {
  MetaValue model;
  for (int64_t row = 0; row < values.size(); ++row) {
    const MetaValue value = *values[row];
    if (value.kind() == Kind::none && !lacks_some) continue;
    if (model.kind() == Kind::none) model = value;
    if (!is_like(value, model, is_shared) || value.kind() == Kind::none) return {};
  }
  return model;
}

ArrowNode text_node(int64_t count, FunctionRef<std::string(int64_t)> text_at) {
  std::vector<char> bytes;
  std::vector<int64_t> offsets{0};
  for (int64_t item = 0; item < count; ++item) {
    const std::string text = text_at(item);
    bytes.insert(bytes.end(), text.begin(), text.end());
    offsets.push_back(std::ssize(bytes));
  }
  return {"U", count, {nullptr, share(std::move(offsets)), share(std::move(bytes))}};
}

ArrowNode number_node(const Column& values, std::span<const int64_t> rows, const MetaValue& model) {
  Column filled;
  filled.push_back(model);
  std::vector<int64_t> places(rows.size());
  // Nulls hold the model's value, which nobody reads.
  for (int64_t row = 0; row < values.size(); ++row)
    filled.push_back(values[row]->kind() == Kind::none ? model : *values[row]);
  std::transform(rows.begin(), rows.end(), places.begin(), [](int64_t row) { return row + 1; });
  const auto array = std::make_shared<const MetaValue::Array>(*filled.numbers(places));
  ArrowNode node = ArrowNode::numbers(
      borrow({.data = array->bytes.data(), .dtype = *dtype_named(array->type), .shape = array->shape, .owner = array}));
  for (size_t axis = array->shape.size() - 1; axis > 0; --axis) {
    const int64_t count = node.length / array->shape[axis];
    node = ArrowNode::fixed_lists(std::move(node), count, array->shape[axis]);
  }
  return node;
}

/// A value for each of the rows. Texts that samples share are kept once, in a dictionary.
EntryColumn value_column(const Column& source, std::vector<int64_t> rows, bool is_shared) {
  const bool is_mixed = std::find(rows.begin(), rows.end(), tensor::mixed_row) != rows.end();
  std::replace(rows.begin(), rows.end(), tensor::mixed_row, tensor::no_row);
  Column values;
  values.take(source, rows);
  const bool lacks_some = std::count(rows.begin(), rows.end(), tensor::no_row) > 0;
  const MetaValue model = common_model(values, lacks_some, is_shared);
  const bool is_json = model.kind() == Kind::none;
  // Reading a value copies it, and many samples may share a long one.
  std::vector<bool> are_none(values.size());
  for (int64_t row = 0; row < values.size(); ++row) {
    const MetaValue value = *values[row];
    tensor::check_nesting(value);
    are_none[row] = !is_json && value.kind() == Kind::none;
  }
  const auto is_null = [&](int64_t row) { return row == tensor::no_row || are_none[row]; };
  const auto text_of = [&](int64_t row) {
    return is_null(row) ? "" : is_json ? print_json(to_plain(*values[row])) : values[row]->text();
  };

  EntryColumn column{.description = {{"form", is_json                       ? "json"
                                              : model.kind() == Kind::array ? "numpy"
                                                                            : "arrow"},
                                     {"null", lacks_some || is_json ? "absent" : "none"}}};
  if (is_mixed) column.description.emplace_back("mixed", true);
  if (model.kind() == Kind::array) {
    column.description.emplace_back("dtype", model.array().type);
    column.description.emplace_back("scalar", model.array().scalar);
  }
  std::vector<std::byte> valid(rows.size());
  std::transform(rows.begin(), rows.end(), valid.begin(),
                 [&](int64_t row) { return static_cast<std::byte>(!is_null(row)); });
  if (!is_json && model.kind() != Kind::text) {
    column.node = number_node(values, rows, model);
  } else if (is_shared && values.size() <= INT32_MAX) {
    column.node = {"i",
                   std::ssize(rows),
                   {nullptr, share(std::vector<int32_t>(rows.begin(), rows.end()))},
                   {},
                   {text_node(values.size(), text_of)}};
  } else {
    column.node = text_node(std::ssize(rows), [&](int64_t item) { return text_of(rows[item]); });
  }
  if (std::count(valid.begin(), valid.end(), std::byte{0}) > 0) column.node.buffers[0] = share(to_bits(valid));
  return column;
}

}  // namespace

EntryColumn entry_to_column(const Structure& structure, const Entry& entry) {
  const AxisSet samples = only(structure[0].id);
  const AxisSet axes = covered_axes(structure, entry.placement.axes);
  EntryColumn column =
      value_column(*entry.column, structure.tabulate(axes, entry.placement.row), (entry.placement.axes & samples) == 0);
  if (axes != samples)
    column.node = ArrowNode::lists(std::move(column.node), structure.counts_within(samples, axes & ~samples));
  column.description.emplace_back("key", to_plain(entry.key));
  column.description.emplace_back("axes", structure.numbers(entry.placement.axes));
  column.description.emplace_back("sample_axes", structure.numbers(entry.placement.sample_axes & entry.placement.axes));
  column.description.emplace_back("covers", structure.numbers(axes));
  return column;
}

}  // namespace serrate::io
