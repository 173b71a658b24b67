#pragma once

// The ledger is a hidden file in the folder of results that says what Serrate made there. docs/results.md has its
// format.
//
// An entry is added *before* its file takes its name, and a file is looked up by its name and its fingerprint. Say
// a.npy has the fingerprint F1, and a run replaces it by a file with F2. The run adds "a.npy F2" and then renames. If
// it is killed in between, a.npy still matches the earlier entry; if afterwards, it matches the later one. So the last
// two entries of a name always cover its file, and older ones can be dropped.

#include <cstdint>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "job/fingerprint.h"

namespace serrate::job {

/// A path as the ledger holds it: plain text that is different for any two paths, whatever their bytes. The ledger's
/// paths are only compared and shown. No file is ever opened by one, so a forged ledger cannot lead anywhere.
std::string ledger_text(std::string_view path);

struct LedgerEntry {
  /// Of the result's file.
  Fingerprint fingerprint;
  /// The way from the folder to the sample's first file, as `ledger_text` gives it.
  std::string source;
  /// Of all the sample's files.
  Fingerprint source_fingerprint;
  Fingerprint job;

  bool operator==(const LedgerEntry&) const = default;
};

/// Any number of threads, processes and machines may use one ledger at once.
class Ledger {
 public:
  /// Throws if there is a ledger that cannot be used. If there is none, the first `Lock` makes it.
  explicit Ledger(const std::string& folder);
  ~Ledger();
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;

  /// The latest entry for a file of this name and content. `result` is its path below the folder, as `ledger_text`
  /// gives it. The ledger is first read here, so a run that replaces nothing never reads it.
  std::optional<LedgerEntry> find(const std::string& result, const Fingerprint& content, const std::stop_token& stop);

  /// While this lives, no other run adds an entry or publishes a result.
  class Lock {
   public:
    /// Waits for other runs, and throws an `ErrorKind::stopped` if it is asked to stop meanwhile.
    Lock(Ledger& ledger, const std::stop_token& stop, bool to_add = true);
    ~Lock();
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;

    std::optional<LedgerEntry> find(const std::string& result, const Fingerprint& content);
    /// `replaced` is the entry that `find` gave for the file that has this name now.
    void add(const std::string& result, const LedgerEntry& entry, const std::optional<LedgerEntry>& replaced);

   private:
    Ledger& ledger_;
    std::lock_guard<std::mutex> threads_;
  };

 private:
  bool open_file(bool to_add);
  void close_file();
  void check_version() const;
  void lock_file(bool to_add, const std::stop_token& stop);
  void read_new_lines();
  void remember(std::string_view line);
  const LedgerEntry* remembered(const std::string& result, const Fingerprint& content) const;
  void append(std::string lines);
  void compact();

  std::string folder_;
  std::string path_;
  std::mutex mutex_;
  int descriptor_ = -1;
  /// Why the file could be opened only for reading, as an `errno`.
  int write_error_ = 0;
  bool may_compact_ = true;
  /// Of the file, while it is locked.
  int64_t size_ = 0;
  /// Where the last line that this process added ends.
  int64_t added_until_ = 0;

  /// What has been read of the open file.
  struct Index {
    /// The last two entries of each name, the older first.
    std::unordered_map<std::string, std::vector<LedgerEntry>> entries;
    std::string unfinished_line;
    int64_t bytes = 0;
    size_t lines = 0;
  };
  Index index_ = {};
};

}  // namespace serrate::job
