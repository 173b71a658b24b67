#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "onnx/control/guesses.h"
#include "runtime/plans/plan_set.h"
#include "runtime/signature.h"

namespace serrate::onnx {
struct File;
struct Imported;
}  // namespace serrate::onnx

namespace serrate::runtime {

/// What one import of a file was told, beyond the file.
struct VariantKey {
  /// The optional inputs that are inputs here, and not weights.
  std::set<std::string> given;
  /// What runs have shown of the ranks.
  onnx::Decisions known;
  /// Of the inputs that declare none.
  std::map<std::string, size_t> ranks = {};
};

/// One import of a file, with its plans. Most models have only one. Another is made for a call that gives an optional
/// input or another rank to one that declares none, or that contradicts a guessed rank. Safe to share between threads.
class Variant {
 public:
  Variant(VariantKey key, const onnx::File& file, onnx::Imported imported, const PlanContext& context,
          const ModelOptions& options);

  const VariantKey& key() const { return key_; }
  const graph::Graph& graph() const { return graph_; }
  const Signature& signature() const { return signature_; }
  const std::vector<std::string>& repairs() const { return repairs_; }
  const onnx::Decisions& assumed() const { return assumed_; }
  bool has_guesses() const { return !assumed_.empty(); }
  /// Whether an input declares no rank. The signature then has the ranks of this variant.
  bool has_open_ranks() const { return has_open_ranks_; }
  /// The inputs as users see them.
  const std::vector<ValueInfo>& known_inputs() const { return known_inputs_; }
  /// The outputs as users see them. A shape that rests on a guess gives way to the file's declaration, or to none.
  const std::vector<ValueInfo>& known_outputs() const { return known_outputs_; }
  /// The typed graph.
  std::string text() const;

  const PlanSet& plans(const Feeds& feeds) const;

 private:
  Signature describe(const onnx::File& file);

  VariantKey key_;
  const PlanContext& context_;
  graph::Graph graph_;
  std::vector<std::string> repairs_;
  onnx::Decisions assumed_;
  bool has_open_ranks_;
  Signature signature_;
  std::vector<ValueInfo> known_inputs_;
  std::vector<ValueInfo> known_outputs_;
  mutable std::mutex mutex_;
  mutable std::map<Feeds, PlanSet> plans_;
};

using VariantPointer = std::shared_ptr<const Variant>;

}  // namespace serrate::runtime
