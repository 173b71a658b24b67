// An Arrow column as a metadata entry.

#include <algorithm>
#include <bit>
#include <numeric>
#include <unordered_map>

#include "base/fail.h"
#include "base/types.h"
#include "io/arrow/arrow_entries.h"
#include "io/stored/json.h"
#include "io/stored/plain_values.h"
#include "tensor/elements.h"
#include "tensor/layout/by_value.h"
#include "tensor/layout/description.h"

namespace serrate::io {
namespace {

using tensor::AxisSet;
using tensor::Column;
using tensor::Entry;
using tensor::no_row;
using tensor::only;
using tensor::Structure;

std::optional<MetaValue> parse_if_json(const MetaValue& text) try {
  return from_plain(parse_json(text.text()));
} catch (const Error&) {
  return std::nullopt;
}

/// The innermost items of nested lists.
ArrowView innermost(ArrowView view) {
  while (view.is_list()) view = view.child(0);
  return view;
}

/// The type in which to read a column that was made from NumPy's values: its own, if it still holds numbers.
std::optional<DType> numpy_type(const MetaValue& description, std::span<const ArrowRows> chunks) {
  const std::optional<DType> described = dtype_named(field(description, "dtype").text());
  const std::optional<DType> own = innermost(chunks[0].view).dtype();
  // An affine is float64, whatever a table holds it in.
  if (find_field(description, "spatial_axes") != nullptr) return described;
  if (described != DType::bfloat16 || own != DType::float32) return own;
  for (const ArrowRows& chunk : chunks) {
    const ArrowView items = innermost(chunk.view);
    for (int64_t item = 0; item < items.size(); ++item) {
      if (!items.is_null(item) && !holds_bfloat16(items.numbers(item, item + 1, nullptr))) return own;
    }
  }
  return described;
}

/// Gathers the items of a column, in the form that its description names.
class ValueReader {
 public:
  ValueReader(const MetaValue* description, std::span<const ArrowRows> chunks) {
    if (description == nullptr) return;
    null_is_none_ = field(*description, "null") == "none";
    if (find_field(*description, "mixed") != nullptr) null_row_ = tensor::mixed_row;
    if (field(*description, "form") != "numpy") return;
    dtype_ = numpy_type(*description, chunks);
    is_scalar_ = field(*description, "scalar").boolean();
  }

  /// Turns texts into the values that they spell in JSON. A column that holds anything else stays as it is.
  void parse_texts() {
    Column parsed;
    for (int64_t row = 0; row < values.size(); ++row) {
      const std::optional<MetaValue> value = parse_if_json(*values[row]);
      if (!value) return;
      tensor::check_nesting(*value);
      parsed.push_back(value);
    }
    values = std::move(parsed);
  }

  /// Each chunk has a dictionary of its own.
  void start_chunk() { rows_by_code_ = {}; }

  /// Items with one code share a row, so that a long text costs the same for one sample as for a million.
  void add(const ArrowView& view, int64_t item) {
    const bool is_null = view.is_null(item);
    if (is_null && !null_is_none_) return rows.push_back(null_row_);
    const bool is_coded = !is_null && view.dictionary();
    rows.push_back(is_coded ? rows_by_code_.try_emplace(view.code(item), values.size()).first->second : values.size());
    if (rows.back() < values.size()) return;
    const MetaValue value = is_null ? MetaValue() : dtype_ ? array(view, item) : view.value(item);
    tensor::check_nesting(value);
    values.push_back(value);
  }

  Column values;
  /// For each item so far.
  std::vector<int64_t> rows;

 private:
  MetaValue array(ArrowView view, int64_t item) const {
    MetaValue::Array array{.type = std::string(name(*dtype_)), .scalar = is_scalar_ && !view.is_list()};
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

  int64_t null_row_ = no_row;
  bool null_is_none_ = false;
  std::optional<DType> dtype_;
  bool is_scalar_ = false;
  std::unordered_map<int64_t, int64_t> rows_by_code_;
};

/// The values of a column that has a list for each sample.
void read_lists(ValueReader& reader, std::span<const ArrowRows> chunks, std::span<const int64_t> counts) {
  size_t sample = 0;
  for (const auto& [view, begin, end] : chunks) {
    reader.start_chunk();
    view.expect_values(begin, end);
    for (int64_t row = begin; row < end; ++row, ++sample) {
      const int64_t given = view.is_list() ? view.list_start(row + 1) - view.list_start(row) : 1;
      if (!view.is_list() || given != counts[sample]) {
        fail(ErrorKind::value, "expected a list of {} values in row {}, got {}", counts[sample], sample, given);
      }
      for (int64_t item = 0; item < given; ++item) reader.add(view.child(0), view.list_start(row) + item);
    }
  }
}

void read_items(ValueReader& reader, std::span<const ArrowRows> chunks) {
  for (const auto& [view, begin, end] : chunks) {
    reader.start_chunk();
    for (int64_t row = begin; row < end; ++row) reader.add(view, row);
  }
}

/// The rows for the positions of `fewer` alone, if the values do not vary along the other axes of `own`.
std::optional<std::vector<int64_t>> narrowed(const ValueReader& read, const Structure& own, const Structure& fewer) {
  const std::vector<int64_t> places = own.tabulate(own.ids(), fewer.numbering(fewer.ids()));
  std::vector<int64_t> rows(fewer.count(fewer.ids()), tensor::unseen);
  // Remembers which values were found equal, so that two long ones are compared only once.
  std::vector<int64_t> twins(read.values.size(), no_row);
  for (size_t position = 0; position < places.size(); ++position) {
    const int64_t row = read.rows[position];
    int64_t& first = rows.at(places[position]);
    if (first == tensor::unseen) first = row;
    if (first == row) continue;
    if (first < 0 || row < 0) return std::nullopt;
    if (std::exchange(twins[row], first) != first && read.values[first] != read.values[row]) return std::nullopt;
  }
  std::replace(rows.begin(), rows.end(), tensor::unseen, no_row);
  return rows;
}

/// With no table where each position has the next row.
tensor::Formula row_formula(const Structure& own, std::vector<int64_t> rows) {
  int64_t next = 0;
  const bool in_turn = std::all_of(rows.begin(), rows.end(), [&](int64_t row) { return row == next++; });
  return in_turn ? own.numbering(own.ids()) : own.lookup(own.ids(), std::move(rows));
}

/// The export repeats an entry for each sample. This undoes that, unless the values now differ between the samples.
tensor::Placement place(ValueReader& read, const Structure& own, AxisSet axes, AxisSet sample_axes) {
  const bool can_narrow = axes != own.ids() && own[0].length != 0;
  if (const std::optional<Structure> fewer = can_narrow ? try_arrange(own, own.numbers(axes)) : std::nullopt) {
    if (std::optional<std::vector<int64_t>> rows = narrowed(read, own, *fewer)) {
      return {axes, sample_axes & axes, row_formula(*fewer, std::move(*rows))};
    }
  }
  return {own.ids(), sample_axes & own.ids(), row_formula(own, std::move(read.rows))};
}

}  // namespace

Entry entry_from_column(const Structure& structure, std::span<const ArrowRows> chunks, const MetaValue* description,
                        tensor::RowBudget budget) {
  const AxisSet samples = only(structure[0].id);
  const std::string name =
      description != nullptr ? from_plain(field(*description, "key")).text() : chunks[0].view.name();
  const auto listed = [&](std::string_view key) {
    return description != nullptr ? axes_listed(structure, field(*description, key)) : samples;
  };
  if ((listed("covers") | samples) != samples && !chunks[0].view.is_list()) description = nullptr;
  const AxisSet covered = listed("covers") | samples;
  for (const auto& [view, begin, end] : chunks) {
    const ArrowView items = covered != samples && view.is_list() ? view.child(0) : view;
    if (!items.is_hollow()) budget.earn(items.size());
  }
  budget.spend(structure, structure.closure(covered));
  const Structure own = arrange(structure, structure.numbers(covered), "lay the column along its axes");

  ValueReader reader(description, chunks);
  if (covered == samples) {
    read_items(reader, chunks);
  } else {
    read_lists(reader, chunks, own.counts_within(samples, covered & ~samples));
  }
  if (description != nullptr && field(*description, "form") == "json") reader.parse_texts();
  tensor::Placement placement = place(reader, own, listed("axes") & covered, listed("sample_axes") | samples);
  return {name, std::make_shared<const Column>(std::move(reader.values)), std::move(placement)};
}

bool holds_bfloat16(const Tensor& x) {
  if (x.dtype() != DType::float32) return false;
  const Tensor row = tensor::elements_in_a_row(x, false);
  return std::ranges::all_of(row.values<float>(),
                             [](float value) { return (std::bit_cast<uint32_t>(value) & 0xffff) == 0; });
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
