#include "io/arrow/arrow_values.h"

#include <algorithm>

#include "base/fail.h"
#include "io/stored/json.h"
#include "io/stored/plain_values.h"
#include "tensor/elements.h"

namespace serrate::io {
namespace {

using tensor::RowBudget;
using tensor::Structure;

/// Steps from some lists to their items. Gives their lengths, unless the type has those.
std::vector<int64_t> descend(std::vector<ArrowRows>& chunks) {
  std::vector<int64_t> lengths;
  for (auto& [view, begin, end] : chunks) {
    view.expect_values(begin, end);
    if (!view.is_list()) fail(ErrorKind::type, "expected lists, got the Arrow format \"{}\"", view.format());
    const bool is_fixed = view.fixed_length().has_value();
    int64_t start = view.list_start(begin);
    for (int64_t row = begin; row < end && !is_fixed; ++row) {
      const int64_t next = view.list_start(row + 1);
      if (next < start) fail(ErrorKind::value, "expected offsets that rise, got {} after {}", next, start);
      lengths.push_back(next - std::exchange(start, next));
    }
    begin = view.list_start(begin);
    end = view.list_start(end);
    view = view.child(0);
  }
  return lengths;
}

/// Adds the axis of one level of lists, and steps to their items.
void add_list_axis(Structure& structure, std::vector<ArrowRows>& level, RowBudget& budget) {
  const std::optional<int64_t> fixed = level[0].view.fixed_length();
  std::vector<int64_t> lengths = descend(level);
  if (fixed) return structure.push_back({structure.rank(), *fixed});
  budget.earn(std::ssize(lengths));
  budget.spend(structure, structure.ids());
  structure.push_back({structure.rank(), structure.lookup(structure.ids(), std::move(lengths))});
}

Tensor numbers_in(std::span<const ArrowRows> chunks, const std::shared_ptr<const void>& owner) {
  std::vector<Tensor> parts;
  for (const auto& [view, begin, end] : chunks) parts.push_back(view.numbers(begin, end, owner));
  return parts.size() == 1 ? parts[0] : concat(parts);
}

std::vector<ArrowRows> field_of(std::span<const ArrowRows> chunks, std::string_view name) {
  std::vector<ArrowRows> rows;
  for (const auto& [view, begin, end] : chunks) {
    view.expect_values(begin, end);
    const std::optional<ArrowView> child = view.child(name);
    if (!child) fail(ErrorKind::type, R"(expected a struct of "data" and "shape", got one without "{}")", name);
    rows.push_back({*child, view.offset() + begin, view.offset() + end});
  }
  return rows;
}

/// Steps to the elements of variable-shape tensors. Arrow does not check their shapes against their data, so this does.
void add_variable_axes(Structure& structure, std::vector<ArrowRows>& level, RowBudget& budget) {
  std::vector<ArrowRows> shapes = field_of(level, "shape");
  level = field_of(level, "data");
  const std::optional<int64_t> fixed_rank = shapes[0].view.fixed_length();
  const std::optional<int64_t> fixed_size = level[0].view.fixed_length();
  const std::vector<int64_t> ranks = descend(shapes);
  const std::vector<int64_t> sizes = descend(level);
  const int64_t rank = fixed_rank.value_or(ranks.empty() ? 1 : ranks[0]);
  const std::vector<int64_t> lengths = tensor::read_integers(numbers_in(shapes, nullptr), "shapes");
  budget.earn(std::ssize(lengths) + std::ssize(sizes));
  budget.spend(structure, structure.ids());
  const int64_t count = structure.count(structure.ids());
  for (int64_t row = 0; row < count; ++row) {
    if (!fixed_rank && ranks[row] != rank) {
      fail(ErrorKind::value, "expected {} lengths in row {}, got {}", rank, row, ranks[row]);
    }
    const auto shape = std::span(lengths).subspan(row * rank, rank);
    const int64_t size = fixed_size ? *fixed_size : sizes[row];
    if (std::ranges::any_of(shape, [](int64_t length) { return length < 0; }) || element_count(shape) != size) {
      fail(ErrorKind::value, "expected a shape with the {} values of row {}, got {}", size, row, shape_text(shape));
    }
  }
  for (int64_t axis = 0; axis < rank; ++axis) {
    std::vector<int64_t> column(count);
    for (int64_t row = 0; row < count; ++row) column[row] = lengths[row * rank + axis];
    structure.push_back({structure.rank(), structure.lookup(tensor::only(0), std::move(column))});
  }
}

void add_fixed_axes(Structure& structure, const MetaValue& notes, std::optional<int64_t> size) {
  const std::vector<int64_t> shape = natural_numbers(field(notes, "shape"));
  if (element_count(shape) != size)
    fail(ErrorKind::value, "expected a shape with {} values, got {}", size.value_or(0), shape_text(shape));
  for (const int64_t length : shape) structure.push_back({structure.rank(), length});
}

}  // namespace

Tensor read_values(std::span<const ArrowRows> chunks, const std::shared_ptr<const void>& owner, RowBudget& budget) {
  std::vector<ArrowRows> level(chunks.begin(), chunks.end());
  int64_t count = 0;
  for (const ArrowRows& rows : chunks) count = checked_add(count, rows.end - rows.begin);
  Structure structure(Dims{count});
  const ArrowView& type = chunks[0].view;
  Notes notes = type.notes();
  const std::string extension = notes[std::string(extension_key)];
  const bool is_fixed = extension == "arrow.fixed_shape_tensor";
  const std::string text =
      is_fixed || extension == variable_shape_tensor ? notes[std::string(extension_notes_key)] : "";
  const MetaValue parameters = parse_json(text.empty() ? "{}" : text);

  // Libraries that do not know the extension keep its struct.
  if (type.format() == "+s") {
    add_variable_axes(structure, level, budget);
  } else if (is_fixed) {
    descend(level);
    add_fixed_axes(structure, parameters, type.fixed_length());
  } else {
    while (level[0].view.is_list()) add_list_axis(structure, level, budget);
  }
  const Tensor numbers = numbers_in(level, owner);
  budget.earn(numbers.numel());
  budget.spend_on_offsets(structure);
  const Tensor x = view_of(numbers, contiguous_layout(std::move(structure)));
  const MetaValue* permutation = find_field(parameters, "permutation");
  if (permutation == nullptr || permutation->kind() == MetaValue::Kind::none) return x;
  std::vector<int> order{0};
  for (const int64_t axis : natural_numbers(*permutation))
    order.push_back(static_cast<int>(std::min<int64_t>(axis, max_rank)) + 1);
  return x.permute(order);
}

}  // namespace serrate::io
