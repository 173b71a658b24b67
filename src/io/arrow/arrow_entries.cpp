#include "io/arrow/arrow_entries.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "io/stored/json.h"
#include "io/stored/plain_values.h"
#include "tensor/elements.h"
#include "tensor/layout/by_value.h"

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
         array.scalar == model.array().scalar && tensor::dtype_named(array.type) && !array.bytes.empty() &&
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
  Column packed;
  packed.push_back(model);
  std::vector<int64_t> places(rows.size());
  // Nulls hold the model's value, which nobody reads.
  for (int64_t row = 0; row < values.size(); ++row)
    packed.push_back(values[row]->kind() == Kind::none ? model : *values[row]);
  std::transform(rows.begin(), rows.end(), places.begin(), [](int64_t row) { return row + 1; });
  const auto array = std::make_shared<const MetaValue::Array>(*packed.numbers(places));
  ArrowNode node = ArrowNode::numbers(borrow({.data = array->bytes.data(),
                                              .dtype = *tensor::dtype_named(array->type),
                                              .shape = array->shape,
                                              .owner = array}));
  for (size_t axis = array->shape.size() - 1; axis > 0; --axis) {
    const int64_t count = node.length / array->shape[axis];
    node = ArrowNode::fixed_lists(std::move(node), count, array->shape[axis]);
  }
  return node;
}

/// A value for each of the rows. Texts that samples share are kept once, in a dictionary.
EntryColumn value_column(const Column& source, std::vector<int64_t> rows, bool is_shared) {
  Column values;
  values.take(source, rows);
  const bool lacks_some = std::count(rows.begin(), rows.end(), tensor::no_row) > 0;
  const MetaValue model = common_model(values, lacks_some, is_shared);
  const bool is_json = model.kind() == Kind::none;
  const auto is_null = [&](int64_t row) {
    return row == tensor::no_row || (!is_json && values[row]->kind() == Kind::none);
  };
  const auto text_of = [&](int64_t row) {
    return is_null(row) ? "" : is_json ? print_json(to_plain(*values[row])) : values[row]->text();
  };

  EntryColumn column{.description = {{"form", is_json                       ? "json"
                                              : model.kind() == Kind::array ? "numpy"
                                                                            : "arrow"},
                                     {"null", lacks_some || is_json ? "absent" : "none"}}};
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

/// Reads the items of a column in the form that its description names.
class ValueReader {
 public:
  explicit ValueReader(const MetaValue* description) {
    if (description == nullptr) return;
    is_json_ = field(*description, "form") == "json";
    null_is_none_ = field(*description, "null") == "none";
    if (field(*description, "form") != "numpy") return;
    dtype_ = tensor::dtype_named(field(*description, "dtype").text());
    is_scalar_ = field(*description, "scalar").boolean();
  }

  std::optional<MetaValue> operator()(const ArrowView& view, int64_t item) const {
    if (view.is_null(item)) return null_is_none_ ? std::optional(MetaValue()) : std::nullopt;
    if (dtype_) return array(view, item);
    const MetaValue value = view.value(item);
    return is_json_ ? from_plain(parse_json(value.text())) : value;
  }

 private:
  MetaValue array(ArrowView view, int64_t item) const {
    MetaValue::Array array{.type = std::string(name(*dtype_)), .scalar = is_scalar_};
    int64_t end = item + 1;
    for (; view.is_list(); view = view.child(0)) {
      view.expect_values(item, end);
      const int64_t count = std::max<int64_t>(end - item, 1);
      item = view.list_start(item);
      end = view.list_start(end);
      array.shape.push_back((end - item) / count);
    }
    const Tensor numbers = view.numbers(item, end, nullptr).astype(*dtype_);
    const std::byte* bytes = *tensor::contiguous_start(numbers);
    array.bytes.assign(bytes, bytes + numbers.numel() * itemsize(*dtype_));
    return array;
  }

  bool is_json_ = false;
  bool null_is_none_ = false;
  std::optional<DType> dtype_;
  bool is_scalar_ = false;
};

/// Takes the entry off all axes but `axes`, if its values do not vary along the others.
void narrow(Entry& entry, const Structure& structure, AxisSet axes, AxisSet sample_axes) {
  const std::optional<Structure> own = try_arrange(structure, structure.numbers(axes));
  if (!own) return;
  const Column& values = *entry.column;
  const std::vector<int64_t> places = structure.tabulate(entry.placement.axes, own->numbering(axes));
  std::vector<int64_t> rows(own->count(axes), tensor::no_row);
  for (int64_t row = 0; row < std::ssize(places); ++row) {
    int64_t& first = rows.at(places[row]);
    if (first == tensor::no_row) first = row;
    if (first != row && values[first] != values[row]) return;
  }
  entry.placement = {axes, sample_axes & axes, own->lookup(axes, std::move(rows))};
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

Entry entry_from_column(const Structure& structure, std::span<const ArrowRows> chunks, const MetaValue* description) {
  const AxisSet samples = only(structure[0].id);
  const AxisSet covered =
      description != nullptr ? axes_listed(structure, field(*description, "covers")) | samples : samples;
  const Structure own = arrange(structure, structure.numbers(covered), "lay the column along its axes");
  const std::vector<int64_t> counts = own.counts_within(samples, covered & ~samples);
  const ValueReader read(description);
  Column values;
  auto count = counts.begin();
  for (const auto& [view, begin, end] : chunks) {
    for (int64_t row = begin; row < end; ++row, ++count) {
      if (covered == samples) {
        values.push_back(read(view, row));
        continue;
      }
      view.expect_values(row, row + 1);
      const int64_t given = view.is_list() ? view.list_start(row + 1) - view.list_start(row) : 1;
      if (!view.is_list() || given != *count) {
        fail(ErrorKind::value, "expected a list of {} values in row {}, got {}", *count, count - counts.begin(), given);
      }
      for (int64_t item = 0; item < given; ++item) values.push_back(read(view.child(0), view.list_start(row) + item));
    }
  }
  Entry entry{chunks[0].view.name(),
              std::make_shared<const Column>(std::move(values)),
              {covered, samples, own.numbering(covered)}};
  if (description == nullptr) return entry;
  entry.key = from_plain(field(*description, "key")).text();
  const AxisSet axes = axes_listed(structure, field(*description, "axes")) & covered;
  entry.placement.sample_axes |= axes_listed(structure, field(*description, "sample_axes")) & covered;
  if (axes != covered && structure[0].length != 0) narrow(entry, own, axes, entry.placement.sample_axes);
  return entry;
}

AxisSet axes_listed(const Structure& structure, const MetaValue& numbers) {
  AxisSet axes = 0;
  for (const int64_t number : natural_numbers(numbers)) {
    if (number >= structure.rank())
      fail(ErrorKind::value, "expected axes of shape {}, got {}", structure.text(), numbers.str());
    axes |= only(structure[static_cast<int>(number)].id);
  }
  return axes;
}

}  // namespace serrate::io
