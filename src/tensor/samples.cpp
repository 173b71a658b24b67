#include "tensor/samples.h"

#include <cstring>

#include "base/fail.h"
#include "kernels/copy.h"
#include "tensor/elements.h"
#include "tensor/layout/by_value.h"
#include "tensor/metadata/mixing.h"

namespace serrate::tensor {
namespace {

/// A formula over the sample axis alone. The usual ones, a line or a single lookup, are read without walking it.
class PerSample {
 public:
  PerSample() = default;
  explicit PerSample(Formula formula) : formula_(std::move(formula)) {
    const Formula* line = &formula_;
    if (formula_.terms().size() == 1) {
      const Term& term = *formula_.terms()[0];
      if (formula_ == Formula::lookup(term.table, term.index)) {
        table_ = term.table;
        line = &term.index;
      }
    }
    is_usual_ = line->is_linear();
    start_ = line->constant();
    step_ = line->strides().empty() ? 0 : line->strides().back();
  }

  int64_t operator[](int64_t sample) const {
    if (!is_usual_) return formula_.at(Dims(std::bit_width(formula_.axes()), sample));
    const int64_t on_line = start_ + step_ * sample;
    return table_ ? (*table_)[on_line] : on_line;
  }

 private:
  Formula formula_;
  bool is_usual_ = true;
  int64_t start_ = 0;
  int64_t step_ = 0;
  std::optional<Table> table_;
};

/// Memory from elsewhere than `allocate` lacks the `Storage` through which views hear of writes.
Bytes with_storage(Bytes data) {
  if (std::get_deleter<Storage>(data) != nullptr) return data;
  std::byte* first = data.get();
  return {first, Storage{std::move(data)}};
}

}  // namespace

DenseValues dense_values(const Tensor& x) {
  Dims shape = rectangular_shape(layout_of(x).structure, "make one rectangular array");
  if (element_count(shape) == 0) return {allocate(0), std::move(shape)};
  if (const std::optional<std::byte*> start = contiguous_start(x)) {
    return {Bytes(Access::data(x), *start), std::move(shape)};
  }
  return {Access::data(x.copy()), std::move(shape)};
}

Tensor from_dense(Bytes data, DType dtype, std::span<const int64_t> shape) {
  return Access::make(with_storage(std::move(data)), dtype,
                      {Structure(shape), Formula::linear(0, contiguous_strides(shape)), {}});
}

struct SampleReader::State {
  Tensor batch;
  int64_t element_size = 0;
  /// Whether each sample is one strided block, as these formulas over the sample axis describe it. Other samples go
  /// through a view.
  bool is_blocks = false;
  PerSample start;
  std::vector<PerSample> lengths;
  std::vector<PerSample> strides;
};

SampleReader::SampleReader(const Tensor& batch) {
  const auto& [structure, offset, metadata] = layout_of(batch);
  const AxisSet sample_axis = only(structure[normalize_axis(0, structure.rank())].id);
  State state{.batch = view_of(batch, {structure, offset, {}}),
              .element_size = itemsize(batch.dtype()),
              .is_blocks = is_subset(outer_axes(structure, {&offset}), sample_axis)};
  if (state.is_blocks) {
    state.start = PerSample(offset.at_origin_of(~sample_axis));
    for (int number = 1; number < structure.rank(); ++number) {
      state.lengths.emplace_back(structure[number].length);
      state.strides.emplace_back(offset.stride(structure[number].id));
    }
  }
  state_ = std::make_shared<const State>(std::move(state));
}

Dims SampleReader::shape(int64_t sample) const {
  if (!state_->is_blocks) {
    return rectangular_shape(layout_of(state_->batch.index({sample})).structure, "make a sample one rectangular array");
  }
  Dims lengths(state_->lengths.size());
  for (size_t axis = 0; axis < lengths.size(); ++axis) lengths[axis] = state_->lengths[axis][sample];
  return lengths;
}

void SampleReader::read(int64_t sample, std::byte* out) const {
  const State& state = *state_;
  const DType dtype = state.batch.dtype();
  if (!state.is_blocks) {
    const Tensor view = state.batch.index({sample});
    const Structure& structure = layout_of(view).structure;
    return copy_elements(structure, {out, dtype, structure.numbering(structure.ids())}, elements_of(view));
  }
  int64_t count = 1;
  bool is_contiguous = true;
  for (size_t axis = state.lengths.size(); axis-- > 0;) {
    const int64_t length = state.lengths[axis][sample];
    is_contiguous = is_contiguous && (length == 1 || state.strides[axis][sample] == count);
    count *= length;
  }
  if (count == 0) return;
  std::byte* first = Access::data(state.batch).get() + state.start[sample] * state.element_size;
  if (is_contiguous) {
    std::memcpy(out, first, count * state.element_size);
    return;
  }
  Strided block{first, dtype, shape(sample), {}};
  for (const PerSample& stride : state.strides) block.strides.push_back(stride[sample]);
  kernels::copy(contiguous(out, dtype, block.shape), block);
}

Tensor from_samples(Bytes data, DType dtype, int64_t count, std::vector<std::vector<int64_t>> lengths) {
  Structure structure(Dims{count});
  for (std::vector<int64_t>& axis : lengths) {
    if (axis.size() != 1 && std::ssize(axis) != count) {
      fail(ErrorKind::value, "expected 1 or {} lengths for axis {}, got {}", count, structure.rank(), axis.size());
    }
    structure.push_back({structure.rank(), axis.size() == 1 ? axis[0] : structure.lookup(only(0), std::move(axis))});
  }
  return Access::make(with_storage(std::move(data)), dtype, contiguous_layout(std::move(structure)));
}

void carry_sample_metadata(Tensor& result, std::span<const Tensor> batches) {
  const Structure& target = layout_of(result).structure;
  std::vector<Entry> entries;
  for (const Tensor& batch : batches) {
    const auto& [structure, offset, metadata] = layout_of(batch);
    if (metadata.empty()) continue;
    // Only entries go over: a result's grid depends on what the model does.
    std::vector<Entry> per_sample = fold_entries(structure, metadata.entries(structure), ~only(structure[0].id));
    for (Entry& entry : transfer_entries(structure, std::move(per_sample), target)) {
      entries.push_back(std::move(entry));
    }
  }
  if (!entries.empty()) add_entries(result.meta(), join_entries(target, entries).entries(target));
}

void remember_input(Tensor& result, const Tensor& input) {
  const Layout& source = layout_of(input);
  if (source.metadata.empty()) return;
  const Layout& target = layout_of(result);
  std::vector<Entry> entries = target.metadata.entries(target.structure);
  for (Entry& trace : traces_of(source.structure, source.metadata)) entries.push_back(std::move(trace));
  set_metadata(result.meta(),
               target.metadata.with_entries(join_entries(target.structure, entries).entries(target.structure)));
}

}  // namespace serrate::tensor
