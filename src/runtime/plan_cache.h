#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <set>
#include <span>
#include <string>

#include "base/function_ref.h"
#include "onnx/reading/file.h"
#include "runtime/variant.h"

namespace serrate::runtime {

/// A change to make to each graph of a model, right after it is imported.
using GraphEdit = std::function<void(graph::Graph&)>;

/// All that has been compiled for a model: the variants that were used last, each with its plans. Safe to share between
/// threads.
class PlanCache {
 public:
  /// Imports the first variant. It keeps the file only if a call may need another.
  PlanCache(onnx::File file, PlanContext& context, ModelOptions options, GraphEdit edit);

  /// The first variant, which is never evicted.
  const VariantPointer& loaded() const { return loaded_; }
  /// The variant that takes the optional inputs among these tensors, with the guesses that held last.
  VariantPointer variant_for(const NamedTensors& given, const NamedTensors& shared = {}) const;
  /// The same for `map`. An input of undeclared rank has a batch axis, unless `in_axes` or the graph rules that out.
  VariantPointer variant_for_batches(const NamedTensors& batches, const MapOptions& options) const;
  /// The same, where each input of undeclared rank has the tensor's rank plus what `added_axes` says of it. If the
  /// graph cannot be typed so, it asks again for a second choice.
  VariantPointer variant_for(const NamedTensors& given, const NamedTensors& shared,
                             FunctionRef<int(const std::string& name, bool is_second_choice)> added_axes) const;
  /// A variant that agrees with `key`. If one must be imported, its other guesses are those that suit `inputs`.
  VariantPointer variant_for(const VariantKey& key, std::span<const ops::Constant> inputs) const;
  /// Notes that a run has confirmed the variant's guesses, so that the next call starts with it.
  void confirm(const VariantPointer& variant) const;

 private:
  VariantPointer make_variant(const onnx::File& file, const VariantKey& key, onnx::Imported imported) const;

  onnx::File file_;
  const PlanContext& context_;
  ModelOptions options_;
  GraphEdit edit_;
  VariantPointer loaded_;
  std::set<std::string> optional_names_;
  /// The inputs, optional or not, that declare no rank.
  std::set<std::string> open_names_;
  mutable std::mutex mutex_;
  /// The most recent comes first.
  mutable std::list<VariantPointer> variants_;
};

}  // namespace serrate::runtime
