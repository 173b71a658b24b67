// `serrate bench --compare`: each precision's speed beside its distance from float32.

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <list>

#include "base/fail.h"
#include "base/plain_text.h"
#include "base/types.h"
#include "commands.h"
#include "job/distance.h"
#include "job/output_axes.h"
#include "runtime/devices.h"
#include "runtime/program.h"
#include "timing.h"

namespace serrate::cli {
namespace {

using Cells = std::vector<std::string>;

/// For the later loads of the model, whose warnings are those of the first, or else among the table's notes.
class SilentReporter : public Reporter {
 public:
  void warn(std::string_view /*message*/) override {}
};

struct Contender {
  Contender(job::Options options, std::string_view name, Reporter& reporter)
      : precision(options.precision = name), job(options, reporter), distances(job.outputs().size()) {}

  std::string precision;
  job::Job job;
  /// For each output.
  std::vector<job::Distance> distances;
  double seconds = 0;
};

/// Rounds down, so that only full agreement reads as that.
std::string agreement_text(std::optional<double> value, int digits, bool as_percent = false) {
  if (!value) return "";
  const double steps = std::pow(10.0, digits);
  const double rounded = std::floor(*value * (as_percent ? 100 : 1) * steps + 1e-6) / steps;
  return fmt::format("{:.{}f}{}", rounded, digits, as_percent ? "%" : "");
}

/// Leaves out the columns that are empty below their heading. The first and the fourth hold names.
void print_columns(const std::vector<Cells>& lines) {
  std::vector<std::string> texts(lines.size());
  for (size_t column = 0; column < lines[0].size(); ++column) {
    size_t width = 0;
    for (size_t line = 1; line < lines.size(); ++line) width = std::max(width, lines[line][column].size());
    if (width == 0) continue;
    width = std::max(width, lines[0][column].size());
    for (size_t line = 0; line < lines.size(); ++line) {
      const std::string& cell = lines[line][column];
      texts[line] +=
          column == 0 || column == 3 ? fmt::format("{:<{}}  ", cell, width) : fmt::format("{:>{}}  ", cell, width);
    }
  }
  for (const std::string& text : texts) fmt::print("{}\n", text.substr(0, text.find_last_not_of(' ') + 1));
}

class Comparison {
 public:
  Comparison(job::Options options, int repeat) : repeat_(repeat) {
    // A model's random numbers must be the same in each precision.
    options.seed = options.seed.value_or(0);
    contenders_.emplace_back(options, runtime::precisions[0], console_);
    for (const std::string_view precision : std::span(runtime::precisions).subspan(1)) enter(options, precision);
    const graph::Graph& graph = runtime::Program::of(reference().model()).loaded().graph();
    for (size_t output = 0; output < reference().outputs().size(); ++output) {
      const job::OutputTraits& traits = reference().traits(output);
      class_axes_.push_back(traits.class_axis
                                ? traits.class_axis
                                : job::find_class_axis(graph, reference().outputs()[output], traits.has_batch_axis));
    }
  }

  bool execute(const std::vector<std::string>& inputs) {
    const int64_t failures = for_each_group(
        reference(), inputs, console_, [&](const job::Sample& sample) { return compare_results(sample); },
        [&](const job::Batch& batch) { take_turns(batch); });
    fmt::print("{} on {} (the fastest of {})\n\n", counted(samples_, "sample"), place_text(reference().options()),
               counted(repeat_, "run"));
    print_table();
    if (!notes_.empty()) fmt::print("\n{}.\n", fmt::join(notes_, ".\n"));
    return failures == 0;
  }

 private:
  job::Job& reference() { return contenders_.front().job; }

  void enter(const job::Options& options, std::string_view precision) try {
    if (const std::optional<std::string> why = runtime::why_lacking(options.device, precision)) {
      return notes_.push_back("Left out: " + *why);
    }
    SilentReporter silent;
    const Model& model = contenders_.emplace_back(options, precision, silent).job.model();
    if (const std::optional<std::string> why = runtime::Program::of(model).shortfall()) notes_.push_back(*why);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::stopped) throw;
    notes_.push_back(fmt::format("Left out: {}: {}", precision, plain_text(error.what())));
  }

  /// The axis of a finished result that counts the classes. The result may have lost its batch axis.
  std::optional<int> class_axis_in(const Tensor& result, size_t output, const job::Sample& sample) {
    if (!is_float(result.dtype()) || !class_axes_[output]) return std::nullopt;
    if (sample.is_scan && reference().is_volume(output)) return 0;
    const int axis = *class_axes_[output] - (reference().traits(output).rank - result.ndim());
    return axis >= 0 && axis < result.ndim() ? std::optional(axis) : std::nullopt;
  }

  /// Compares what `serrate run` would save.
  NamedTensors compare_results(const job::Sample& sample) {
    const io::Dictionary expected = reference().finish_alone(sample).outputs;
    for (auto contender = std::next(contenders_.begin()); contender != contenders_.end(); ++contender) {
      io::Dictionary results;
      try {
        results = contender->job.finish_alone(sample).outputs;
      } catch (const Error& error) {
        fail(error.kind(), "in {}: {}", contender->precision, error.what());
      }
      for (size_t output = 0; output < expected.size(); ++output) {
        const Tensor& wanted = expected[output].second;
        job::Distance& distance = contender->distances[output];
        const std::optional<int> axis = class_axis_in(wanted, output, sample);
        axis ? distance.add_scores(results[output].second, wanted, *axis)
             : distance.add(results[output].second, wanted);
      }
    }
    return {expected.begin(), expected.end()};
  }

  /// In turns, so that a change in the machine's load hits all alike.
  void take_turns(const job::Batch& batch) {
    samples_ += std::ssize(batch.members);
    std::vector<double> fastest(contenders_.size(), std::numeric_limits<double>::infinity());
    for (int round = 0; round < repeat_; ++round) {
      for (auto time = fastest.begin(); const Contender& contender : contenders_) {
        *time = std::min(*time, seconds_to_map(contender.job.model(), batch));
        ++time;
      }
    }
    for (auto time = fastest.begin(); Contender & contender : contenders_) contender.seconds += *time++;
  }

  Cells distance_cells(const Contender& contender, size_t output) {
    const job::Distance& distance = contender.distances[output];
    const std::optional<double> error = distance.largest_error();
    return {shown(reference().outputs()[output].name),
            agreement_text(distance.least_cosine(), 5),
            error ? fmt::format("{:.3g}", *error) : "",
            agreement_text(distance.share_of_same_labels(), 3, true),
            reference().is_volume(output) ? agreement_text(distance.least_dice(), 4) : "",
            distance.other_shapes() > 0 ? counted(distance.other_shapes(), "sample") : ""};
  }

  void print_table() {
    std::vector<Cells> lines = {{"precision", "samples/s", "speed-up", "output", "least cosine", "largest error",
                                 "same labels", "least Dice", "other shape"}};
    for (const Contender& contender : contenders_) {
      const bool is_reference = &contender == &contenders_.front();
      Cells line = {contender.precision, fmt::format("{:.2f}", static_cast<double>(samples_) / contender.seconds),
                    fmt::format("{:.2f}x", contenders_.front().seconds / contender.seconds)};
      for (size_t output = 0; output < (is_reference ? 1 : contender.distances.size()); ++output) {
        if (!is_reference) std::ranges::move(distance_cells(contender, output), std::back_inserter(line));
        line.resize(lines[0].size());
        lines.push_back(std::exchange(line, Cells(3)));
      }
    }
    print_columns(lines);
  }

  int repeat_;
  Console console_;
  /// The first has float32.
  std::list<Contender> contenders_;
  /// For each output, as the model declares it.
  std::vector<std::optional<int>> class_axes_;
  std::vector<std::string> notes_;
  int64_t samples_ = 0;
};

}  // namespace

bool compare_precisions(const BenchArguments& arguments, const job::Options& options) {
  return Comparison(options, arguments.repeat).execute(arguments.inputs);
}

}  // namespace serrate::cli
