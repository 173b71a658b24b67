// This is the only file that includes CLI11, which is slow to compile.

#include "command_line.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <sstream>

#include "job/option_list.h"
#include "job/option_table.h"
#include "words.h"

namespace serrate::cli {
namespace {

/// `take_options` reads a job's options and --config, so CLI11 only lists them in the help.
void add_job(CLI::App& command, JobArguments& arguments, JobCommand kind) {
  command.add_option("MODEL", arguments.model, "An ONNX file")->required()->type_name("");
  command
      .add_option("INPUT", arguments.inputs,
                  "Samples (.npy, .npz, .safetensors, NIfTI, NRRD, MetaImage or DICOM), or folders of them")
      ->required()
      ->type_name("");
  constexpr std::array headings = {"Options", "Before the model, in the order typed", "Windows",
                                   "After the model, in this order, and cleaning steps as typed"};
  for (const job::OptionSpec& spec : job::option_table()) {
    if (!takes_option(kind, spec)) continue;
    const std::string flag = fmt::format("--{}", spec.name);
    CLI::Option* option = spec.value.empty() ? command.add_flag(flag) : command.add_option(flag);
    option->description(std::string(spec.help))->group(headings.at(static_cast<size_t>(spec.group)));
    if (!spec.value.empty()) option->type_name(std::string(spec.value));
  }
  command.add_option("--config")->description("Read further flags from this file")->type_name("FILE");
}

CLI::App& add_run(CLI::App& app, RunArguments& arguments) {
  CLI::App& command = *app.add_subcommand("run", "Run a model on each sample, and save the results");
  command.add_option("-o,--output-dir", arguments.folder, "The folder for the results")
      ->required()
      ->type_name("DIR")
      ->take_last();
  add_job(command, arguments, JobCommand::run);
  return command;
}

CLI::App& add_bench(CLI::App& app, BenchArguments& arguments) {
  CLI::App& command = *app.add_subcommand("bench", "Measure a model's throughput, and the time per operator");
  add_job(command, arguments, JobCommand::bench);
  command.add_option("--repeat", arguments.repeat, "Report the fastest of this many runs (default: 5)")
      ->type_name("N")
      ->take_last();
  command
      .add_flag("--compare", arguments.compare, "Run each precision, and print its speed and its distance from float32")
      ->take_last();
  return command;
}

CLI::App& add_show(CLI::App& app, ShowArguments& arguments) {
  CLI::App& command = *app.add_subcommand("show", "Print a model's typed graph and pipeline, or what a file holds");
  command.add_option("PATH", arguments.path, "An ONNX file, or a sample of any kind that run reads")
      ->required()
      ->type_name("");
  command.add_flag("--json", arguments.json, "Print JSON");
  command.add_flag("--explain", arguments.explain, "Also say what is fused, what runs packed and what per sample");
  command.add_flag("--strict", arguments.strict, "Refuse a model that needs repairs");
  command.add_option("--device", arguments.device, "Explain the plan for cpu (the default), cuda or cuda:N")
      ->type_name("NAME");
  command.add_option("--precision", arguments.precision, "Explain the plan for this precision")->type_name("TYPE");
  return command;
}

CLI::App& add_convert(CLI::App& app, ConvertArguments& arguments) {
  CLI::App& command = *app.add_subcommand("convert", "Write a model as standard ONNX, and give it a pipeline");
  command.add_option("MODEL", arguments.model, "An ONNX file")->required()->type_name("");
  command.add_option("-o,--output", arguments.output, "The file to write")->required()->type_name("OUT.onnx");
  command.add_flag("--external-weights", arguments.external_weights, "Put the weights in OUT.onnx.data");
  command.add_option("--config", arguments.config, "Store the flags in this file as the model's pipeline")
      ->type_name("FILE");
  return command;
}

RunArguments checked(RunArguments arguments) {
  if (arguments.folder.empty()) throw UsageError("-o: expected the name of a folder, got an empty one");
  job::make_options(arguments.model, arguments.options);
  return arguments;
}

BenchArguments checked(BenchArguments arguments) {
  if (arguments.repeat < 1) throw UsageError(fmt::format("--repeat: expected at least 1, got {}", arguments.repeat));
  job::make_options(arguments.model, arguments.options);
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
  if (!words.empty() && words[0] == "run") run_arguments.options = take_options(words, JobCommand::run);
  if (!words.empty() && words[0] == "bench") bench_arguments.options = take_options(words, JobCommand::bench);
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
