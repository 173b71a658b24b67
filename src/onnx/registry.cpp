// The table of all the file's operators that we know. Each family is defined at the end of its file.

#include <map>

#include "onnx/translation.h"

namespace serrate::onnx {

Translations aten_nodes();
Translations attention_nodes();
Translations control_nodes();
Translations convolution_nodes();
Translations einsum_nodes();
Translations elementwise_nodes();
Translations estimator_nodes();
Translations feature_nodes();
Translations label_nodes();
Translations language_nodes();
Translations layer_nodes();
Translations microsoft_nodes();
Translations packing_nodes();
Translations pooling_nodes();
Translations quantized_nodes();
Translations random_nodes();
Translations recurrent_nodes();
Translations reduction_nodes();
Translations sampling_nodes();
Translations scatter_nodes();
Translations selection_nodes();
Translations sequence_nodes();
Translations shape_nodes();
Translations signal_nodes();
Translations withdrawn_nodes();

namespace {

std::map<std::string_view, Translation> all_translations() {
  std::map<std::string_view, Translation> table;
  const auto add = [&](const Translations& family) {
    for (const Translation& translation : family) table.emplace(translation.type, translation);
  };
  add(aten_nodes());
  add(attention_nodes());
  add(control_nodes());
  add(convolution_nodes());
  add(einsum_nodes());
  add(elementwise_nodes());
  add(estimator_nodes());
  add(feature_nodes());
  add(label_nodes());
  add(language_nodes());
  add(layer_nodes());
  add(microsoft_nodes());
  add(packing_nodes());
  add(pooling_nodes());
  add(quantized_nodes());
  add(random_nodes());
  add(recurrent_nodes());
  add(reduction_nodes());
  add(sampling_nodes());
  add(scatter_nodes());
  add(selection_nodes());
  add(sequence_nodes());
  add(shape_nodes());
  add(signal_nodes());
  add(withdrawn_nodes());
  return table;
}

}  // namespace

const Translation* find_translation(const FileNode& node) {
  static const std::map<std::string_view, Translation> table = all_translations();
  const auto found = table.find(node.domain.empty() ? node.type : node.domain + "::" + node.type);
  return found != table.end() ? &found->second : nullptr;
}

}  // namespace serrate::onnx
