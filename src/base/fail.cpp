#include "base/fail.h"

#include <cerrno>
#include <system_error>

#include "base/plain_text.h"

namespace serrate {

void throw_formatted(ErrorKind kind, fmt::string_view text, fmt::format_args arguments) {
  // Messages quote names from files, in which a null character would also end `what()`.
  throw Error(kind, plain_lines(fmt::vformat(text, arguments)));
}

void throw_formatted(int64_t sample, ErrorKind kind, fmt::string_view text, fmt::format_args arguments) {
  throw Error(kind, plain_lines(fmt::vformat(text, arguments))).with_sample(sample);
}

void fail_os(std::string_view action, std::string_view path) {
  const int code = errno;
  throw Error(ErrorKind::os,
              fmt::format("cannot {} \"{}\": {}", action, plain_text(path), std::generic_category().message(code)),
              code)
      .with_path(std::string(path));
}

void fail_overflow() { fail(ErrorKind::value, "a size overflows 64 bits"); }

}  // namespace serrate
