#include "job/result_folder.h"

#include <algorithm>
#include <cctype>
#include <cerrno>

#include "base/fail.h"
#include "base/plain_text.h"
#include "io/nifti/nifti.h"
#include "io/nifti/nifti_names.h"
#include "io/png.h"

namespace serrate::job {
namespace {

namespace fs = std::filesystem;

/// In bytes, of the 255 that the name of a file can have.
constexpr size_t longest_output_name = 100;

void create_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  errno = error.value();
  if (error) fail_os("create the folder", folder.native());
}

[[noreturn]] void fail_taken(const fs::path& path, const SampleFile& owner) {
  fail(ErrorKind::value, "its result \"{}\" would replace that of \"{}\"", path.native(), owner.path);
}

/// NumPy's files hold no record of the steps, no geometry and no bfloat16, each of whose values float32 holds.
Tensor storable(Tensor y, const fs::path& path) {
  const std::string_view extension = io::format_of(path).extension;
  if (extension != ".npy" && extension != ".npz") return y;
  y.meta().clear();
  y.set_affine(std::nullopt);
  return y.dtype() == DType::bfloat16 ? y.astype(DType::float32) : y;
}

/// The name of an output may hold anything, slashes too, and be longer than that of a file can.
std::string suffix_for(const std::string& name) {
  const bool is_plain = plain_text(name) == name;
  const auto continues_character = [](unsigned char byte) { return (byte & 0xc0) == 0x80; };
  std::string suffix = "_";
  for (const unsigned char byte : name) {
    if (suffix.size() > longest_output_name && !(is_plain && continues_character(byte))) break;
    const bool stays = byte < 0x80 ? std::isalnum(byte) != 0 || byte == '-' || byte == '.' : is_plain;
    suffix += stays ? static_cast<char>(byte) : '_';
  }
  return suffix;
}

std::vector<std::string> suffixes_for(const std::vector<ValueInfo>& outputs) {
  if (outputs.size() == 1) return {""};
  std::vector<std::string> suffixes;
  std::set<std::string> taken;
  for (const ValueInfo& output : outputs) {
    std::string suffix = suffix_for(output.name);
    while (!taken.insert(suffix).second) suffix += fmt::format("_{}", suffixes.size() + 1);
    suffixes.push_back(std::move(suffix));
  }
  return suffixes;
}

}  // namespace

ResultFolder::ResultFolder(const std::string& folder, std::span<const SampleFile> samples, const Job& job)
    : folder_(folder), job_(job), suffixes_(suffixes_for(job.outputs())) {
  create_folder(folder_);
  const auto protect = [&](const std::string& path) {
    if (const auto identity = identify(path)) inputs_.insert(*identity);
  };
  const auto protect_with_partner = [&](const std::string& path) {
    protect(path);
    if (io::is_nifti(path)) protect(io::NiftiName(path).find_partner().value_or(""));
  };
  protect(job.options().model);
  for (const SampleFile& sample : samples) {
    protect_with_partner(sample.path);
    std::for_each(sample.more_channels.begin(), sample.more_channels.end(), protect_with_partner);
  }
}

std::vector<fs::path> ResultFolder::paths_for(const SampleFile& sample) const {
  fs::path path = folder_ / sample.relative;
  if (!io::is_nifti(path)) {
    if (suffixes_.size() > 1 && !io::format_of(path).holds_dictionaries) path.replace_extension(".npz");
    return {path};
  }
  const io::NiftiName name(path);
  std::vector<fs::path> paths;
  for (size_t output = 0; output < suffixes_.size(); ++output) {
    paths.emplace_back(name.stem + suffixes_[output] + (job_.is_volume(output) ? name.extension : ".npy"));
  }
  if (job_.options().preview) paths.emplace_back(name.stem + ".png");
  return paths;
}

std::vector<fs::path> ResultFolder::files_for(const SampleFile& sample) const {
  std::vector<fs::path> files;
  for (const fs::path& path : paths_for(sample)) {
    files.push_back(path);
    if (!io::is_nifti(path)) continue;
    if (const io::NiftiName name(path); name.part != io::NiftiName::Part::whole) files.emplace_back(name.partner());
  }
  return files;
}

void ResultFolder::take_file(const fs::path& path, const SampleFile& sample) {
  const std::optional<FileIdentity> identity = identify(path);
  if (!identity) return;
  if (inputs_.contains(*identity)) fail(ErrorKind::value, "its result \"{}\" would replace an input", path.native());
  const SampleFile* owner = file_owners_.emplace(*identity, &sample).first->second;
  if (owner != &sample) fail_taken(path, *owner);
}

ResultFolder::Claim ResultFolder::claim(const SampleFile& sample) {
  bool exists = true;
  for (const fs::path& path : files_for(sample)) {
    std::error_code error;
    const fs::path resolved = fs::weakly_canonical(path, error);
    const auto [owner, is_new] = path_owners_.emplace(error ? path : resolved, &sample);
    if (!is_new) {
      if (owner->second != &sample && identify(owner->second->path) == identify(sample.path)) return Claim::repeated;
      fail_taken(path, *owner->second);
    }
    take_file(path, sample);
    exists = exists && fs::is_regular_file(path, error);
  }
  return exists ? Claim::exists : Claim::absent;
}

void ResultFolder::write(const SampleFile& sample, const Result& result) const {
  const std::vector<fs::path> paths = paths_for(sample);
  io::Dictionary tensors = result.outputs;
  if (io::format_of(paths[0]).holds_dictionaries) {
    // The samples of a batch have nothing but their metadata to tell them apart.
    for (auto& [name, y] : tensors) y = job_.options().batch ? y : storable(y, paths[0]);
    return io::write(paths[0], tensors);
  }
  for (size_t output = 0; output < tensors.size(); ++output) {
    io::write(paths[output], storable(tensors[output].second, paths[output]));
  }
  if (result.preview) io::write_png(paths.back(), *result.preview);
}

void ResultFolder::save(const SampleFile& sample, const Result& result) {
  const std::vector<fs::path> files = files_for(sample);
  create_folder(files[0].parent_path());
  for (const fs::path& file : files) take_file(file, sample);
  std::vector<fs::path> fresh;
  for (const fs::path& file : files) {
    std::error_code error;
    if (!fs::exists(fs::symlink_status(file, error))) fresh.push_back(file);
    // The system may give the replaced file's identity to a later one.
    if (const std::optional<FileIdentity> replaced = identify(file)) file_owners_.erase(*replaced);
  }
  try {
    write(sample, result);
  } catch (...) {
    std::error_code error;
    for (const fs::path& file : fresh) fs::remove(file, error);
    throw;
  }
  for (const fs::path& file : files) take_file(file, sample);
}

}  // namespace serrate::job
