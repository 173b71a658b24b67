// The job behind `serrate run`, in the two halves that `serrate.dask` gives to different processes.

#include "job.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "base/parallel.h"
#include "base/plain_text.h"
#include "job/run.h"
#include "meta_values.h"

namespace serrate::python {
namespace {

using namespace nb::literals;
using Kind = MetaValue::Kind;

/// Keeps what a terminal would show.
struct Messages : job::Reporter {
  void warn(std::string_view message) override { warnings.emplace_back(plain_text(message)); }
  void fail(const std::string& path, std::string_view message) override {
    failures.emplace_back(path, plain_text(message));
  }

  MetaValue::Dict report(const job::Summary& summary) const {
    return {{"saved", summary.saved},
            {"skipped", summary.skipped},
            {"ending", summary.ending},
            {"failed", failures},
            {"warnings", warnings}};
  }

  MetaValue::List warnings;
  MetaValue::Dict failures;
};

/// A value as it would be typed after its flag.
std::string typed(const MetaValue& value) {
  if (value.kind() == Kind::text) return value.text();
  if (value.kind() == Kind::real) return fmt::format("{}", value.real());
  if (value.kind() != Kind::list && value.kind() != Kind::tuple)
    return value.kind() == Kind::boolean ? "" : value.str();
  std::string text;
  for (const MetaValue& item : value.items()) text += (text.empty() ? "" : ",") + typed(item);
  return text;
}

std::vector<std::string> words_in(const MetaValue& value) {
  std::vector<std::string> words(1);
  for (const char letter : typed(value)) {
    if (letter == ',') {
      words.emplace_back();
    } else {
      words.back() += letter;
    }
  }
  return words;
}

double number_in(const MetaValue& value) {
  return value.kind() == Kind::integer ? static_cast<double>(value.integer()) : value.real();
}

bool take_window_option(std::optional<Window>& window, const std::string& name, const MetaValue& value) {
  if (name != "window" && name != "overlap" && name != "blend" && name != "margin") return false;
  Window& own = window ? *window : window.emplace();
  if (name == "overlap") {
    own.overlap = number_in(value);
  } else if (name == "blend") {
    own.blend = value.text();
  } else if (name == "margin" && value.kind() == Kind::text) {
    own.margin = value.text();
  } else if (name == "margin") {
    own.margin = value.integer();
  } else {
    const MetaValue sizes = value.kind() == Kind::integer ? MetaValue(MetaValue::List(1, value)) : value;
    for (const MetaValue& size : sizes.items()) own.size.push_back(size.integer());
  }
  return true;
}

void take_option(job::Options& options, std::string name, const MetaValue& value) {
  job::Finishing& finishing = options.finishing;
  const std::map<std::string_view, bool*> flags = {{"argmax", &finishing.argmax},
                                                   {"batch", &options.batch},
                                                   {"largest_component", &finishing.largest_component},
                                                   {"preview", &options.preview},
                                                   {"restore", &finishing.restore},
                                                   {"sigmoid", &finishing.sigmoid},
                                                   {"softmax", &finishing.softmax},
                                                   {"strict", &options.strict}};
  if (const auto flag = flags.find(name); flag != flags.end()) {
    *flag->second = value.boolean();
  } else if (name == "no_restore") {
    finishing.restore = !value.boolean();
  } else if (name == "precision") {
    options.precision = value.text();
  } else if (name == "threshold") {
    finishing.threshold = number_in(value);
  } else if (name == "outputs" || name == "channels") {
    (name == "outputs" ? options.outputs : options.channels) = words_in(value);
  } else if (!take_window_option(options.window, name, value)) {
    std::replace(name.begin(), name.end(), '_', '-');
    if (job::find_step_flag(name) == nullptr) fail(ErrorKind::type, "serrate run has no such option");
    if (value.kind() != Kind::boolean || value.boolean()) options.steps.push_back({name, typed(value)});
  }
}

job::Options to_options(nb::handle model, const nb::dict& given) {
  job::Options options{.model = from_text(model)};
  for (const auto [key, object] : given) {
    const std::string name = from_text(key);
    try {
      if (!object.is_none()) take_option(options, name, to_meta_value(object, name));
    } catch (const Error& error) {
      fail(ErrorKind::type, "option {}={}: {}", name, nb::repr(object).c_str(), error.what());
    }
  }
  return options;
}

std::vector<std::string> texts_in(const MetaValue& list) {
  std::vector<std::string> texts;
  for (const MetaValue& item : list.items()) texts.push_back(item.text());
  return texts;
}

class SharedJob {
 public:
  SharedJob(nb::handle model, const nb::dict& options) : job_(load(to_options(model, options), loading_)) {}

  /// Finds the samples and claims their results. Those left to do come as (paths, relative path).
  MetaValue plan(const std::vector<std::string>& inputs, const std::string& folder, bool resume) const {
    Messages messages = loading_;
    const job::FoundSamples found = find_samples(inputs, job_.options(), messages, job::identify(folder));
    job::ResultFolder results(folder, found.files, job_);
    job::Summary summary;
    MetaValue::List pending;
    for (const size_t position : claim_results(results, found.files, resume, messages, summary)) {
      const job::SampleFile& file = found.files[position];
      MetaValue::List paths{file.path};
      paths.insert(paths.end(), file.more_channels.begin(), file.more_channels.end());
      pending.emplace_back(MetaValue::Tuple{{std::move(paths), file.relative}});
    }
    MetaValue::Dict report = messages.report(summary);
    report.emplace_back("pending", std::move(pending));
    return report;
  }

  /// Does some of those. Each call has a copy of the job, with the one model, so several threads may make one.
  MetaValue run(const MetaValue& samples, const std::string& folder, int threads) const {
    check_thread_count(threads);
    const ThreadScope scope(threads);
    std::vector<job::SampleFile> files;
    for (const MetaValue& sample : samples.items()) {
      const std::vector<std::string> paths = texts_in(sample.items().at(0));
      files.push_back({paths.at(0), sample.items().at(1).text(), {paths.begin() + 1, paths.end()}});
    }
    std::vector<size_t> all(files.size());
    std::iota(all.begin(), all.end(), 0);
    job::Job own = job_;
    job::ResultFolder results(folder, files, own);
    Messages messages;
    job::Summary summary;
    run_samples(own, results, files, all, {}, messages, summary);
    return messages.report(summary);
  }

 private:
  static job::Job load(const job::Options& options, Messages& messages) try {
    return without_gil([&] { return job::Job(options, messages); });
  } catch (const job::UsageError& error) {
    fail(ErrorKind::value, "{}", error.what());
  }

  Messages loading_;
  job::Job job_;
};

nb::object plan(const SharedJob& job, nb::handle inputs, nb::handle folder, bool resume) {
  return from_meta_value(without_gil([&, paths = texts_in(to_meta_value(inputs, "inputs")), out = from_text(folder)] {
    return job.plan(paths, out, resume);
  }));
}

nb::object run_job(const SharedJob& job, nb::handle samples, nb::handle folder, int threads) {
  return from_meta_value(without_gil([&, files = to_meta_value(samples, "samples"), out = from_text(folder)] {
    return job.run(files, out, threads);
  }));
}

}  // namespace

void bind_job(nb::module_& module) {
  nb::class_<SharedJob>(module, "Job")
      .def(nb::init<nb::handle, const nb::dict&>(), "model"_a, "options"_a)
      .def("plan", plan,
           nb::sig("def plan(self, inputs: list[str], folder: str, resume: bool, /) -> dict[str, typing.Any]"))
      .def("run", run_job,
           nb::sig("def run(self, samples: object, folder: str, threads: int, /) -> dict[str, typing.Any]"));
}

}  // namespace serrate::python
