// A tensor from Arrow's record batches or arrays, whoever made them.

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "io/arrow/arrow_entries.h"
#include "io/arrow/arrow_values.h"
#include "io/reading.h"
#include "io/stored/json.h"
#include "io/stored/plain_values.h"
#include "tensor/elements.h"
#include "tensor/geometry/geometry.h"
#include "tensor/layout/by_value.h"
#include "tensor/layout/description.h"
#include "tensor/metadata/mixing.h"

namespace serrate::io {
namespace {

using tensor::AxisSet;
using tensor::Formula;
using tensor::layout_of;
using tensor::only;
using tensor::Structure;

template <class Exported>
std::shared_ptr<Exported> owned(Exported exported) {
  return {new Exported(exported), [](Exported* held) {
            if (held->release != nullptr) held->release(held);
            delete held;
          }};
}

/// Marks only the axes whose lengths differ, as `asarray` does.
Tensor tightened(const Tensor& x) {
  return tensor::view_of(x, {tighten(layout_of(x).structure), layout_of(x).offset, {}});
}

class TableReader {
 public:
  TableReader(const ArrowSchema& schema, std::vector<std::shared_ptr<ArrowArray>> chunks)
      : schema_(schema), chunks_(std::move(chunks)) {
    if (chunks_.empty()) chunks_.emplace_back();
    const Notes notes = type().notes();
    if (const auto found = notes.find(table_notes_key); found != notes.end()) {
      description_ = parse_json(found->second);
      check_format_version(field(*description_, "version"));
    }
  }

  Tensor read(const std::string& name) {
    if (type().format() != "+s" || type().notes().contains(extension_key)) return tightened(values_in(std::nullopt));
    const int64_t own = find_values(name);
    Tensor x;
    in_column(own, [&] { x = values_in(own); });
    // The description is that of the column "data".
    if (type().child(own).name() != "data") description_.reset();
    x = description_ ? as_described(x) : tightened(x);
    if (description_ && x.size(0) == 0 && find_field(*description_, "without_rows") != nullptr) {
      ArraysByName none;
      return view_of(x, tensor::restore(description_from_plain(field(*description_, "without_rows"), none), 0));
    }
    tensor::set_metadata(x.meta(), read_metadata(layout_of(x).structure, own));
    return x;
  }

 private:
  ArrowView type() const { return {schema_, nullptr}; }

  void in_column(int64_t index, FunctionRef<void()> read) const {
    with_context("column " + in_quotes(type().child(index).name()), read);
  }

  int64_t find_values(const std::string& name) {
    std::vector<std::string> names;
    for (int64_t index = 0; index < type().child_count(); ++index) {
      if (!columns_.emplace(names.emplace_back(type().child(index).name()), index).second) {
        fail(ErrorKind::value, "expected columns with different names, got {} twice", in_quotes(names.back()));
      }
    }
    if (const auto found = columns_.find(name); found != columns_.end()) return found->second;
    if (names.size() == 1 && name == "data") return 0;
    fail(ErrorKind::value, "expected the values in a column \"{}\", got the columns {}; name one with column=", name,
         MetaValue(names).str());
  }

  /// What the description says of each column, or null.
  std::vector<const MetaValue*> column_descriptions() const {
    std::vector<const MetaValue*> descriptions(columns_.size());
    if (!description_) return descriptions;
    for (const auto& [name, described] : field(*description_, "columns").dict()) {
      if (const auto found = columns_.find(name.text()); found != columns_.end())
        descriptions[found->second] = &described;
    }
    return descriptions;
  }

  /// From all columns but that of the values.
  tensor::Metadata read_metadata(const Structure& structure, int64_t own) {
    const std::vector<const MetaValue*> descriptions = column_descriptions();
    // These come first, so that a column which was added under such a key takes their place.
    std::vector<tensor::Entry> entries;
    if (const MetaValue* mixed = description_ ? find_field(*description_, "mixed") : nullptr) {
      for (const MetaValue& key : mixed->items()) entries.push_back(tensor::mixed_entry(from_plain(key).text()));
    }
    std::optional<tensor::Geometry> geometry;
    for (int64_t index = 0; index < type().child_count(); ++index) {
      if (index == own || type().child(index).name().starts_with(reserved_name)) continue;
      in_column(index, [&] {
        const MetaValue* described = descriptions[index];
        tensor::Entry entry = entry_from_column(structure, rows_of(index), described, budget_);
        const MetaValue* spatial = described != nullptr ? find_field(*described, "spatial_axes") : nullptr;
        if (spatial == nullptr) return entries.push_back(std::move(entry));
        const AxisSet axes = axes_listed(structure, *spatial);
        if (tensor::contains(axes, structure[0].id) && !has_its_own_rows(structure)) return;
        if (find_field(*described, "mixed") != nullptr) {
          entries.push_back(tensor::mixed_entry(tensor::mixed_grid_key));
          entries.back().placement = entry.placement;
        }
        geometry = checked_geometry(structure, {std::move(entry), axes});
      });
    }
    tensor::Metadata metadata(std::move(entries));
    metadata.set_geometry(std::move(geometry));
    return metadata;
  }

  /// Of a column, or without one of the arrays themselves.
  std::vector<ArrowRows> rows_of(std::optional<int64_t> column) const {
    std::vector<ArrowRows> rows;
    for (const auto& chunk : chunks_) {
      const ArrowView whole(schema_, chunk.get());
      whole.expect_values(0, whole.size());
      const int64_t begin = column ? whole.offset() : 0;
      rows.push_back({column ? whole.child(*column) : whole, begin, begin + whole.size()});
    }
    return rows;
  }

  Tensor values_in(std::optional<int64_t> column) { return read_values(rows_of(column), chunks_[0], budget_); }

  /// Restores which axes were ragged, and the type, as far as the table's present rows allow.
  Tensor as_described(const Tensor& x) {
    const Structure& found = layout_of(x).structure;
    const MetaValue::List& axes = field(*description_, "axes").items();
    if (std::ssize(axes) != found.rank() - 1) {
      fail(ErrorKind::value,
           "the table's metadata describes {} axes, and its values have {}; remove the key \"{}\" from it",
           axes.size() + 1, found.rank(), table_notes_key);
    }
    Structure structure = found.leading(1);
    for (int number = 1; number < found.rank(); ++number) {
      structure.push_back({found[number].id, described_length(found, structure, axes[number - 1])});
    }
    budget_.spend_on_offsets(structure);
    const bool is_bfloat16 = field(*description_, "dtype") == "bfloat16" && holds_bfloat16(x);
    const Tensor values = is_bfloat16 ? x.astype(DType::bfloat16) : x.is_contiguous() ? x : x.copy();
    return tensor::Access::make(Bytes(tensor::Access::data(values), *tensor::contiguous_start(values)), values.dtype(),
                                contiguous_layout(std::move(structure)), tensor::Access::is_writable(values));
  }

  /// The length of the axis after those of `earlier`, over the parents that `axis` lists.
  Formula described_length(const Structure& found, const Structure& earlier, const MetaValue& axis) {
    const int number = earlier.rank();
    const bool is_regular = axis.kind() == MetaValue::Kind::integer;
    const AxisSet parents = is_regular ? 0 : earlier.closure(axes_listed(earlier, axis));
    const Formula& length = found[number].length;
    const AxisSet over = earlier.closure(parents | length.axes());
    const AxisSet listed = parents | only(earlier[0].id);
    if (over != 0) budget_.spend(earlier, over | listed);
    std::optional<std::vector<int64_t>> table = tabulate_over_fewer(earlier, over, length, earlier, parents);
    if (!table) return earlier.lookup(over, earlier.tabulate(over, length));
    const std::vector<int64_t> hidden = hidden_lengths(number, earlier.count(listed));
    const std::vector<int64_t> places = hidden.empty() ? hidden : earlier.tabulate(listed, earlier.numbering(parents));
    for (size_t k = 0; k < places.size(); ++k) {
      if (table->at(places[k]) == tensor::unseen) table->at(places[k]) = hidden[k];
    }
    std::replace(table->begin(), table->end(), tensor::unseen, is_regular ? std::max<int64_t>(axis.integer(), 0) : 0);
    return earlier.lookup(parents, std::move(*table));
  }

  /// The lengths of an axis under empty lists, if a column has as many as are expected.
  std::vector<int64_t> hidden_lengths(int number, int64_t count) {
    std::vector<int64_t> lengths = integers_in(fmt::format("{}.lengths.{}", reserved_name, number));
    const bool fit =
        std::ssize(lengths) == count && std::ranges::all_of(lengths, [](int64_t length) { return length >= 0; });
    return fit ? lengths : std::vector<int64_t>();
  }

  bool has_its_own_rows(const Structure& structure) {
    return integers_in(position_column) ==
           structure.tabulate(only(structure[0].id), Formula::coordinate(structure[0].id));
  }

  /// None if there is no such column.
  std::vector<int64_t> integers_in(std::string_view column) {
    const auto found = columns_.find(column);
    return found != columns_.end() ? tensor::read_integers(values_in(found->second), "values") : std::vector<int64_t>();
  }

  const ArrowSchema& schema_;
  /// A table without any has one that is null.
  std::vector<std::shared_ptr<ArrowArray>> chunks_;
  std::optional<MetaValue> description_;
  std::map<std::string, int64_t, std::less<>> columns_;
  tensor::RowBudget budget_;
};

Tensor read_table(const ArrowSchema& schema, std::vector<std::shared_ptr<ArrowArray>> chunks,
                  const std::string& column) {
  Tensor x;
  with_context("cannot make a tensor from Arrow", [&] { x = TableReader(schema, std::move(chunks)).read(column); });
  return x;
}

}  // namespace

Tensor from_arrow(ArrowArrayStream& stream, const std::string& column) {
  const auto check = [&](int code) {
    const char* message = code != 0 ? stream.get_last_error(&stream) : nullptr;
    if (code != 0)
      fail(ErrorKind::value, "cannot read an Arrow stream: {}", message != nullptr ? message : "it gives no reason");
  };
  const std::shared_ptr<ArrowSchema> schema = owned(ArrowSchema{});
  check(stream.get_schema(&stream, schema.get()));
  std::vector<std::shared_ptr<ArrowArray>> chunks;
  while (true) {
    std::shared_ptr<ArrowArray> chunk = owned(ArrowArray{});
    check(stream.get_next(&stream, chunk.get()));
    if (chunk->release == nullptr) return read_table(*schema, std::move(chunks), column);
    if (chunk->length > 0) chunks.push_back(std::move(chunk));
  }
}

Tensor from_arrow(const ArrowSchema& schema, ArrowArray& array, const std::string& column) {
  return read_table(schema, {owned(std::exchange(array, {}))}, column);
}

}  // namespace serrate::io
