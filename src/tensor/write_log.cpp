#include "tensor/write_log.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "base/fork_delay.h"
#include "tensor/elements.h"
#include "tensor/geometry/geometry.h"
#include "tensor/metadata/mixing.h"

namespace serrate::tensor {
namespace {

/// Elements with gaps between them are followed exactly up to this many runs. Beyond that a run includes its gaps, so
/// that a neighbour which lies in them may lose its record too.
constexpr int64_t most_exact_runs = 4096;

/// Adds to `outer` the axes that step over other elements, as far as the number of runs allows.
AxisSet with_gapped_axes(const Structure& structure, const Formula& offset, AxisSet outer) {
  std::vector<std::pair<int64_t, int>> steps;
  for (const int number : block_axes(structure, outer)) {
    steps.emplace_back(std::abs(offset.stride(structure[number].id).at({})), number);
  }
  std::sort(steps.begin(), steps.end());
  auto gapped = steps.begin();
  for (int64_t covered = 1; gapped != steps.end() && gapped->first <= covered; ++gapped) {
    covered += gapped->first * (structure[gapped->second].length.at({}) - 1);
  }
  for (auto step = steps.end(); step != gapped;) {
    const AxisSet more = outer | only(structure[(--step)->second].id);
    if (structure.count(more) > most_exact_runs) break;
    outer = more;
  }
  return outer;
}

/// Some bytes, over which a formula has the value `tag`.
struct ByteRun {
  intptr_t begin = 0;
  intptr_t end = 0;
  int64_t tag = 0;
};

/// Covers the elements of a layout with runs, each within one value of `tag` and one of `group`.
void for_each_run(Address address, const Layout& layout, const Formula& tag, const Formula& group,
                  FunctionRef<void(const ByteRun&)> take) {
  const Structure& structure = layout.structure;
  const AxisSet outer = with_gapped_axes(
      structure, layout.offset, structure.closure(outer_axes(structure, {&layout.offset}) | tag.axes() | group.axes()));
  const bool spans_gaps = structure.count(outer) > most_exact_runs;
  const kernels::Blocks blocks = blocks_of(structure, outer, {.offset = layout.offset});
  const std::vector<int64_t> tags = structure.tabulate(outer, tag);
  const std::vector<int64_t> groups = structure.tabulate(outer, group);
  ByteRun run;
  int64_t run_group = 0;
  for (int64_t block = 0; block < blocks.count; ++block) {
    if (blocks.element_count(block) == 0) continue;
    const auto [lowest, highest] = block_extent(blocks, block);
    const ByteRun next{address.first + lowest * address.itemsize, address.first + (highest + 1) * address.itemsize,
                       tags[block]};
    const bool is_open = run.begin != run.end;
    if (is_open && next.tag == run.tag && groups[block] == run_group && (spans_gaps || next.begin == run.end)) {
      run = {std::min(run.begin, next.begin), std::max(run.end, next.end), run.tag};
      continue;
    }
    if (is_open) take(run);
    run = next;
    run_group = groups[block];
  }
  if (run.begin != run.end) take(run);
}

/// What was written under one key, by address.
class KeyNotes {
 public:
  struct Note {
    intptr_t end;
    /// Of the last write. None if that was mixed.
    std::optional<MetaValue> value;
    uint64_t time;
    /// The time of the last write that had another value.
    uint64_t other_time;

    bool is_mixed_since(uint64_t since) const { return !value || other_time > since; }
  };

  uint64_t last_write() const { return last_write_; }

  /// Of values without geometry to a target without any, such as a flat view. Nobody has compared those grids.
  uint64_t last_gridless_write() const { return last_gridless_write_; }
  /// The value that all writes have had, if there is one. It spares a search through the notes.
  const std::optional<MetaValue>& only_value() const { return only_value_; }

  void add(const ByteRun& run, const std::optional<MetaValue>& value, uint64_t time, bool is_gridless) {
    if (last_write_ == 0) only_value_ = value;
    if (only_value_ != value) only_value_.reset();
    if (is_gridless) last_gridless_write_ = time;
    last_write_ = time;
    split_at(run.end);
    auto note = split_at(run.begin);
    for (intptr_t at = run.begin; at < run.end; at = (note++)->second.end) {
      if (note == notes_.end() || note->first > at) {
        const intptr_t end = note == notes_.end() ? run.end : std::min(run.end, note->first);
        note = notes_.emplace_hint(note, at, Note{end, value, time, 0});
        continue;
      }
      Note& old = note->second;
      old = {old.end, value, time, old.value == value ? old.other_time : old.time};
    }
  }

  /// Whether `test` holds for a note on these bytes that is newer than `since`.
  bool any(const ByteRun& run, uint64_t since, FunctionRef<bool(const Note&)> test) const {
    auto note = notes_.upper_bound(run.begin);
    if (note != notes_.begin() && std::prev(note)->second.end > run.begin) --note;
    for (; note != notes_.end() && note->first < run.end; ++note) {
      if (note->second.time > since && test(note->second)) return true;
    }
    return false;
  }

 private:
  /// Makes sure that no note crosses the address, and gives the first one from there on.
  std::map<intptr_t, Note>::iterator split_at(intptr_t address) {
    const auto next = notes_.lower_bound(address);
    if (next == notes_.begin() || std::prev(next)->second.end <= address) return next;
    Note rest = std::prev(next)->second;
    std::prev(next)->second.end = address;
    return notes_.emplace_hint(next, address, std::move(rest));
  }

  /// By their first address. They do not overlap.
  std::map<intptr_t, Note> notes_;
  uint64_t last_write_ = 0;
  uint64_t last_gridless_write_ = 0;
  std::optional<MetaValue> only_value_;
};

/// The positions of an entry's axes that hold data with another record now.
std::vector<int64_t> overwritten_positions(Address address, const Layout& layout, const Entry& entry,
                                           const KeyNotes& notes, uint64_t since) {
  const Structure own = structure_of(layout.structure, entry.placement);
  const std::vector<int64_t> rows = own.tabulate(own.ids(), entry.placement.row);
  std::vector<int64_t> positions;
  for_each_run(address, layout, own.numbering(own.ids()), 0, [&](const ByteRun& run) {
    const int64_t row = rows.at(run.tag);
    if (notes.only_value() && notes.only_value() == (*entry.column)[row]) return;
    // As in a direct write, a sample without geometry can take values from any one grid.
    const bool takes_any = entry.key == mixed_grid_key && !entry.column->has(row);
    const auto clashes = [&](const KeyNotes::Note& note) {
      return note.is_mixed_since(since) || (!takes_any && note.value != (*entry.column)[row]);
    };
    if (row != mixed_row && notes.any(run, since, clashes)) positions.push_back(run.tag);
  });
  return positions;
}

/// What was written to each position of `axes`, as a hidden entry.
Entry trace_along(AxisSet axes, Address address, const Layout& layout, const std::string& key, const KeyNotes& notes,
                  uint64_t since) {
  const Structure own = structure_of(layout.structure, {.axes = axes});
  std::vector<int64_t> rows(own.count(axes), no_row);
  const auto column = std::make_shared<Column>();
  for_each_run(address, layout, own.numbering(axes), 0, [&](const ByteRun& run) {
    int64_t& row = rows.at(run.tag);
    const auto clashes = [&](const KeyNotes::Note& note) {
      if (note.is_mixed_since(since)) return true;
      if (row != no_row) return note.value != (*column)[row];
      row = column->size();
      column->push_back(note.value);
      return false;
    };
    if (row != mixed_row && notes.any(run, since, clashes)) row = mixed_row;
  });
  return tabled_entry({key, column, {}, true}, own, std::move(rows));
}

/// The hidden entry for a key that the layout lacks, if values with that key were written to it.
std::optional<Entry> trace_of_notes(Address address, const Layout& layout, const std::string& key,
                                    const KeyNotes& notes, uint64_t since) {
  const Structure& structure = layout.structure;
  Entry trace = trace_along(0, address, layout, key, notes, since);
  if (trace.placement.row != mixed_row) return trace.column->size() > 0 ? std::optional(trace) : std::nullopt;
  // Several samples were written. In a buffer for a batch, each has a row of its own.
  if (structure.rank() < 2 || structure.count(only(structure[0].id)) > most_exact_runs) return trace;
  return trace_along(only(structure[0].id), address, layout, key, notes, since);
}

/// Views of one tensor lie on different grids, but share its stored matrices. So the log tells grids apart by those.
Entry stored_grids(const Geometry* geometry) {
  Entry entry = mixed_entry(mixed_grid_key);
  entry.placement.row = no_row;
  return geometry != nullptr ? Entry{entry.key, geometry->affines, geometry->placement} : entry;
}

/// The entries of a write, on the axes of its selection.
std::vector<Entry> written_entries(const Layout& target, const Selection& selection, const Layout& values) {
  std::vector<Entry> entries = values.metadata.entries(values.structure);
  const Geometry* geometry = values.metadata.geometry();
  const bool has_geometry =
      geometry != nullptr && (geometry->is_merged() || has_grid(values.structure, values.metadata));
  if (!has_geometry && entries.empty()) return entries;
  const auto add_from_target = [&](Entry entry) {
    entry.placement.row = selection.coordinates(entry.placement.row);
    entries.push_back(std::move(entry));
  };
  // `written` has compared the grids. Where they are the same, the values lie on the target's own.
  if (auto mixed = target.metadata.find(target.structure, mixed_grid_key)) add_from_target(std::move(*mixed));
  if (!has_geometry) return entries;
  if (target.metadata.geometry() != nullptr) {
    add_from_target(stored_grids(target.metadata.geometry()));
  } else {
    entries.push_back(stored_grids(geometry));
  }
  return entries;
}

}  // namespace

struct WriteLog::Notes {
  std::mutex mutex;
  std::map<std::string, KeyNotes> by_key;
};

WriteLog::WriteLog() : notes_(std::make_unique<Notes>()) {}
WriteLog::~WriteLog() = default;

uint64_t WriteLog::record(Address address, const Layout& target, const Selection& selection, const Layout& values,
                          uint64_t since) {
  const std::vector<Entry> entries = written_entries(target, selection, values);
  if (entries.empty()) return since;
  // A run must not reach from one of the target's samples over the next, which may not have been written.
  const Structure samples =
      structure_of(target.structure, {column_axes(target.structure, target.metadata.placed_axes())});
  const Formula sample = selection.coordinates(samples.numbering(samples.ids()));

  const ForkDelay delay;
  const std::lock_guard lock(notes_->mutex);
  const uint64_t time = ++clock_;
  const bool has_missed_some = last_write_.exchange(time) > since;
  const bool is_gridless = target.metadata.geometry() == nullptr && values.metadata.geometry() == nullptr;
  std::vector<ByteRun> runs;
  const Formula* row = nullptr;
  for (const Entry& entry : entries) {
    if (row == nullptr || *row != entry.placement.row) {
      row = &entry.placement.row;
      runs.clear();
      for_each_run(address, selection.layout, *row, sample, [&](const ByteRun& run) { runs.push_back(run); });
    }
    KeyNotes& notes = notes_->by_key[entry.key];
    for (const ByteRun& run : runs) {
      if (run.tag != mixed_row && !entry.column->has(run.tag)) continue;
      notes.add(run, (*entry.column)[run.tag], time, is_gridless);
    }
  }
  return has_missed_some ? since : time;
}

std::optional<Metadata> WriteLog::catch_up(Address address, const Layout& layout, uint64_t since) const {
  const Structure& structure = layout.structure;
  std::optional<Metadata> result;
  const auto edited = [&]() -> Metadata& { return result ? *result : result.emplace(layout.metadata); };
  const ForkDelay delay;
  const std::lock_guard lock(notes_->mutex);
  for (const auto& [key, notes] : notes_->by_key) {
    if (notes.last_write() <= since) continue;
    if (key == mixed_grid_key) {
      const std::optional<Entry> mixed = layout.metadata.find(structure, key);
      if (mixed && mixed->placement.row == mixed_row) continue;
      const Entry grids = stored_grids(layout.metadata.geometry());
      const std::vector<int64_t> positions = overwritten_positions(address, layout, grids, notes, since);
      if (!positions.empty()) mix_grids(structure, edited(), grids.placement.axes, positions);
    } else if (std::optional<Entry> entry = layout.metadata.find(structure, key)) {
      const std::vector<int64_t> positions = overwritten_positions(address, layout, *entry, notes, since);
      if (positions.empty()) continue;
      const AxisSet axes = entry->placement.axes;
      mix_positions(structure, *entry, axes, positions);
      edited().put(structure, std::move(*entry));
      const Geometry* geometry = layout.metadata.geometry();
      if (notes.last_gridless_write() > since && geometry != nullptr && (axes & geometry->spatial_axes()) == 0) {
        mix_grids(structure, edited(), axes, positions);
      }
    } else if (std::optional<Entry> trace = trace_of_notes(address, layout, key, notes, since)) {
      edited().put(structure, std::move(*trace));
    }
  }
  return result;
}

}  // namespace serrate::tensor
