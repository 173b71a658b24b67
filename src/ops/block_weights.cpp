#include "ops/block_weights.h"

#include "base/fail.h"
#include "base/narrow_types.h"

namespace serrate::ops {

BlockFormat BlockFormat::of(const Attributes& attributes) {
  // So small that no count of bits overflows.
  constexpr int64_t most_weights = int64_t{1} << 46;
  const Dims& shape = attributes.get<Dims>("weights");
  const BlockFormat format{.lines = shape[0],
                           .length = shape[1],
                           .block = attributes.get<int64_t>("block"),
                           .bits = attributes.get<int64_t>("bits"),
                           .line_bytes = attributes.integer("line_bytes", 0),
                           .zero = attributes.integer("zero", 0),
                           .is_signed = attributes.flag("signed"),
                           .is_high_first = attributes.flag("high_first")};
  if (format.lines < 1 || format.length < 1 || format.block < 1 || format.block > most_weights ||
      std::max(format.length, format.line_bytes) > most_weights / format.lines) {
    fail(ErrorKind::value, "cannot have {} lines of {} weights in blocks of {}", format.lines, format.length,
         format.block);
  }
  if (format.line_bytes != 0 && format.line_bytes < packed_bytes(format.length, static_cast<int>(format.bits)))
    fail(ErrorKind::value, "{} bytes cannot hold {} weights of {} bits", format.line_bytes, format.length, format.bits);
  return format;
}

Attributes BlockFormat::attributes() const {
  Attributes attributes = {{"weights", Dims{lines, length}}, {"block", block}, {"bits", bits}};
  if (line_bytes != 0) attributes.set("line_bytes", line_bytes);
  if (zero != 0) attributes.set("zero", zero);
  if (is_signed) attributes.set("signed", 1);
  if (is_high_first) attributes.set("high_first", 1);
  return attributes;
}

}  // namespace serrate::ops
