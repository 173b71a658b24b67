#include "runtime/plan_cache.h"

#include <algorithm>

#include "base/fork_delay.h"
#include "graph/builder.h"
#include "onnx/importer.h"
#include "passes/bodies.h"
#include "passes/half_floats.h"

namespace serrate::runtime {
namespace {

constexpr size_t most_variants = 32;

bool agrees_with(const Variant& variant, const VariantKey& key) {
  const onnx::Decisions& assumed = variant.assumed();
  const bool starts_alike =
      key.known.size() <= assumed.size() && std::equal(key.known.begin(), key.known.end(), assumed.begin());
  return variant.key().given == key.given && (starts_alike || variant.key().known == key.known);
}

}  // namespace

PlanCache::PlanCache(onnx::File file, PlanContext& context, ModelOptions options, GraphEdit edit)
    : context_(context), options_(std::move(options)), edit_(std::move(edit)) {
  onnx::Imported imported = onnx::import_file(file);
  context.adapt_to(imported.graph, options_);
  loaded_ = make_variant(file, {}, std::move(imported));
  variants_.push_back(loaded_);
  for (const onnx::Declaration& input : file.optional_inputs) optional_names_.insert(input.name);
  if (loaded_->has_guesses() || !optional_names_.empty()) file_ = std::move(file);
}

VariantPointer PlanCache::variant_for(const NamedTensors& given, const NamedTensors& shared) const {
  VariantKey key;
  for (const NamedTensors* tensors : {&given, &shared}) {
    for (const auto& [name, tensor] : *tensors) {
      if (optional_names_.contains(name)) key.given.insert(name);
    }
  }
  if (key.given.empty() && !loaded_->has_guesses()) return loaded_;
  try {
    return variant_for(key, {});
  } catch (...) {
    graph::rethrow_at("cannot compile the model for the optional inputs that were given");
  }
}

VariantPointer PlanCache::variant_for(const VariantKey& key, std::span<const ops::Constant> inputs) const {
  const ForkDelay delay;
  const std::lock_guard lock(mutex_);
  for (const VariantPointer& variant : variants_) {
    if (agrees_with(*variant, key)) return variant;
  }
  const onnx::File file = onnx::with_required_inputs(file_, key.given);
  const onnx::Decisions likely =
      key.known.empty() ? onnx::Decisions() : onnx::predict_decisions(file, key.known, inputs);
  VariantPointer variant = make_variant(file, key, onnx::import_file(file, key.known, nullptr, likely));
  if (variants_.size() == most_variants)
    variants_.erase(std::prev(variants_.end(), variants_.back() == loaded_ ? 2 : 1));
  variants_.push_front(variant);
  return variant;
}

VariantPointer PlanCache::make_variant(const onnx::File& file, const VariantKey& key, onnx::Imported imported) const {
  if (edit_) edit_(imported.graph);
  if (context_.widens_half_floats) imported.graph = passes::widen_half_floats(imported.graph);
  if (!passes::is_off(context_.switches.off, "bodies")) passes::simplify_bodies(imported.graph);
  return std::make_shared<Variant>(key, file, std::move(imported), context_, options_);
}

void PlanCache::confirm(const VariantPointer& variant) const {
  const ForkDelay delay;
  const std::lock_guard lock(mutex_);
  const auto found = std::find(variants_.begin(), variants_.end(), variant);
  if (found != variants_.end()) variants_.splice(variants_.begin(), variants_, found);
}

}  // namespace serrate::runtime
