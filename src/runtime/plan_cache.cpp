#include "runtime/plan_cache.h"

#include <algorithm>

#include "base/fail.h"
#include "base/fork_delay.h"
#include "graph/builder.h"
#include "onnx/open_ranks.h"
#include "passes/bodies.h"
#include "passes/half_floats.h"

namespace serrate::runtime {
namespace {

constexpr size_t most_variants = 32;

bool agrees_with(const Variant& variant, const VariantKey& key) {
  const onnx::Decisions& assumed = variant.assumed();
  const bool starts_alike =
      key.known.size() <= assumed.size() && std::equal(key.known.begin(), key.known.end(), assumed.begin());
  return variant.key().given == key.given && variant.key().ranks == key.ranks &&
         (starts_alike || variant.key().known == key.known);
}

std::string what_was_given(const VariantKey& key) {
  std::string text;
  for (const auto& [name, rank] : key.ranks)
    text += fmt::format("{}\"{}\" of rank {}", text.empty() ? "" : ", ", name, rank);
  return text.empty() ? "the optional inputs that were given" : text;
}

}  // namespace

PlanCache::PlanCache(onnx::File file, PlanContext& context, ModelOptions options, GraphEdit edit)
    : context_(context), options_(std::move(options)), edit_(std::move(edit)) {
  auto [ranks, imported] = onnx::preview_file(file);
  context.adapt_to(imported.graph, options_);
  loaded_ = make_variant(file, {{}, {}, std::move(ranks)}, std::move(imported));
  variants_.push_back(loaded_);
  for (const onnx::Declaration& input : file.optional_inputs) optional_names_.insert(input.name);
  for (const auto* inputs : {&file.inputs, &file.optional_inputs}) {
    for (const onnx::Declaration& input : *inputs) {
      if (!input.shape) open_names_.insert(input.name);
    }
  }
  if (loaded_->has_guesses() || !optional_names_.empty() || !open_names_.empty()) file_ = std::move(file);
}

VariantPointer PlanCache::variant_for(const NamedTensors& given, const NamedTensors& shared) const {
  return variant_for(given, shared, [](const std::string& /*name*/, bool /*is_second_choice*/) { return 0; });
}

VariantPointer PlanCache::variant_for_batches(const NamedTensors& batches, const MapOptions& options) const {
  return variant_for(batches, options.shared, [&](const std::string& name, bool is_second_choice) {
    const auto batch = batches.find(name);
    if (batch == batches.end()) return 0;
    // An empty list has no rank of its own.
    const auto& usual = loaded_->key().ranks;
    if (batch->second.ndim() == 1 && batch->second.size(0) == 0 && usual.contains(name)) {
      return static_cast<int>(usual.at(name)) - 1;
    }
    const auto stated = options.in_axes.find(name);
    return (stated != options.in_axes.end() ? !stated->second : is_second_choice) ? -1 : 0;
  });
}

VariantPointer PlanCache::variant_for(const NamedTensors& given, const NamedTensors& shared,
                                      FunctionRef<int(const std::string&, bool)> added_axes) const {
  const auto key_for = [&](bool is_second_choice) {
    VariantKey key;
    for (const NamedTensors* tensors : {&given, &shared}) {
      for (const auto& [name, tensor] : *tensors) {
        if (optional_names_.contains(name)) key.given.insert(name);
        if (open_names_.contains(name))
          key.ranks[name] = std::max(tensor.ndim() + added_axes(name, is_second_choice), 0);
      }
    }
    return key;
  };
  const VariantKey key = key_for(false);
  if (key.given.empty() && key.ranks.empty() && !loaded_->has_guesses()) return loaded_;
  // The caller then finds that an input is missing, and says which.
  const auto is_missing = [&](const std::string& name) {
    return !key.ranks.contains(name) && !optional_names_.contains(name);
  };
  if (std::ranges::any_of(open_names_, is_missing)) return loaded_;
  try {
    return variant_for(key, {});
  } catch (...) {
    try {
      if (const VariantKey second = key_for(true); second.ranks != key.ranks) return variant_for(second, {});
    } catch (const Error&) {
      // The first choice's error says more.
    }
    graph::rethrow_at("cannot compile the model for " + what_was_given(key));
  }
}

VariantPointer PlanCache::variant_for(const VariantKey& key, std::span<const ops::Constant> inputs) const {
  const ForkDelay delay;
  const std::lock_guard lock(mutex_);
  for (const VariantPointer& variant : variants_) {
    if (agrees_with(*variant, key)) return variant;
  }
  const onnx::File file = onnx::with_ranks(onnx::with_required_inputs(file_, key.given), key.ranks);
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
