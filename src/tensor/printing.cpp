// Tensors and metadata as text of bounded size.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "base/plain_text.h"
#include "base/types.h"
#include "tensor/elements.h"
#include "tensor/geometry/geometry.h"

namespace serrate {
namespace {

using Kind = MetaValue::Kind;
using tensor::Structure;

/// Items shown at each end of a list that is cut short.
constexpr int64_t edge_items = 3;
constexpr size_t longest_value = 100;

std::string real_text(double value, int digits) {
  if (std::isnan(value)) return "nan";
  const std::string text = fmt::format("{:.{}g}", value, digits);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string element_text(const std::byte* element, DType dtype) {
  if (dtype == DType::boolean) return *element != std::byte{0} ? "True" : "False";
  return dispatch(dtype, [&]<class T>() {
    T value{};
    std::memcpy(&value, element, sizeof(T));
    if constexpr (std::is_integral_v<T>) {
      return std::to_string(value);
    } else {
      return real_text(static_cast<Computed<T>>(value), is_half_v<T> ? 4 : 6);
    }
  });
}

/// Cuts between UTF-8 characters. Keys and texts may come from a file, so they are made safe to show.
std::string shorten(std::string_view text) { return shown(text, longest_value); }

/// Joins the items' texts, and stops once there is more than `shorten` keeps.
std::string join_some(size_t count, FunctionRef<std::string(size_t)> item) {
  std::string text;
  for (size_t index = 0; index < count && text.size() <= longest_value; ++index) {
    text += (index > 0 ? ", " : "") + item(index);
  }
  return shorten(text);
}

/// Prints nested lists, leaving out the middle of long ones and everything after a fixed number of items.
class ListPrinter {
 public:
  using Item = FunctionRef<std::string(const Dims& position)>;

  ListPrinter(const Structure& structure, int64_t budget, std::optional<size_t> indent)
      : structure_(structure), budget_(budget), indent_(indent) {}

  std::string print(Item item, int level = 0) {
    --budget_;
    if (level == structure_.rank()) return item(position_);
    const tensor::Axis& axis = structure_[level];
    const int64_t length = axis.length.at(position_);
    const bool innermost = level + 1 == structure_.rank();
    const bool cut = length > (innermost && indent_ ? 12 : 2 * edge_items);
    const std::string separator = innermost || !indent_ ? ", " : ",\n" + std::string(*indent_ + level + 1, ' ');
    std::string text = "[";
    for (int64_t index = 0; index < length; ++index) {
      if (index > 0) text += separator;
      if (budget_ <= 0) return text + "...]";
      if (cut && index == edge_items) {
        text += "..." + separator;
        index = length - edge_items;
      }
      position_[axis.id] = index;
      text += print(item, level + 1);
    }
    return text + "]";
  }

 private:
  const Structure& structure_;
  int64_t budget_;
  /// Where the first bracket stands, if rows get lines of their own.
  std::optional<size_t> indent_;
  Dims position_ = Dims(max_rank);
};

std::string array_text(const MetaValue::Array& array) {
  const std::optional<DType> dtype = dtype_named(array.type);
  if (!dtype || !array.shape.empty()) return fmt::format("<{} array {}>", shorten(array.type), shape_text(array.shape));
  return element_text(array.bytes.data(), *dtype);
}

std::string entry_text(const Structure& structure, const tensor::Entry& entry) {
  const Structure axes = structure_of(structure, entry.placement);
  const std::string values = ListPrinter(axes, 12, std::nullopt).print([&](const Dims& position) {
    return (*entry.column)[entry.placement.row.at(position)].value_or(MetaValue()).str();
  });
  return fmt::format("'{}': {}", shorten(entry.key), values);
}

std::string entries_text(const tensor::Layout& layout, std::string_view separator) {
  constexpr size_t most_entries = 8;
  const std::vector<tensor::Entry> entries = layout.metadata.visible_entries(layout.structure);
  std::string text = "{";
  for (size_t index = 0; index < std::min(entries.size(), most_entries); ++index) {
    if (index > 0) text += separator;
    text += entry_text(layout.structure, entries[index]);
  }
  if (entries.size() > most_entries) text += fmt::format("{}... {} more", separator, entries.size() - most_entries);
  return text + "}";
}

}  // namespace

std::string MetaValue::str() const {
  const auto item = [&](size_t index) { return items()[index].str(); };
  const auto pair = [&](size_t index) { return dict()[index].first.str() + ": " + dict()[index].second.str(); };
  switch (kind()) {
    case Kind::none: return "None";
    case Kind::boolean: return boolean() ? "True" : "False";
    case Kind::integer: return std::to_string(integer());
    case Kind::real: return real_text(real(), 12);
    case Kind::text: return "'" + shorten(text()) + "'";
    case Kind::big_integer: return shorten(big_integer().digits);
    case Kind::array: return array_text(array());
    case Kind::list: return "[" + join_some(items().size(), item) + "]";
    case Kind::tuple: return "(" + join_some(items().size(), item) + (items().size() == 1 ? ",)" : ")");
    case Kind::dict: break;
  }
  return "{" + join_some(dict().size(), pair) + "}";
}

std::string Meta::str() const { return entries_text(tensor::Access::layout(*this), ", "); }

std::string Tensor::str() const {
  constexpr std::string_view opening = "Tensor(";
  const tensor::Layout& layout = tensor::layout_of(*this);
  const std::string values = ListPrinter(layout.structure, 150, opening.size()).print([&](const Dims& position) {
    return element_text(data_.get() + layout.offset.at(position) * itemsize(dtype_), dtype_);
  });
  std::string text = fmt::format("{}{}, shape={}, dtype={}", opening, values, layout.structure.text(), name(dtype_));
  if (has_grid(layout.structure, layout.metadata)) text += ", spatial_axes=" + tensor::numbers_text(spatial_axes());
  if (meta_.size() > 0) text += ",\n       meta=" + entries_text(layout, ",\n             ");
  return text + ")";
}

}  // namespace serrate
