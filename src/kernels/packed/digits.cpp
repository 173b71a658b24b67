#include "kernels/packed/digits.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/fail.h"
#include "base/function_ref.h"
#include "base/parallel.h"

namespace serrate::kernels {
namespace {

/// The bytes of one line of words, which are little-endian.
class WordLine {
 public:
  WordLine(const Strided& words, int64_t line)
      : word_bytes_(itemsize(words.dtype)),
        step_(words.shape[2] * word_bytes_),
        first_(words.as<uint8_t>() + line / words.shape[2] * words.shape[1] * step_ +
               line % words.shape[2] * word_bytes_) {}

  uint8_t& byte(int64_t index) const { return first_[index / word_bytes_ * step_ + index % word_bytes_]; }

  uint64_t read(int64_t bit, int width) const {
    uint64_t number = 0;
    for (int64_t done = 0; done < width; done += 8 - (bit + done) % 8)
      number |= uint64_t{byte((bit + done) / 8)} >> (bit + done) % 8 << done;
    return number & ((uint64_t{1} << width) - 1);
  }
  /// Those bits must be 0.
  void write(int64_t bit, int width, uint64_t number) const {
    for (int64_t done = 0; done < width; done += 8 - (bit + done) % 8)
      byte((bit + done) / 8) |= static_cast<uint8_t>(number >> done << (bit + done) % 8);
  }

 private:
  int64_t word_bytes_;
  int64_t step_;
  uint8_t* first_;
};

/// Calls `body(words, bit, first digit, count)` for each group. Its digits lie `digits.shape[2]` apart.
void for_each_group(const Strided& digits, const Strided& words, const DigitPacking& packing,
                    FunctionRef<void(const WordLine&, int64_t, uint8_t*, int64_t)> body) {
  const int64_t count = digits.shape[1];
  const int64_t inner = digits.shape[2];
  if (element_count(digits.shape) == 0) return;
  parallel_for(digits.shape[0] * inner, (1 << 14) / count + 1, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const WordLine packed(words, line);
      uint8_t* first = digits.as<uint8_t>() + line / inner * count * inner + line % inner;
      for (int64_t place = 0, bit = 0; place < count; place += packing.group, bit += packing.width)
        body(packed, bit, first + place * inner, std::min(packing.group, count - place));
    }
  });
}

}  // namespace

DigitPacking::DigitPacking(int64_t given_radix, int64_t given_group) : radix(given_radix), group(given_group) {
  if (radix < 2 || radix > 256) fail(ErrorKind::value, "expected a radix from 2 to 256, got {}", radix);
  if (group < 1) fail(ErrorKind::value, "expected a positive group size, got {}", group);
  int64_t numbers = 1;
  for (int64_t digit = 0; digit < group; ++digit) {
    if (numbers > std::numeric_limits<int64_t>::max() / radix)
      fail(ErrorKind::value, "a group of {} digits in radix {} does not fit int64", group, radix);
    numbers *= radix;
  }
  width = static_cast<int>(std::bit_width(static_cast<uint64_t>(numbers - 1)));
}

void pack_digits(const Strided& out, const Strided& digits, const DigitPacking& packing) {
  std::fill_n(out.data, element_count(out.shape) * itemsize(out.dtype), std::byte{0});
  for_each_group(digits, out, packing, [&](const WordLine& words, int64_t bit, const uint8_t* first, int64_t count) {
    uint64_t number = 0;
    for (int64_t place = count - 1; place >= 0; --place) {
      const uint8_t digit = first[place * digits.shape[2]];
      if (digit >= packing.radix) fail(ErrorKind::value, "expected codes below {}, got {}", packing.radix, digit);
      number = number * packing.radix + digit;
    }
    words.write(bit, packing.width, number);
  });
}

void unpack_digits(const Strided& out, const Strided& words, const DigitPacking& packing) {
  for_each_group(out, words, packing, [&](const WordLine& line, int64_t bit, uint8_t* first, int64_t count) {
    const uint64_t number = line.read(bit, packing.width);
    uint64_t rest = number;
    for (int64_t place = 0; place < packing.group; ++place, rest /= packing.radix) {
      if (place < count) first[place * out.shape[2]] = static_cast<uint8_t>(rest % packing.radix);
    }
    if (rest != 0) fail(ErrorKind::value, "{} is no group of {} codes below {}", number, packing.group, packing.radix);
  });
}

}  // namespace serrate::kernels
