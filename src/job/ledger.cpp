#include "job/ledger.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <span>
#include <thread>
#include <utility>

#include "base/fail.h"
#include "base/plain_text.h"
#include "io/atomic_file.h"

namespace serrate::job {
namespace {

constexpr std::string_view ledger_name = ".serrate-ledger.jsonl";
constexpr std::string_view ledger_header = "{\"format\":\"serrate ledger\",\"version\":1}\n";
/// Far more than two paths can take. The rest of a longer line is not kept in memory.
constexpr size_t longest_ledger_line = 1 << 17;
constexpr int64_t ledger_block_bytes = 1 << 16;
/// The file is rewritten once it has this many lines for each name and a thousand more. At most two of each stay.
constexpr size_t most_lines_for_a_name = 4;
constexpr int most_ledger_openings = 100;

std::string line_for(const std::string& result, const LedgerEntry& entry) {
  return fmt::format(
      "{{\"result\":{},\"fingerprint\":\"{}\",\"source\":{},\"source_fingerprint\":\"{}\",\"job\":\"{}\"}}\n",
      nlohmann::json(result).dump(), entry.fingerprint.hex(), nlohmann::json(entry.source).dump(),
      entry.source_fingerprint.hex(), entry.job.hex());
}

/// Empty if the line has no such field.
std::string text_field(const nlohmann::json& line, const char* key) {
  const auto found = line.find(key);
  return found != line.end() && found->is_string() ? found->get<std::string>() : "";
}

/// NFS passes these locks on to its server, and brings a client's view of the file up to date when it takes one.
bool set_file_lock(int descriptor, int16_t type) {
  struct flock whole {};
  whole.l_type = type;
  return fcntl(descriptor, F_OFD_SETLK, &whole) == 0;
}

/// Polls, since a blocking call would not notice a stop request. On a file system without locks it goes on without one:
/// runs at the same time may then lose each other's entries, which only makes a later run refuse to replace those
/// files.
void wait_for_file_lock(int descriptor, int16_t type, const std::stop_token& stop) {
  constexpr std::chrono::microseconds longest_pause(10'000);
  std::chrono::microseconds pause(100);
  while (!set_file_lock(descriptor, type) && (errno == EAGAIN || errno == EACCES || errno == EINTR)) {
    if (stop.stop_requested()) fail(ErrorKind::stopped, "interrupted");
    std::this_thread::sleep_for(pause);
    pause = std::min(2 * pause, longest_pause);
  }
}

/// Whoever may save results in a shared folder must be able to add to its ledger.
void share_like_folder(int descriptor, const std::string& folder) {
  struct stat own {};
  struct stat enclosing {};
  if (fstat(descriptor, &own) != 0 || stat(folder.c_str(), &enclosing) != 0) return;
  const mode_t writers = enclosing.st_mode & (S_IWOTH | (own.st_gid == enclosing.st_gid ? S_IWGRP : 0));
  if ((enclosing.st_mode & S_ISVTX) == 0) fchmod(descriptor, (own.st_mode & 0777) | writers);
}

}  // namespace

std::string ledger_text(std::string_view path) {
  // Doubling the backslashes keeps a name that spells "\xff" apart from one that holds that byte.
  std::string doubled;
  for (const char letter : path) doubled.append(letter == '\\' ? 2 : 1, letter);
  return plain_text(doubled);
}

Ledger::Ledger(const std::string& folder) : folder_(folder), path_(std::filesystem::path(folder) / ledger_name) {
  open_file(false);
}

Ledger::~Ledger() { close_file(); }

bool Ledger::open_file(bool to_add) {
  // Following a link would let whoever prepared the folder have us write to some other file.
  constexpr int flags = O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
  descriptor_ = open(path_.c_str(), flags | O_RDWR | O_APPEND | (to_add ? O_CREAT : 0), 0666);
  write_error_ = descriptor_ < 0 ? errno : 0;
  if (descriptor_ < 0 && !to_add) descriptor_ = open(path_.c_str(), flags | O_RDONLY);
  if (descriptor_ < 0 && !to_add && (errno == ENOENT || errno == ENOTDIR)) return false;
  if (descriptor_ < 0) fail_os("open the ledger", path_);
  try {
    check_version();
  } catch (const Error&) {
    close_file();
    throw;
  }
  return true;
}

void Ledger::close_file() {
  if (descriptor_ < 0) return;
  // Closing alone would leave the lock with any child that was forked meanwhile.
  set_file_lock(descriptor_, F_UNLCK);
  close(std::exchange(descriptor_, -1));
  index_ = {};
  added_until_ = 0;
}

void Ledger::check_version() const {
  std::string start(1024, '\0');
  const ssize_t count = pread(descriptor_, start.data(), start.size(), 0);
  if (count < 0) fail_os("read the ledger", path_);
  start.resize(std::min<size_t>(count, start.find('\n')));
  const nlohmann::json header = nlohmann::json::parse(start, nullptr, false);
  if (text_field(header, "format") != "serrate ledger") return;
  const auto version = header.find("version");
  if (version == header.end() || !version->is_number_integer() || *version <= 1) return;
  fail(ErrorKind::value, "the ledger \"{}\" has version {}, which needs a newer Serrate; or choose another folder",
       path_, version->dump());
}

void Ledger::lock_file(bool to_add, const std::stop_token& stop) {
  if (to_add && write_error_ != 0) close_file();
  for (int attempt = 0; descriptor_ >= 0 || open_file(to_add); ++attempt) {
    wait_for_file_lock(descriptor_, write_error_ == 0 ? F_WRLCK : F_RDLCK, stop);
    struct stat status {};
    // Another run may have compacted the ledger, which puts a new file in its place.
    const bool is_current = fstat(descriptor_, &status) == 0 && status.st_size >= index_.bytes &&
                            identify(path_) == FileIdentity{status.st_dev, status.st_ino};
    if (is_current) {
      size_ = status.st_size;
      // A folder that was copied with hard links needs a ledger of its own.
      const bool is_due = status.st_nlink > 1 || index_.lines > most_lines_for_a_name * index_.entries.size() + 1000;
      if (!to_add || !is_due || !may_compact_ || attempt > 0) return;
      compact();
    }
    close_file();
    if (attempt == most_ledger_openings) fail(ErrorKind::os, "the ledger \"{}\" keeps being replaced", path_);
  }
  size_ = 0;
}

void Ledger::read_new_lines() {
  std::string block(std::min(size_ - index_.bytes, ledger_block_bytes), '\0');
  while (index_.bytes < size_) {
    const ssize_t count =
        pread(descriptor_, block.data(), std::min(size_ - index_.bytes, ledger_block_bytes), index_.bytes);
    if (count < 0) fail_os("read the ledger", path_);
    if (count == 0) return;
    index_.bytes += count;
    for (std::string_view rest(block.data(), count); !rest.empty();) {
      const size_t end = rest.find('\n');
      if (index_.unfinished_line.size() < longest_ledger_line) index_.unfinished_line += rest.substr(0, end);
      if (end == std::string_view::npos) break;
      remember(std::exchange(index_.unfinished_line, {}));
      rest.remove_prefix(end + 1);
    }
  }
}

/// A line that is damaged or cut off is passed over. Its file then counts as someone else's, which is the safe side.
void Ledger::remember(std::string_view line) {
  ++index_.lines;
  if (!line.starts_with('{')) return;
  const nlohmann::json fields = nlohmann::json::parse(line, nullptr, false);
  const std::optional<Fingerprint> content = Fingerprint::from_hex(text_field(fields, "fingerprint"));
  const std::optional<Fingerprint> source = Fingerprint::from_hex(text_field(fields, "source_fingerprint"));
  const std::optional<Fingerprint> job = Fingerprint::from_hex(text_field(fields, "job"));
  if (!content || !source || !job) return;
  std::vector<LedgerEntry>& entries = index_.entries[text_field(fields, "result")];
  if (entries.size() == 2) entries.erase(entries.begin());
  entries.push_back({*content, text_field(fields, "source"), *source, *job});
}

const LedgerEntry* Ledger::remembered(const std::string& result, const Fingerprint& content) const {
  const auto named = index_.entries.find(result);
  if (named == index_.entries.end()) return nullptr;
  const auto found = std::find_if(named->second.rbegin(), named->second.rend(),
                                  [&](const LedgerEntry& entry) { return entry.fingerprint == content; });
  return found == named->second.rend() ? nullptr : &*found;
}

void Ledger::append(std::string lines) {
  if (size_ == 0) {
    share_like_folder(descriptor_, folder_);
    lines.insert(0, ledger_header);
  } else if (char last = 0; size_ != added_until_ && (pread(descriptor_, &last, 1, size_ - 1) != 1 || last != '\n')) {
    // A run was killed in the middle of a line.
    lines.insert(0, "\n");
  }
  for (std::string_view rest = lines; !rest.empty();) {
    const ssize_t count = write(descriptor_, rest.data(), rest.size());
    if (count < 0) fail_os("write the ledger", path_);
    size_ += count;
    rest.remove_prefix(count);
  }
  added_until_ = size_;
}

void Ledger::compact() try {
  read_new_lines();
  io::AtomicFile file(path_);
  std::string text(ledger_header);
  for (const auto& [result, entries] : index_.entries) {
    for (const LedgerEntry& entry : entries) text += line_for(result, entry);
    if (std::ssize(text) < ledger_block_bytes) continue;
    file.write(std::as_bytes(std::span(text)));
    text.clear();
  }
  file.write(std::as_bytes(std::span(text)));
  file.commit();
} catch (const Error&) {
  // The long ledger is as good, so a folder in which it cannot be replaced is no reason to stop.
  may_compact_ = false;
}

std::optional<LedgerEntry> Ledger::find(const std::string& result, const Fingerprint& content,
                                        const std::stop_token& stop) {
  {
    const std::lock_guard threads(mutex_);
    if (const LedgerEntry* entry = remembered(result, content)) return *entry;
  }
  return Lock(*this, stop, false).find(result, content);
}

Ledger::Lock::Lock(Ledger& ledger, const std::stop_token& stop, bool to_add)
    : ledger_(ledger), threads_(ledger.mutex_) {
  ledger_.lock_file(to_add, stop);
}

Ledger::Lock::~Lock() {
  if (ledger_.descriptor_ >= 0) set_file_lock(ledger_.descriptor_, F_UNLCK);
}

std::optional<LedgerEntry> Ledger::Lock::find(const std::string& result, const Fingerprint& content) {
  if (ledger_.descriptor_ >= 0) ledger_.read_new_lines();
  const LedgerEntry* entry = ledger_.remembered(result, content);
  return entry == nullptr ? std::nullopt : std::optional(*entry);
}

void Ledger::Lock::add(const std::string& result, const LedgerEntry& entry,
                       const std::optional<LedgerEntry>& replaced) {
  if (replaced == entry) return;
  // After a kill the present file may match only the older of the two entries, which this one would push out.
  const bool is_older = replaced && ledger_.index_.entries.at(result).back() != *replaced;
  ledger_.append((is_older ? line_for(result, *replaced) : "") + line_for(result, entry));
}

}  // namespace serrate::job
