// This is the only file that includes CLI11, which is slow to compile.

#include "command_line.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <sstream>

#include "job/steps.h"
#include "words.h"

namespace serrate::cli {
namespace {

void add_strict(CLI::App& command, bool& strict) {
  command.add_flag("--strict", strict, "Refuse a model that needs repairs");
}

/// A list that is given again replaces the earlier one, as any other value does.
CLI::Option* add_list(CLI::App& command, const std::string& flag, std::vector<std::string>& list,
                      const std::string& help) {
  const auto take = [&list](const std::string& text) { list = CLI::detail::split(text, ','); };
  return command.add_option_function<std::string>(flag, take, help);
}

/// `take_steps` reads the steps and --config, so CLI11 only lists them in the help.
void add_steps(CLI::App& command, job::Options& job) {
  const std::string group = "Before the model, in the order typed";
  add_list(command, "--channels", job.channels, "Join the files whose names differ only in these endings")
      ->type_name("_A,_B")
      ->group(group);
  for (const job::StepFlag& step : job::step_flags()) {
    command.add_option("--" + std::string(step.name))
        ->description(std::string(step.help))
        ->type_name(std::string(step.value))
        ->group(group);
  }
  command.add_option("--config")->description("Read further flags from this file")->type_name("FILE");
}

void add_window(CLI::App& command, std::optional<Window>& window) {
  const auto own = [&window]() -> Window& { return window ? *window : window.emplace(); };
  const auto whole_number = [](const std::string& flag, const std::string& text) {
    int64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error == std::errc() && end == text.data() + text.size()) return number;
    throw UsageError(fmt::format("{}: expected a whole number, got \"{}\"", flag, text));
  };
  const auto take_size = [=](const std::string& text) {
    for (const std::string& part : CLI::detail::split(text, ',')) own().size.push_back(whole_number("--window", part));
  };
  const auto take_margin = [=](const std::string& text) {
    own().margin = text;
    if (text != "auto") own().margin = whole_number("--margin", text);
  };
  const std::string group = "Windows";
  CLI::Option* size =
      command.add_option_function<std::string>("--window", take_size, "Run the model on tiles of I,J,K voxels");
  size->type_name("SIZE")->group(group);
  const auto add = [&](CLI::Option* option, const std::string& value) {
    option->type_name(value)->group(group)->needs(size);
  };
  add(command.add_option_function<double>(
          "--overlap", [=](double share) { own().overlap = share; },
          "The share of a tile that the next one repeats (default: 0.25)"),
      "X");
  add(command.add_option_function<std::string>(
          "--blend", [=](const std::string& blend) { own().blend = blend; }, "constant (the default) or gaussian"),
      "HOW");
  add(command.add_option_function<std::string>("--margin", take_margin,
                                               "Instead of blending, read this much context and keep each tile's core"),
      "N|auto");
}

void add_job(CLI::App& command, job::Options& job, std::vector<std::string>& inputs) {
  command.add_option("MODEL", job.model, "An ONNX file")->required()->type_name("");
  command.add_option("INPUT", inputs, "Samples (.npy, .npz, .safetensors or NIfTI), or folders of them")
      ->required()
      ->type_name("");
  // What is typed comes after what a file holds, and overrides it.
  command.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  command.add_option("--outputs", job.outputs, "The outputs to compute (default: all)")
      ->type_name("A,B")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->take_all();
  command.add_option("--threads", job.threads, "How many threads to compute on (default: all cores)")->type_name("N");
  command
      .add_option("--precision", job.precision,
                  "Multiply in float32 (the default), or in bfloat16 if the processor can")
      ->type_name("TYPE");
  add_strict(command, job.strict);
  add_steps(command, job);
  add_window(command, job.window);
}

void add_finishing(CLI::App& command, job::Options& job) {
  const std::string group = "After the model, in this order";
  job::Finishing& finishing = job.finishing;
  command.add_flag("--softmax", finishing.softmax, "Take the softmax over the channels")->group(group);
  command.add_flag("--sigmoid", finishing.sigmoid, "Take the sigmoid")->group(group);
  command
      .add_flag_callback(
          "--no-restore", [&finishing] { finishing.restore = false; },
          "Leave the result on the model's grid, not the scan's")
      ->group(group);
  command.add_flag("--argmax", finishing.argmax, "Label each voxel with its strongest channel")->group(group);
  command.add_option("--threshold", finishing.threshold, "Label the values of at least X with 1")
      ->type_name("X")
      ->group(group);
  command.add_flag("--largest-component", finishing.largest_component, "Keep the largest component of each label")
      ->group(group);
  command.add_flag("--preview", job.preview, "Save a PNG of three slices beside each scan's result")->group(group);
}

CLI::App& add_run(CLI::App& app, RunArguments& arguments) {
  CLI::App& command = *app.add_subcommand("run", "Run a model on each sample, and save the results");
  command.add_option("-o,--output-dir", arguments.folder, "The folder for the results")
      ->required()
      ->type_name("DIR")
      ->take_last();
  add_job(command, arguments.job, arguments.inputs);
  command.add_flag("--batch", arguments.job.batch, "Take each file as a saved batch, whose keys name the inputs");
  command.add_flag("--resume", arguments.resume, "Skip the samples whose results exist");
  add_finishing(command, arguments.job);
  return command;
}

CLI::App& add_bench(CLI::App& app, BenchArguments& arguments) {
  CLI::App& command = *app.add_subcommand("bench", "Measure a model's throughput, and the time per operator");
  add_job(command, arguments.job, arguments.inputs);
  command.add_option("--repeat", arguments.repeat, "Report the fastest of this many runs (default: 5)")->type_name("N");
  return command;
}

CLI::App& add_show(CLI::App& app, ShowArguments& arguments) {
  CLI::App& command = *app.add_subcommand("show", "Print a model's typed graph, or what a file holds");
  command.add_option("PATH", arguments.path, "An ONNX, .npy, .npz, .safetensors or NIfTI file")
      ->required()
      ->type_name("");
  command.add_flag("--json", arguments.json, "Print JSON");
  command.add_flag("--explain", arguments.explain, "Also say what is fused, what runs packed and what per sample");
  add_strict(command, arguments.strict);
  return command;
}

CLI::App& add_convert(CLI::App& app, ConvertArguments& arguments) {
  CLI::App& command = *app.add_subcommand("convert", "Write a model as standard ONNX, for other runtimes");
  command.add_option("MODEL", arguments.model, "An ONNX file")->required()->type_name("");
  command.add_option("-o,--output", arguments.output, "The file to write")->required()->type_name("OUT.onnx");
  command.add_flag("--external-weights", arguments.external_weights, "Put the weights in OUT.onnx.data");
  return command;
}

/// If the words are for this subcommand, takes its steps out of them and puts in what its --config holds.
void take_steps_for(const CLI::App& command, job::Options& job, std::vector<std::string>& words) {
  if (words.empty() || words.front() != command.get_name()) return;
  words.erase(words.begin());
  job.steps = take_steps(words, [&](const std::string& flag) {
    const CLI::Option* option = command.get_option_no_throw(flag);
    if (option == nullptr || option == command.get_help_ptr()) return FlagKind::unknown;
    return option->get_items_expected_max() == 0 ? FlagKind::bare : FlagKind::with_value;
  });
  words.insert(words.begin(), command.get_name());
}

RunArguments checked(RunArguments arguments) {
  if (arguments.folder.empty()) throw UsageError("-o: expected the name of a folder, got an empty one");
  check(arguments.job);
  return arguments;
}

BenchArguments checked(BenchArguments arguments) {
  if (arguments.repeat < 1) throw UsageError(fmt::format("--repeat: expected at least 1, got {}", arguments.repeat));
  check(arguments.job);
  return arguments;
}

}  // namespace

Request parse_command_line(std::vector<std::string> words) {
  CLI::App app("Runs ONNX models over samples of uneven sizes, without padding.", "serrate");
  app.set_version_flag("--version", "serrate " SERRATE_VERSION, "Print the version and exit");
  app.require_subcommand(0, 1);
  RunArguments run_arguments;
  ShowArguments show_arguments;
  BenchArguments bench_arguments;
  ConvertArguments convert_arguments;
  const CLI::App& run_command = add_run(app, run_arguments);
  const CLI::App& show_command = add_show(app, show_arguments);
  const CLI::App& bench_command = add_bench(app, bench_arguments);
  const CLI::App& convert_command = add_convert(app, convert_arguments);
  take_steps_for(run_command, run_arguments.job, words);
  take_steps_for(bench_command, bench_arguments.job, words);
  try {
    // CLI11 takes the words from the back.
    std::reverse(words.begin(), words.end());
    app.parse(words);
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text);
    return Notice{text.str()};
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  if (run_command.parsed()) return checked(std::move(run_arguments));
  if (show_command.parsed()) return show_arguments;
  if (bench_command.parsed()) return checked(std::move(bench_arguments));
  if (convert_command.parsed()) return convert_arguments;
  throw UsageError("expected a subcommand: run, show, bench or convert");
}

}  // namespace serrate::cli
