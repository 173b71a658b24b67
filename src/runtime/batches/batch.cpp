#include "runtime/batches/batch.h"

#include <algorithm>

#include "base/fail.h"
#include "graph/node_error.h"
#include "runtime/arguments.h"

namespace serrate::runtime {
namespace {

/// An empty list has no type or rank of its own, so it takes those that the model wants.
NamedTensors with_empty_lists_typed(NamedTensors batches, const std::vector<ValueInfo>& inputs,
                                    const MapOptions& options) {
  for (auto& [name, batch] : batches) {
    if (batch.ndim() != 1 || batch.size(0) != 0) continue;
    const ValueInfo& input = inputs[index_of(inputs, name, "input")];
    const bool is_whole = input.shape.empty() || (options.in_axes.contains(name) && !options.in_axes.at(name));
    const size_t axes = input.shape.size() - (is_whole ? 0 : 1);
    Tensor typed = tensor::from_samples(allocate(0), input.dtype, 0, std::vector<std::vector<int64_t>>(axes));
    typed.set_meta(batch.meta());
    batch = std::move(typed);
  }
  return batches;
}

void insert_unit_axis(Dims& shape, std::optional<int> axis) {
  if (!axis) return;
  shape.push_back(1);
  std::rotate(shape.begin() + *axis, shape.end() - 1, shape.end());
}

}  // namespace

Batch::Batch(const Signature& signature, const NamedTensors& batches, const MapOptions& options)
    : inputs_(signature.inputs()) {
  const NamedTensors typed = with_empty_lists_typed(batches, inputs_, options);
  const std::vector<const Tensor*> given = match_inputs(inputs_, typed, options.shared);
  if (batches.empty()) fail(ErrorKind::model, "map needs at least one input that is a batch");
  for (const auto& [name, axis] : options.in_axes) {
    index_of(inputs_, name, "input");
    if (axis && !batches.contains(name))
      fail(ErrorKind::model, "in_axes: input \"{}\" is shared, so it has no samples", name);
  }
  feeds_.resize(given.size());
  readers_.resize(given.size());
  shared_.resize(given.size());
  const ValueInfo* first = nullptr;
  for (size_t index = 0; index < given.size(); ++index) {
    const ValueInfo& input = inputs_[index];
    const Tensor& tensor = given_.emplace_back(*given[index]);
    if (!batches.contains(input.name)) {
      shared_[index] = whole_input(input, tensor);
      continue;
    }
    feeds_[index] = {true, signature.input_axis(index, tensor.ndim(), options)};
    if (first == nullptr) {
      first = &input;
      count_ = tensor.size(0);
    } else if (tensor.size(0) != count_) {
      fail(ErrorKind::model, "inputs must have the same number of samples: \"{}\" has {}, and \"{}\" has {}",
           first->name, count_, input.name, tensor.size(0));
    }
    readers_[index].emplace(tensor);
    tensors_.push_back(tensor);
  }
}

bool Batch::has_unit_axis() const {
  return std::any_of(feeds_.begin(), feeds_.end(), [](const Feed& feed) { return feed.unit_axis; });
}

std::optional<int> Batch::output_axis(const std::string& name, const MapOptions& options) const {
  return Signature::output_axis(name, has_unit_axis(), options);
}

std::vector<Tensor> Batch::views(int64_t sample) const {
  std::vector<Tensor> tensors = given_;
  for (size_t index = 0; index < tensors.size(); ++index) {
    const Feed& feed = feeds_[index];
    if (!feed.varies) continue;
    std::vector<Index> indices = {sample};
    if (feed.unit_axis) {
      indices.insert(indices.end(), *feed.unit_axis, all);
      indices.emplace_back(newaxis);
    }
    tensors[index] = tensors[index].index(indices);
  }
  return tensors;
}

void Batch::shapes(int64_t sample, std::vector<Dims>& shapes) const {
  shapes.resize(inputs_.size());
  for (size_t index = 0; index < inputs_.size(); ++index) {
    if (!readers_[index]) {
      shapes[index] = shared_[index].shape;
      continue;
    }
    try {
      shapes[index] = readers_[index]->shape(sample);
    } catch (...) {
      graph::rethrow_for_sample(sample, fmt::format("input \"{}\"", inputs_[index].name));
    }
    insert_unit_axis(shapes[index], feeds_[index].unit_axis);
    check_shape(inputs_[index], shapes[index], sample);
  }
}

std::vector<Dims> Batch::shapes_of_none() const {
  std::vector<Dims> shapes;
  auto tensor = tensors_.begin();
  for (size_t index = 0; index < inputs_.size(); ++index) {
    Dims& shape = shapes.emplace_back(readers_[index] ? Dims() : shared_[index].shape);
    if (!readers_[index]) continue;
    const Shape marked = (tensor++)->shape();
    for (size_t axis = 1; axis < marked.size(); ++axis) shape.push_back(marked[axis].value_or(-1));
    insert_unit_axis(shape, feeds_[index].unit_axis);
  }
  return shapes;
}

std::vector<ops::Constant> Batch::alone(int64_t sample) const {
  std::vector<Dims> all;
  shapes(sample, all);
  std::vector<ops::Constant> values;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    ops::Constant& value = values.emplace_back(ops::Constant{inputs_[index].dtype, all[index], shared_[index].data});
    if (!readers_[index]) continue;
    value.data = allocate(value.bytes());
    readers_[index]->read(sample, value.data.get());
  }
  return values;
}

void Batch::load_shared(Frame& frame, const Plan& plan, int64_t sample) const {
  std::vector<Dims> all;
  shapes(sample, all);
  frame.begin();
  plan.bind(all, frame.symbols(0));
  for (size_t index = 0; index < inputs_.size(); ++index) {
    if (readers_[index]) continue;
    Slot& slot = frame.input(index);
    slot.reset(inputs_[index].dtype, all[index].size());
    slot.append(all[index]);
    slot.data = shared_[index].data;
  }
}

void Batch::load(Frame& frame, const Plan& plan, std::span<const int64_t> samples) const {
  frame.begin(samples);
  for (size_t index = 0; index < inputs_.size(); ++index)
    frame.input(index).reset(inputs_[index].dtype, inputs_[index].shape.size());
  std::vector<Dims> all;
  for (size_t place = 0; place < samples.size(); ++place) {
    shapes(samples[place], all);
    plan.bind(all, frame.symbols(place));
    for (size_t index = 0; index < inputs_.size(); ++index) frame.input(index).append(all[index]);
  }
  for (size_t index = 0; index < inputs_.size(); ++index) {
    if (!readers_[index]) continue;
    Slot& slot = frame.input(index);
    slot.data = frame.take(slot.offsets.back());
    for (size_t place = 0; place < samples.size(); ++place) readers_[index]->read(samples[place], slot.start(place));
  }
}

}  // namespace serrate::runtime
