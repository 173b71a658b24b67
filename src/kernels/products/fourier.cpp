#include "kernels/products/fourier.h"

#include <complex>
#include <numbers>
#include <unsupported/Eigen/FFT>
#include <vector>

#include "base/fail.h"
#include "base/parallel.h"
#include "kernels/convert.h"

namespace serrate::kernels {
namespace {

using Complex = std::complex<double>;
using Signal = std::vector<Complex>;

/// Eigen takes time in proportion to each prime factor of a length.
bool has_small_factors(int64_t length, int64_t largest) {
  for (int64_t factor = 2; factor <= largest; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

/// The forward transform of one length. With a large prime factor it is a convolution with a chirp (Bluestein's way),
/// which can be padded to a length that has none.
class Transform {
 public:
  explicit Transform(int64_t length) : length_(length), result_(length) {
    if (has_small_factors(length, 23)) return;
    int64_t padded = 2 * length - 1;
    while (!has_small_factors(padded, 5)) ++padded;
    work_.resize(padded);
    result_.resize(padded);
    for (int64_t k = 0; k < length; ++k) {
      const auto turn = static_cast<double>(k * k % (2 * length)) / static_cast<double>(length);
      chirp_.push_back(std::polar(1.0, -std::numbers::pi * turn));
      work_[k] = work_[(padded - k) % padded] = std::conj(chirp_[k]);
    }
    filter_.resize(padded);
    library_.fwd(filter_.data(), work_.data(), padded);
  }

  /// Valid until the next call.
  Complex* operator()(const Signal& x) {
    if (length_ == 1) {
      result_[0] = x[0];  // Eigen writes out of bounds for this length.
    } else if (chirp_.empty()) {
      library_.fwd(result_.data(), x.data(), length_);
    } else {
      convolve(x);
    }
    return result_.data();
  }

 private:
  void convolve(const Signal& x) {
    const int64_t padded = std::ssize(work_);
    for (int64_t k = 0; k < padded; ++k) work_[k] = k < length_ ? x[k] * chirp_[k] : 0;
    library_.fwd(result_.data(), work_.data(), padded);
    for (int64_t k = 0; k < padded; ++k) work_[k] = result_[k] * filter_[k];
    library_.inv(result_.data(), work_.data(), padded);
    for (int64_t k = 0; k < length_; ++k) result_[k] *= chirp_[k];
  }

  int64_t length_;
  Eigen::FFT<double> library_;
  Signal result_;
  Signal chirp_;
  Signal filter_;
  Signal work_;
};

std::byte* part_of(Complex* numbers, int64_t part) {
  return reinterpret_cast<std::byte*>(numbers) + part * sizeof(double);
}

std::byte* line_start(const Strided& block, int64_t line, int64_t part) {
  const int64_t offset = line / block.shape[2] * block.strides[0] + line % block.shape[2] * block.strides[2] + part;
  return block.data + offset * itemsize(block.dtype);
}

void read_line(Signal& signal, const Strided& x, int64_t line, const Fourier& options) {
  const int64_t length = options.length;
  const int64_t count = std::min(x.shape[1], options.mirrors ? length / 2 + 1 : length);
  std::fill(signal.begin(), signal.end(), Complex());
  for (int64_t part = 0; part < x.shape[3] && count > 0; ++part) {
    converter(DType::float64, x.dtype)(part_of(signal.data(), part), 2, line_start(x, line, part), x.strides[1], count);
  }
  for (int64_t k = 1; options.mirrors && k < length - k; ++k) signal[length - k] = std::conj(signal[k]);
  // The inverse is the forward transform of the reversed signal, over the length.
  if (!options.inverse) return;
  std::reverse(signal.begin() + 1, signal.end());
  for (Complex& value : signal) value /= static_cast<double>(length);
}

}  // namespace

void fourier_transform(const Strided& out, const Strided& x, const Fourier& options) {
  if (element_count(out.shape) == 0) return;
  // Eigen counts in int, and a chirp is padded to over twice the length.
  if (options.length > 1 << 29) fail(ErrorKind::value, "cannot transform {} values at once", options.length);
  const Converter store = converter(out.dtype, DType::float64);
  parallel_for(out.shape[0] * out.shape[2], 4096 / options.length, [&](int64_t begin, int64_t end) {
    Transform transform(options.length);
    Signal signal(options.length);
    for (int64_t line = begin; line < end; ++line) {
      read_line(signal, x, line, options);
      Complex* result = transform(signal);
      for (int64_t part = 0; part < out.shape[3]; ++part) {
        store(line_start(out, line, part), out.strides[1], part_of(result, part), 2, out.shape[1]);
      }
    }
  });
}

void mel_weights(const Strided& out, const MelBands& bands) {
  const int64_t count = out.shape[1];
  const auto bin_of = [&](double hertz) {
    return std::floor(static_cast<double>(bands.dft_length + 1) * hertz / static_cast<double>(bands.sample_rate));
  };
  if (!(bands.lowest_hertz >= 0 && bands.lowest_hertz <= bands.highest_hertz &&
        bands.highest_hertz <= static_cast<double>(bands.sample_rate) / 2)) {
    fail(ErrorKind::value, "expected rising edges from 0 to half the sample rate of {}, got {} and {}",
         bands.sample_rate, bands.lowest_hertz, bands.highest_hertz);
  }
  const auto to_mel = [](double hertz) { return 2595 * std::log10(1 + hertz / 700); };
  const double lowest = to_mel(bands.lowest_hertz);
  const double step = (to_mel(bands.highest_hertz) - lowest) / static_cast<double>(count + 2);
  const auto corner = [&](int64_t k) {
    const double bin = bin_of(700 * (std::pow(10, (lowest + static_cast<double>(k) * step) / 2595) - 1));
    return std::clamp<int64_t>(static_cast<int64_t>(bin), 0, out.shape[0] - 1);
  };
  std::fill_n(out.as<double>(), element_count(out.shape), 0);
  for (int64_t band = 0; band < count; ++band) {
    const int64_t peak = corner(band + 1);
    out.as<double>()[peak * count + band] = 1;
    for (const int64_t foot : {corner(band), corner(band + 2)}) {
      for (int64_t bin = std::min(foot, peak) + 1; bin < std::max(foot, peak); ++bin) {
        out.as<double>()[bin * count + band] = static_cast<double>(bin - foot) / static_cast<double>(peak - foot);
      }
    }
  }
}

}  // namespace serrate::kernels
