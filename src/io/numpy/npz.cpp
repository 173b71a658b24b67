#include "io/numpy/npz.h"

#include <zip.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <set>

#include "base/fail.h"
#include "io/atomic_file.h"
#include "io/numpy/npy.h"
#include "io/reading.h"
#include "io/stored/plain_values.h"
#include "io/stored/stored.h"

namespace serrate::io {
namespace {

constexpr std::string_view member_extension = ".npy";
constexpr std::string_view lone_tensor_comment = "serrate: one tensor";
constexpr size_t longest_name = UINT16_MAX - member_extension.size();
/// libzip 1.7 counts the bytes of one read from a compressed member in 32 bits.
constexpr size_t largest_read = size_t{1} << 30;
/// Parsing JSON takes up to 50 times its size in memory, so a small file must not decompress to a huge text.
constexpr zip_uint64_t description_ratio = 16;
constexpr zip_uint64_t free_description = zip_uint64_t{1} << 24;
/// 1 January 1980, the first day that zip knows: the same tensors give the same file.
constexpr zip_uint16_t fixed_date = 1 << 5 | 1;

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using Member = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

class ZipError {
 public:
  ZipError() { zip_error_init(&error_); }
  ~ZipError() { zip_error_fini(&error_); }
  ZipError(const ZipError&) = delete;
  ZipError& operator=(const ZipError&) = delete;

  zip_error_t* get() { return &error_; }

 private:
  zip_error_t error_{};
};

std::string description_member() { return fmt::format("{}{}", reserved_name, member_extension); }

[[noreturn]] void fail_to_read(zip_error_t* error) {
  fail(ErrorKind::value, "the zip archive is damaged, cut off or unsupported ({})", zip_error_strerror(error));
}

[[noreturn]] void fail_to_write(zip_error_t* error, const std::filesystem::path& path) {
  if (zip_error_system_type(error) != ZIP_ET_SYS) fail(ErrorKind::value, "{}", zip_error_strerror(error));
  errno = zip_error_code_system(error) != 0 ? zip_error_code_system(error) : EIO;
  fail_os("write", path.native());
}

/// Takes over `source`, which may be null. Returns null and sets `error` on failure.
Archive open_archive(zip_source_t* source, int flags, ZipError& error) {
  Archive archive(source != nullptr ? zip_open_from_source(source, flags, error.get()) : nullptr, zip_discard);
  if (!archive) zip_source_free(source);
  return archive;
}

/// Reads until `out` is full or the member ends, and returns how many bytes came.
size_t read_some(zip_file_t* member, std::span<std::byte> out) {
  size_t filled = 0;
  while (filled < out.size()) {
    const zip_int64_t count = zip_fread(member, out.data() + filled, std::min(out.size() - filled, largest_read));
    if (count < 0) fail_to_read(zip_file_get_error(member));
    if (count == 0) break;
    filled += count;
  }
  return filled;
}

Tensor read_member(zip_t* archive, const zip_stat_t& entry) {
  const Member member(zip_fopen_index(archive, entry.index, 0), zip_fclose);
  if (!member) fail_to_read(zip_get_error(archive));
  Tensor tensor = decode_npy(static_cast<int64_t>(entry.size), [&](std::span<std::byte> out) {
    if (read_some(member.get(), out) < out.size()) fail(ErrorKind::value, "it is shorter than the archive says");
  });
  // libzip compares the checksum only when a read meets the member's end.
  std::array<std::byte, 1> extra{};
  if (read_some(member.get(), extra) > 0) fail(ErrorKind::value, "it is longer than its header says");
  return tensor;
}

bool holds_lone_tensor(zip_t* archive) {
  const char* comment = zip_get_archive_comment(archive, nullptr, ZIP_FL_ENC_RAW);
  return comment != nullptr && comment == lone_tensor_comment && zip_get_num_entries(archive, 0) == 1;
}

/// The list of members. Throws if they claim more bytes than a file of this size can hold.
std::vector<zip_stat_t> list_members(zip_t* archive, zip_uint64_t file_size) {
  check_array_count(zip_get_num_entries(archive, 0));
  std::vector<zip_stat_t> entries(zip_get_num_entries(archive, 0));
  zip_uint64_t left = file_size;
  for (size_t index = 0; index < entries.size(); ++index) {
    zip_stat_t& entry = entries[index];
    if (zip_stat_index(archive, index, 0, &entry) != 0) fail_to_read(zip_get_error(archive));
    if (entry.comp_size > left) fail(ErrorKind::value, "it is damaged: its members overlap, or reach past its end");
    left -= entry.comp_size;
    const bool is_description = entry.name == reserved_name || entry.name == description_member();
    zip_uint64_t most = entry.comp_size * (entry.comp_method == ZIP_CM_STORE ? 1 : highest_deflate_ratio);
    if (is_description) most = std::min(most, free_description + file_size * description_ratio);
    if (entry.size > most) {
      fail(ErrorKind::value, "expected the {} bytes of its member {} to expand to at most {}, and it claims {}",
           entry.comp_size, in_quotes(entry.name), most, entry.size);
    }
  }
  return entries;
}

Dictionary read_members(zip_t* archive, std::span<const zip_stat_t> entries, const NameFilter& wanted) {
  Dictionary tensors;
  std::set<std::string> names;
  for (const zip_stat_t& entry : entries) {
    std::string name = entry.name;
    // macOS adds such a folder to what it zips.
    if (name.ends_with('/') || name.starts_with("__MACOSX/._")) continue;
    if (name.ends_with(member_extension)) name.resize(name.size() - member_extension.size());
    if (!names.insert(name).second) fail(ErrorKind::value, "it has two arrays named {}", in_quotes(name));
    if (wanted && !wanted(name)) continue;
    with_context("array " + in_quotes(name), [&] { tensors.emplace_back(name, read_member(archive, entry)); });
  }
  return tensors;
}

std::vector<EncodedNpy> encode_members(const Dictionary& tensors) {
  check_array_count(std::ssize(tensors));
  std::vector<EncodedNpy> members;
  for (const auto& [name, tensor] : tensors) {
    const auto is_control = [](unsigned char letter) { return letter < ' '; };
    if (name.size() > longest_name || std::any_of(name.begin(), name.end(), is_control)) {
      fail(ErrorKind::value, "expected names of at most {} bytes, without control characters, got {}", longest_name,
           in_quotes(name));
    }
    members.push_back(encode_npy(tensor));
  }
  return members;
}

/// The archive reads `member` when it is closed.
bool add_member(zip_t* archive, const std::string& name, EncodedNpy& member) {
  const std::array<zip_buffer_fragment_t, 2> parts = {{
      {reinterpret_cast<zip_uint8_t*>(member.header.data()), member.header.size()},
      {reinterpret_cast<zip_uint8_t*>(member.values.get()), member.values_size},
  }};
  zip_source_t* source = zip_source_buffer_fragment(archive, parts.data(), member.values_size > 0 ? 2 : 1, 0);
  if (source == nullptr) return false;
  const zip_int64_t index =
      zip_file_add(archive, (name + std::string(member_extension)).c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) zip_source_free(source);
  return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(archive, index, 0, fixed_date, 0) == 0;
}

void write_members(const std::filesystem::path& path, const Dictionary& tensors, std::string_view comment) {
  std::vector<EncodedNpy> members = encode_members(tensors);
  AtomicFile file(path);
  ZipError error;
  Archive archive = open_archive(zip_source_file_create(file.temporary_path().c_str(), 0, -1, error.get()),
                                 ZIP_CREATE | ZIP_TRUNCATE, error);
  if (!archive) fail_to_write(error.get(), path);
  bool written = zip_set_archive_comment(archive.get(), comment.data(), comment.size()) == 0;
  for (size_t index = 0; written && index < members.size(); ++index) {
    written = add_member(archive.get(), tensors[index].first, members[index]);
  }
  if (!written || zip_close(archive.get()) != 0) fail_to_write(zip_get_error(archive.get()), path);
  static_cast<void>(archive.release());  // zip_close has freed it.
  file.commit();
}

/// libzip deletes an archive without members instead of writing it. Such a one is just its closing record.
void write_empty_archive(const std::filesystem::path& path) {
  constexpr std::array<char, 22> record = {'P', 'K', 5, 6};
  AtomicFile file(path);
  file.write(std::as_bytes(std::span(record)));
  file.commit();
}

}  // namespace

Contents read_npz(const std::filesystem::path& path, const NameFilter& wanted) {
  const MappedFile file = map_file(path);
  // libzip would take this for an archive without members.
  if (file.size == 0) fail(ErrorKind::value, "it is empty");
  ZipError error;
  const Archive archive =
      open_archive(zip_source_buffer_create(file.data.get(), file.size, 0, error.get()), ZIP_RDONLY, error);
  if (!archive) fail_to_read(error.get());
  const std::vector<zip_stat_t> entries = list_members(archive.get(), file.size);
  if (zip_name_locate(archive.get(), description_member().c_str(), 0) >= 0) {
    return put_together(read_members(archive.get(), entries, {}), std::nullopt, wanted);
  }
  if (!holds_lone_tensor(archive.get())) return read_members(archive.get(), entries, wanted);
  const Dictionary tensors = read_members(archive.get(), entries, {});
  if (tensors.empty()) fail(ErrorKind::value, "expected one array, got none");
  return tensors.front().second;
}

void write_npz(const std::filesystem::path& path, const Contents& contents) {
  Stored stored = take_apart(contents, false);
  if (stored.arrays.empty()) return write_empty_archive(path);
  if (stored.needs_description) stored.add_description_as_array();
  write_members(path, stored.arrays, std::holds_alternative<Tensor>(contents) ? lone_tensor_comment : "");
}

}  // namespace serrate::io
