#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

namespace serrate {

/// What went wrong. In Python these are IndexError, ValueError, TypeError, KeyError, OSError, ModelError and
/// KeyboardInterrupt.
enum class ErrorKind { index, value, type, key, os, model, stopped };

/// The one exception that Serrate throws for bad input.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, int os_code = 0)
      : std::runtime_error(message), kind_(kind), os_code_(os_code) {}

  ErrorKind kind() const noexcept { return kind_; }
  /// The `errno` behind an `ErrorKind::os`, else 0.
  int os_code() const noexcept { return os_code_; }
  /// The index in its batch of the sample that is at fault, if one is. The message names it too.
  std::optional<int64_t> sample() const noexcept { return sample_; }
  /// The file that the message names as the one at fault. It is empty if there is none.
  const std::string& path() const noexcept { return path_; }

  /// A copy that blames this sample, as in `throw Error(kind, message).with_sample(3)`.
  [[nodiscard]] Error with_sample(std::optional<int64_t> sample) const {
    Error copy = *this;
    copy.sample_ = sample;
    return copy;
  }

  /// A copy that blames this file.
  [[nodiscard]] Error with_path(const std::string& path) const {
    Error copy = *this;
    copy.path_ = path;
    return copy;
  }

 private:
  ErrorKind kind_;
  int os_code_;
  std::optional<int64_t> sample_;
  std::string path_;
};

}  // namespace serrate
