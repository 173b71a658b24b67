#include "job/sample_files.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "io/files.h"
#include "io/scan_files.h"

namespace serrate::job {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> visible_names(const fs::path& folder, std::error_code& error) {
  std::vector<std::string> names;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (!name.starts_with('.')) names.push_back(std::move(name));
  }
  std::sort(names.begin(), names.end());
  return names;
}

/// The sample of which the file is a channel, if its name has one of the endings.
std::optional<SampleFile> sample_of_channel(const SampleFile& file, const std::vector<std::string>& endings) {
  const io::SplitName split = io::split_name(file.path);
  const std::string name = fs::path(split.stem).filename();
  size_t longest = 0;
  for (const std::string& ending : endings) longest = std::max(longest, name.ends_with(ending) ? ending.size() : 0);
  if (longest == 0) return std::nullopt;
  const auto ending_in = [&](const std::string& path, const std::string& ending) {
    return path.substr(0, path.size() - split.extension.size() - longest) + ending + split.extension;
  };
  // If the names are nothing but the endings, as t1.nii and t2.nii are, the result is named after the first.
  SampleFile sample{ending_in(file.path, endings[0]),
                    ending_in(file.relative, longest == name.size() ? endings[0] : "")};
  for (size_t channel = 1; channel < endings.size(); ++channel) {
    sample.more_channels.push_back(ending_in(file.path, endings[channel]));
  }
  return sample;
}

void join_channels(FoundSamples& found, const std::vector<std::string>& endings, Reporter& reporter) {
  std::vector<SampleFile> samples;
  std::set<std::string> seen;
  std::vector<const SampleFile*> others;
  for (const SampleFile& file : found.files) {
    std::optional<SampleFile> sample = sample_of_channel(file, endings);
    if (!sample) others.push_back(&file);
    if (sample && seen.insert(sample->path).second) samples.push_back(std::move(*sample));
  }
  if (!others.empty() && samples.empty()) {
    reporter.fail(others[0]->path,
                  fmt::format("--channels: no name has one of the endings, such as {}", others[0]->path));
    ++found.failures;
  } else if (!others.empty()) {
    reporter.warn(fmt::format("ignoring {}{}, with none of the endings of --channels", others[0]->path,
                              others.size() > 1 ? fmt::format(" and {} more", others.size() - 1) : ""));
  }
  found.files = std::move(samples);
}

class Finder {
 public:
  Finder(Reporter& reporter, std::optional<FileIdentity> excluded) : reporter_(reporter), excluded_(excluded) {}

  void add(const fs::path& argument) {
    std::error_code error;
    const fs::file_status status = fs::status(argument, error);
    if (error) return refuse(argument, error.message());
    if (fs::is_directory(status)) return add_folder(argument);
    if (const std::optional<std::string_view> format = io::unreadable_scan_format(argument)) {
      return refuse_format(argument, *format);
    }
    if (io::find_format(argument) == nullptr) {
      return refuse(argument, fmt::format("expected a folder, or a name that ends in {}", io::known_extensions()));
    }
    const fs::path path = io::files_read(argument).front();
    found_.files.push_back({path, path.filename()});
  }

  FoundSamples finish() { return std::move(found_); }

 private:
  void refuse(const fs::path& path, std::string_view reason) {
    reporter_.fail(path, fmt::format("{}: {}", path.native(), reason));
    ++found_.failures;
  }

  void refuse_format(const fs::path& path, std::string_view format, int64_t more = 0) {
    refuse(path, fmt::format("Serrate cannot read {} files{}; convert them to NIfTI", format,
                             more > 0 ? fmt::format(", such as this and {} more in its folder", more) : ""));
  }

  void add_folder(const fs::path& folder) {
    const size_t files = found_.files.size();
    const int64_t failures = found_.failures;
    walk(folder, {});
    if (found_.files.size() == files && found_.failures == failures) {
      refuse(folder, fmt::format("this folder has no {} file", io::known_extensions()));
    }
  }

  void walk(const fs::path& folder, const fs::path& relative) {
    // A link back to an enclosing folder leads to no new sample.
    const std::optional<FileIdentity> identity = identify(folder);
    if (!enclosing_.insert(identity).second) return;
    std::error_code error;
    const std::vector<std::string> names = visible_names(folder, error);
    if (error) refuse(folder, error.message());
    // DICOM has a file for each slice, so a folder of them is reported once.
    std::vector<fs::path> slices;
    for (const std::string& name : names) {
      const fs::path path = folder / name;
      if (fs::is_directory(path, error)) {
        if (identify(path) != excluded_) walk(path, relative / name);
      } else if (io::find_format(path) != nullptr) {
        if (io::files_read(path).front() == path.native()) found_.files.push_back({path, relative / name});
      } else if (const std::optional<std::string_view> format = io::unreadable_scan_format(path)) {
        *format == "DICOM" ? slices.push_back(path) : refuse_format(path, *format);
      }
    }
    if (!slices.empty()) refuse_format(slices[0], "DICOM", std::ssize(slices) - 1);
    enclosing_.erase(identity);
  }

  Reporter& reporter_;
  std::optional<FileIdentity> excluded_;
  std::set<std::optional<FileIdentity>> enclosing_;
  FoundSamples found_;
};

}  // namespace

std::optional<FileIdentity> identify(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return FileIdentity{status.st_dev, status.st_ino};
}

FoundSamples find_samples(const std::vector<std::string>& arguments, const Options& options, Reporter& reporter,
                          std::optional<FileIdentity> excluded) {
  Finder finder(reporter, excluded);
  for (const std::string& argument : arguments) finder.add(argument);
  FoundSamples found = finder.finish();
  if (!options.channels.empty()) join_channels(found, options.channels, reporter);
  return found;
}

}  // namespace serrate::job
