// A tensor as a stream of Arrow record batches.

#include <algorithm>
#include <cerrno>
#include <set>

#include "base/fail.h"
#include "io/arrow/arrow_entries.h"
#include "io/stored/json.h"
#include "io/stored/plain_values.h"
#include "tensor/elements.h"
#include "tensor/geometry/geometry.h"
#include "tensor/layout/by_value.h"
#include "tensor/layout/description.h"
#include "tensor/metadata/mixing.h"

namespace serrate::io {
namespace {

using Dict = MetaValue::Dict;
using tensor::AxisSet;
using tensor::layout_of;
using tensor::only;
using tensor::Structure;

/// The offsets and lengths of a variable-shape tensor have 32 bits.
constexpr int64_t largest_chunk = INT32_MAX;

struct Chunk {
  int64_t begin;
  ArrowNode values;
};

/// Whether each sample is one block that a variable-shape tensor can hold. `tight` comes from `tighten`.
bool has_block_samples(const Structure& tight, std::span<const int64_t> sizes) {
  const auto fits = [](int64_t number) { return number <= largest_chunk; };
  const AxisSet samples = only(tight[0].id);
  if (tight.rank() == 1 || !tensor::is_subset(tight.parents(tight.ids()), samples)) return false;
  for (int number = 1; number < tight.rank(); ++number) {
    if (!std::ranges::all_of(tight.tabulate(samples, tight[number].length), fits)) return false;
  }
  return std::ranges::all_of(sizes, fits);
}

std::vector<Chunk> block_chunks(const Tensor& flat, const Structure& tight, std::span<const int64_t> sizes) {
  const int rank = tight.rank() - 1;
  std::vector<std::vector<int64_t>> lengths;
  for (int number = 1; number <= rank; ++number)
    lengths.push_back(tight.tabulate(only(tight[0].id), tight[number].length));
  std::vector<Chunk> chunks;
  int64_t sample = 0;
  int64_t first = 0;
  do {
    const int64_t begin = sample;
    std::vector<int32_t> offsets{0};
    std::vector<int32_t> shapes;
    for (; sample < std::ssize(sizes) && offsets.back() + sizes[sample] <= largest_chunk; ++sample) {
      offsets.push_back(static_cast<int32_t>(offsets.back() + sizes[sample]));
      for (const std::vector<int64_t>& axis : lengths) shapes.push_back(static_cast<int32_t>(axis[sample]));
    }
    const int64_t count = sample - begin;
    const Tensor part = flat.index({Slice{first, first + offsets.back()}});
    first += offsets.back();
    ArrowNode data{"+l", count, {nullptr, share(std::move(offsets))}, {ArrowNode::numbers(part)}, {}, "data"};
    ArrowNode shape = ArrowNode::fixed_lists({"i", count * rank, {nullptr, share(std::move(shapes))}}, count, rank);
    shape.name = "shape";
    // pyarrow refuses an extension without notes.
    const Notes notes{{std::string(extension_key), std::string(variable_shape_tensor)},
                      {std::string(extension_notes_key), "{}"}};
    chunks.push_back({begin, {"+s", count, {nullptr}, {std::move(data), std::move(shape)}, {}, "data", notes}});
  } while (sample < std::ssize(sizes));
  return chunks;
}

/// Lists of fixed size for the last regular axes, and large lists for the others.
ArrowNode nested_lists(const Tensor& flat, const Structure& tight) {
  ArrowNode node = ArrowNode::numbers(flat);
  bool is_fixed = true;
  for (int number = tight.rank() - 1; number > 0; --number) {
    const tensor::Axis& axis = tight[number];
    const AxisSet rows = tight.ids(0, number);
    is_fixed =
        is_fixed && number > 1 && !axis.is_ragged() && axis.length != 0 && axis.length.constant() <= largest_chunk;
    node = is_fixed ? ArrowNode::fixed_lists(std::move(node), tight.count(rows), axis.length.constant())
                    : ArrowNode::lists(std::move(node), tight.tabulate(rows, axis.length));
  }
  node.name = "data";
  return node;
}

/// The columns beside the values, and what the table's description says of them.
class SideColumns {
 public:
  SideColumns(const tensor::Layout& layout, bool has_shapes) : structure_(layout.structure) {
    const std::optional<tensor::Grid> grid = grid_of(structure_, layout.metadata);
    find_mixed_keys(layout.metadata);
    if (grid) {
      EntryColumn column = entry_to_column(structure_, grid->affines);
      column.description.emplace_back("spatial_axes", structure_.numbers(grid->spatial_axes));
      if (std::erase(mixed, MetaValue(tensor::mixed_grid_key)) > 0) column.description.emplace_back("mixed", true);
      add("affine", std::move(column));
      if (tensor::contains(grid->spatial_axes, structure_[0].id)) add_positions();
    }
    for (const tensor::Entry& entry : layout.metadata.visible_entries(structure_))
      add(entry.key, entry_to_column(structure_, entry));
    for (int number = 1; number < structure_.rank(); ++number) describe_axis(number, has_shapes);
  }

  std::vector<ArrowNode> nodes;
  Dict described;
  MetaValue::List axes;
  /// The keys that have no column, and must not take another sample's value.
  MetaValue::List mixed;

 private:
  void find_mixed_keys(const tensor::Metadata& metadata) {
    for (const tensor::Entry& trace : traces_of(structure_, metadata)) {
      const bool is_there = concealed_row(*trace.column, trace.placement.row.constant()) == tensor::mixed_row;
      if (is_there && !metadata.find_visible(structure_, trace.key)) mixed.push_back(to_plain(trace.key));
    }
  }

  void add(std::string name, EntryColumn column) {
    if (!is_utf8(name) || name.find('\0') != std::string::npos || name.starts_with(reserved_name)) name = "meta";
    const std::string stem = name + '_';
    if (names_.contains(name)) name = stem;
    while (!names_.insert(name).second) name = stem + std::to_string(++renamed_);
    described.emplace_back(name, std::move(column.description));
    column.node.name = std::move(name);
    nodes.push_back(std::move(column.node));
  }

  void add_positions() {
    const tensor::AxisId id = structure_[0].id;
    nodes.push_back(ArrowNode::numbers(asarray(structure_.tabulate(only(id), tensor::Formula::coordinate(id)))));
    nodes.back().name = position_column;
  }

  /// An empty list hides the lengths below it, which then get a column of their own.
  void describe_axis(int number, bool has_shapes) {
    const tensor::Axis& axis = structure_[number];
    const AxisSet samples = only(structure_[0].id);
    const AxisSet parents = structure_.parents(only(axis.id));
    axes.push_back(parents == 0 ? MetaValue(axis.length.constant()) : MetaValue(structure_.numbers(parents)));
    if (parents == 0 || has_shapes) return;
    const auto shown =
        tabulate_over_fewer(structure_, structure_.ids(0, number), axis.length, structure_, parents | samples);
    if (!shown || std::count(shown->begin(), shown->end(), tensor::unseen) == 0) return;
    const std::vector<int64_t> lengths = structure_.tabulate(parents | samples, axis.length);
    nodes.push_back(
        ArrowNode::lists(ArrowNode::numbers(asarray(lengths)), structure_.counts_within(samples, parents & ~samples)));
    nodes.back().name = fmt::format("{}.lengths.{}", reserved_name, number);
  }

  const Structure& structure_;
  std::set<std::string> names_{"data"};
  int64_t renamed_ = 0;
};

std::vector<ArrowNode> record_batches(const Tensor& x) {
  if (x.ndim() == 0) fail(ErrorKind::value, "expected an axis of samples to make the rows of a table, got shape ()");
  const tensor::Layout& layout = layout_of(x);
  const Structure tight = tighten(layout.structure);
  const Tensor values = tensor::elements_in_a_row(x, false);
  const std::vector<int64_t> sizes = tight.counts_within(only(tight[0].id), tight.ids(1, tight.rank()));
  const bool has_shapes = has_block_samples(tight, sizes);
  std::vector<Chunk> chunks =
      has_shapes ? block_chunks(values, tight, sizes) : std::vector{Chunk{0, nested_lists(values, tight)}};

  const SideColumns side(layout, has_shapes);
  Dict description{
      {"version", format_version}, {"dtype", name(x.dtype())}, {"axes", side.axes}, {"columns", side.described}};
  if (!side.mixed.empty()) description.emplace_back("mixed", side.mixed);
  if (sizes.empty()) description.emplace_back("without_rows", to_plain(layout));
  const Notes notes{{std::string(table_notes_key), print_json(description)}};
  std::vector<ArrowNode> batches;
  for (Chunk& chunk : chunks) {
    ArrowNode& batch =
        batches.emplace_back(ArrowNode{"+s", chunk.values.length, {nullptr}, {std::move(chunk.values)}, {}, "", notes});
    for (ArrowNode column : side.nodes) {
      column.offset = chunk.begin;
      column.length = batch.length;
      batch.children.push_back(std::move(column));
    }
  }
  return batches;
}

struct Stream {
  std::vector<ArrowNode> batches;
  size_t next = 0;
};

/// No exception may reach the caller, and only memory can run out here.
template <class Exported>
int answer(ArrowArrayStream* stream, Exported* out) noexcept try {
  auto& [batches, next] = *static_cast<Stream*>(stream->private_data);
  if constexpr (std::is_same_v<Exported, ArrowSchema>) {
    *out = batches[0].schema();
  } else {
    *out = next < batches.size() ? batches[next++].array() : ArrowArray{};
  }
  return 0;
} catch (const std::exception&) {
  return ENOMEM;
}

}  // namespace

ArrowArrayStream to_arrow(const Tensor& x) {
  return {.get_schema = answer<ArrowSchema>,
          .get_next = answer<ArrowArray>,
          .get_last_error = [](ArrowArrayStream* /*stream*/) { return "out of memory"; },
          .release =
              [](ArrowArrayStream* stream) {
                delete static_cast<Stream*>(stream->private_data);
                stream->release = nullptr;
              },
          .private_data = new Stream{record_batches(x)}};
}

}  // namespace serrate::io
