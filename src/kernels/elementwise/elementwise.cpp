#include "kernels/elementwise/elementwise.h"

#include <algorithm>

#include "base/fail.h"
#include "base/types.h"
#include "kernels/convert.h"
#include "kernels/elementwise/float_runs.h"
#include "kernels/elementwise/library_runs.h"
#include "kernels/elementwise/plain_runs.h"
#include "kernels/elementwise/vector_runs.h"

namespace serrate::kernels {
namespace {

/// Elements that are converted at a time.
constexpr int64_t buffer_length = 256;

Run require(Run run, DType dtype) {
  if (run == nullptr) fail(ErrorKind::type, "this function is not defined for {}", name(dtype));
  return run;
}

DType widened(DType dtype) { return is_half(dtype) ? DType::float32 : dtype; }
float* floats(std::byte* data) { return reinterpret_cast<float*>(data); }

template <class T>
void where_run(std::byte* const* data, const int64_t* steps, int64_t count) {
  auto* __restrict out = reinterpret_cast<T*>(data[0]);
  const std::byte* chosen = data[1];
  const auto* first = reinterpret_cast<const T*>(data[2]);
  const auto* second = reinterpret_cast<const T*>(data[3]);
  const std::array<int64_t, 4> step = {steps[0], steps[1], steps[2], steps[3]};
  for (int64_t k = 0; k < count; ++k) {
    // Without a branch, which a random condition would mispredict.
    const T mask = negated(static_cast<T>(chosen[k * step[1]] != std::byte{0}));
    out[k * step[0]] = static_cast<T>((first[k * step[2]] & mask) | (second[k * step[3]] & ~mask));
  }
}

}  // namespace

Elementwise::Elementwise(Unary function, DType dtype) : plain_(require(plain_run(function, dtype), dtype)) {
  dtype = widened(dtype);
  types_ = {gives_bool(function) ? DType::boolean : dtype, dtype};
  if (dtype == DType::float32) unary_ = float_run(function);
  if (const Run quicker = dtype != DType::float32 ? vector_run(function, dtype) : nullptr) plain_ = quicker;
  if (unary_ == nullptr && needs_floats(function)) library_ = library_run(function, dtype);
}

Elementwise::Elementwise(Binary function, DType dtype) {
  const bool stays_half = function == Binary::next_after && is_half(dtype);
  plain_ = stays_half ? next_after_run(dtype) : require(plain_run(function, dtype), dtype);
  if (!stays_half) dtype = widened(dtype);
  types_ = {gives_bool(function) ? DType::boolean : dtype, dtype, dtype};
  if (dtype == DType::float32) binary_ = float_run(function);
  if (const Run quicker = dtype != DType::float32 ? vector_run(function, dtype) : nullptr) plain_ = quicker;
}

Elementwise Elementwise::where(DType dtype) {
  Elementwise choice;
  choice.types_ = {dtype, DType::boolean, dtype, dtype};
  choice.plain_ = dispatch_size(dtype, []<class T>() -> Run { return where_run<T>; });
  return choice;
}

void Elementwise::run(std::byte* const* data, const int64_t* steps, int64_t count) const {
  if (steps[0] == 1) {
    if (unary_ != nullptr && steps[1] == 1) return unary_(floats(data[0]), floats(data[1]), count);
    if (library_ != nullptr && steps[1] == 1) return (*library_)(data[0], data[1], count);
    if (binary_ != nullptr && (steps[1] | steps[2]) == 1) {
      return binary_(data[0], floats(data[1]), steps[1], floats(data[2]), steps[2], count);
    }
  }
  plain_(data, steps, count);
}

template <class Operand>
void Elementwise::apply(std::span<const Operand* const> operands) const {
  // Vector and plain maths round differently, so a strided run is gathered first: layout must not change a value.
  const bool gathers = unary_ != nullptr || library_ != nullptr;
  std::array<Converter, most_operands> converters{};
  bool converts = false;
  for (size_t k = 0; k < operands.size(); ++k) {
    const DType given = operands[k]->dtype;
    if (given != types_[k] || gathers)
      converters[k] = k == 0 ? converter(given, types_[k]) : converter(types_[k], given);
    converts = converts || given != types_[k];
  }
  for_each_run(operands, [&](std::byte* const* data, const int64_t* steps, int64_t count) {
    if (!converts && (!gathers || (steps[0] == 1 && steps[1] == 1))) return run(data, steps, count);
    alignas(64) std::array<std::array<std::byte, buffer_length * sizeof(double)>, most_operands> buffers;
    std::array<std::byte*, most_operands> places{};
    std::array<int64_t, most_operands> distances{};
    for (int64_t done = 0; done < count; done += buffer_length) {
      const int64_t length = std::min(buffer_length, count - done);
      const auto start = [&](size_t k) { return data[k] + done * steps[k] * itemsize(operands[k]->dtype); };
      for (size_t k = 0; k < operands.size(); ++k) {
        places[k] = converters[k] != nullptr ? buffers[k].data() : start(k);
        distances[k] = converters[k] != nullptr ? 1 : steps[k];
        if (k > 0 && converters[k] != nullptr) converters[k](places[k], 1, start(k), steps[k], length);
      }
      run(places.data(), distances.data(), length);
      if (converters[0] != nullptr) converters[0](start(0), steps[0], places[0], 1, length);
    }
  });
}

void Elementwise::operator()(std::span<const Strided* const> operands) const { apply(operands); }
void Elementwise::operator()(std::span<const Blocks* const> operands) const { apply(operands); }

void unary(Unary function, const Strided& out, const Strided& x) {
  Elementwise(function, x.dtype)(std::array{&out, &x});
}

void binary(Binary function, const Strided& out, const Strided& a, const Strided& b) {
  Elementwise(function, a.dtype)(std::array{&out, &a, &b});
}

void where(const Strided& out, const Strided& condition, const Strided& a, const Strided& b) {
  Elementwise::where(out.dtype)(std::array{&out, &condition, &a, &b});
}

}  // namespace serrate::kernels
