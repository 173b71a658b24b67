#include "job/option_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/fork_delay.h"
#include "job/option_value.h"
#include "job/post_steps.h"
#include "job/steps.h"

namespace serrate::job {
namespace {

using enum OptionSpec::Trait;

template <bool Options::*field>
void switch_on(Options& options, const OptionValue& /*value*/) {
  options.*field = true;
}

template <std::vector<std::string> Options::*field>
void add_names(Options& options, const OptionValue& value) {
  (options.*field).insert((options.*field).end(), value.words().begin(), value.words().end());
}

void add_step(Options& options, const OptionValue& value) {
  options.steps.push_back({std::string(value.option()), value.text()});
  make_step(options.steps.back());
}

void add_post_step(Options& options, const OptionValue& value) {
  // A threshold may be typed with a plus sign, as any option's number may.
  options.postprocessing.push_back(make_post_step(
      {std::string(value.option()), value.text().starts_with('+') ? value.canonical_text() : value.text()}));
}

void set_numbered_channels(Options& options, const OptionValue& value) {
  options.numbered_channels = value.whole_number();
  if (options.numbered_channels >= 0 && options.numbered_channels <= 10000) return;
  throw UsageError(fmt::format("--numbered-channels: expected 0 to 10000, got {}", options.numbered_channels));
}

void set_seed(Options& options, const OptionValue& value) { options.seed = value.seed(); }

void check_label_names(Options& /*options*/, const OptionValue& value) { label_names_in(value); }

unsigned traits_of_step(std::string_view flag) { return flag.starts_with("graph-") ? stored | holds_graph : stored; }

Window& window_in(Options& options) { return options.window ? *options.window : options.window.emplace(); }

void set_margin(Options& options, const OptionValue& value) {
  window_in(options).margin = value.text();
  if (value.text() != "auto") window_in(options).margin = int64_t{value.whole_number()};
}

void set_overlap(Options& options, const OptionValue& value) {
  Window& window = window_in(options);
  window.overlaps = value.numbers();
  if (window.overlaps.size() == 1) window.overlap = std::exchange(window.overlaps, {}).front();
}

void set_mirror(Options& options, const OptionValue& value) {
  window_in(options).mirror = value.text() == "none" ? std::vector<int64_t>() : value.whole_numbers();
}

std::vector<OptionSpec> general_options() {
  constexpr OptionGroup group = OptionGroup::general;
  return {
      {"outputs", "A,B", "The outputs to compute (default: all)", group, holds_names | stored,
       add_names<&Options::outputs>},
      {"images", "A,B", "The inputs and outputs that hold intensities", group, holds_names | stored,
       add_names<&Options::images>},
      {"labels", "A,B", "The inputs and outputs that hold labels or masks: never interpolated or rescaled", group,
       holds_names | stored, add_names<&Options::labels>},
      {"no-pipeline", "", "Ignore the pipeline that the model carries", group, 0,
       [](Options& /*options*/, const OptionValue& /*value*/) {}},
      {"threads", "N", "How many threads to compute on (default: all cores)", group, keeps_results,
       [](Options& options, const OptionValue& value) { options.threads = value.whole_number(); }},
      {"device", "NAME", "Run the model on cpu (the default), cuda or cuda:N", group, keeps_results,
       [](Options& options, const OptionValue& value) { options.device = value.text(); }},
      {"precision", "TYPE", "Multiply in float32 (the default), bfloat16 or int8, or on a GPU in float16", group, 0,
       [](Options& options, const OptionValue& value) { options.precision = value.text(); }, "float32"},
      {"seed", "N", "Make a model's random numbers repeat, for each sample by its name", group, 0, set_seed},
      {"strict", "", "Refuse a model that needs repairs", group, keeps_results, switch_on<&Options::strict>},
      {"batch", "", "Take each file as a saved batch, whose keys name the inputs", group, run_only,
       switch_on<&Options::batch>},
      {"resume", "", "Skip the samples whose results this job has made already", group, run_only | keeps_results,
       switch_on<&Options::resume>},
      {"overwrite", "", "Replace files even if Serrate did not make them from the same sample", group,
       run_only | keeps_results, switch_on<&Options::overwrite>},
  };
}

std::vector<OptionSpec> options_before_model() {
  constexpr OptionGroup group = OptionGroup::before_model;
  std::vector<OptionSpec> table = {
      {"channels", "_A,_B", "Join the files whose names differ only in these endings", group, holds_names | stored,
       [](Options& options, const OptionValue& value) { options.channels = value.words(); }},
      {"numbered-channels", "N", "Join the N files CASE_0000, CASE_0001 and so on, as nnU-Net does", group, stored,
       set_numbered_channels, "0"},
      {"channel-names", "A,B", "What the images in the channels are, for a pipeline to show", group,
       holds_names | stored, add_names<&Options::channel_names>}};
  for (const StepFlag& flag : step_flags())
    table.push_back({flag.name, flag.value, flag.help, group, step_before | traits_of_step(flag.name), add_step});
  return table;
}

std::vector<OptionSpec> window_options() {
  constexpr OptionGroup group = OptionGroup::windows;
  return {
      {"window", "SIZE", "Run the model on tiles of I,J,K voxels; a 2-D model slice by slice along a 1", group, 0,
       [](Options& options, const OptionValue& value) { window_in(options).size = value.whole_numbers(); }},
      {"overlap", "X", "The share of a tile that the next one repeats (default: 0.25)", group, 0, set_overlap, "0.25"},
      {"blend", "HOW", "constant (the default), gaussian, or nnunet for its windows and its bell", group, 0,
       [](Options& options, const OptionValue& value) { window_in(options).blend = value.text(); }, "constant"},
      {"margin", "N|auto", "Instead of blending, read this much context and keep each tile's core", group, 0,
       set_margin},
      {"sigma-scale", "X", "The width of the bell, as a share of a tile (default: 0.125)", group, 0,
       [](Options& options, const OptionValue& value) { window_in(options).sigma_scale = value.numbers(); }, "0.125"},
      {"padding-mode", "HOW", "Beyond a short axis: constant (the default), reflect, replicate or circular", group, 0,
       [](Options& options, const OptionValue& value) { window_in(options).padding_mode = value.text(); }, "constant"},
      {"padding-value", "X", "The constant that a tile is padded with (default: 0)", group, 0,
       [](Options& options, const OptionValue& value) { window_in(options).padding_value = value.number(); }, "0"},
      {"mirror", "AXES", "Also run each tile flipped along these axes, such as 0,1,2, and average; or none", group, 0,
       set_mirror, "none"},
  };
}

std::vector<OptionSpec> options_after_model() {
  constexpr OptionGroup group = OptionGroup::after_model;
  std::vector<OptionSpec> table;
  for (const PostStepFlag& flag : post_step_flags()) {
    table.push_back({flag.name, flag.value, flag.help, group, step_after | traits_of_step(flag.name), add_post_step});
  }
  table.insert(
      table.end(),
      {{"no-restore", "", "Leave the result on the model's grid, not the scan's", group, stored,
        [](Options& options, const OptionValue& /*value*/) { options.restore = false; }},
       {"same-grid", "", "Put a result whose place the graph does not tell on the scan's grid, if it has its sizes",
        group, stored, switch_on<&Options::same_grid>},
       {"allow-nan", "", "Accept NaN in a scan and in scores; as a label it is 0", group, 0,
        switch_on<&Options::allow_nan>},
       {"class-axis", "N", "The axis of the classes for --softmax and --argmax, as the model declares its output",
        group, stored, [](Options& options, const OptionValue& value) { options.class_axis = value.whole_number(); }},
       {"label-names", "1=A,2=B", "What the labels stand for, for a pipeline to show", group,
        run_only | keeps_results | holds_names | stored, check_label_names},
       {"preview", "", "Save a PNG of three slices beside each scan's result", group, run_only | keeps_results,
        switch_on<&Options::preview>}});
  return table;
}

}  // namespace

std::span<const OptionSpec> option_table() {
  const ForkDelay delay;
  static const std::vector<OptionSpec> table = [] {
    std::vector<OptionSpec> all;
    for (const auto& group : {general_options(), options_before_model(), window_options(), options_after_model()}) {
      all.insert(all.end(), group.begin(), group.end());
    }
    return all;
  }();
  return table;
}

const OptionSpec* find_option(std::string_view name) {
  const std::span<const OptionSpec> table = option_table();
  const auto found = std::find_if(table.begin(), table.end(), [&](const auto& spec) { return spec.name == name; });
  return found == table.end() ? nullptr : &*found;
}

}  // namespace serrate::job
