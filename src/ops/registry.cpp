// The table of all operators. Each family is defined at the end of its file.

#include <unordered_map>

#include "ops/operator.h"

namespace serrate::ops {

Family attention_operators();
Family cache_operators();
Family block_operators();
Family check_operators();
Family convolution_operators();
Family creation_operators();
Family elementwise_operators();
Family feature_operators();
Family gather_operators();
Family index_operators();
Family linear_algebra_operators();
Family matmul_operators();
Family movement_operators();
Family norm_operators();
Family ordering_operators();
Family packing_operators();
Family padding_operators();
Family pooling_operators();
Family quantize_operators();
Family random_operators();
Family recurrent_operators();
Family reduction_operators();
Family resize_operators();
Family sampling_operators();
Family selection_operators();
Family sequence_operators();
Family shape_operators();
Family signal_operators();
Family spreading_operators();

namespace {

std::unordered_map<std::string_view, Registration> all_operators() {
  std::unordered_map<std::string_view, Registration> table;
  const auto add = [&](const Family& family) {
    for (const Registration& registration : family) table.emplace(registration.name, registration);
  };
  add(attention_operators());
  add(cache_operators());
  add(block_operators());
  add(check_operators());
  add(convolution_operators());
  add(creation_operators());
  add(elementwise_operators());
  add(feature_operators());
  add(gather_operators());
  add(index_operators());
  add(linear_algebra_operators());
  add(matmul_operators());
  add(movement_operators());
  add(norm_operators());
  add(ordering_operators());
  add(packing_operators());
  add(padding_operators());
  add(pooling_operators());
  add(quantize_operators());
  add(random_operators());
  add(recurrent_operators());
  add(reduction_operators());
  add(resize_operators());
  add(sampling_operators());
  add(selection_operators());
  add(sequence_operators());
  add(shape_operators());
  add(signal_operators());
  add(spreading_operators());
  return table;
}

}  // namespace

OperatorPointer make(std::string_view name, Attributes attributes) {
  static const std::unordered_map<std::string_view, Registration> table = all_operators();
  const Registration& registration = table.at(name);
  std::unique_ptr<Operator> made = registration.create(attributes);
  made->name_ = registration.name;
  made->attributes_ = std::move(attributes);
  made->least_inputs_ = registration.least_inputs;
  made->most_inputs_ = registration.most_inputs;
  return made;
}

}  // namespace serrate::ops
