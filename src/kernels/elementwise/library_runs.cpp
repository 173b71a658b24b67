#include "kernels/elementwise/library_runs.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <map>

namespace serrate::kernels {
namespace {

using Runs = std::map<std::pair<Unary, DType>, LibraryRun>;

#ifdef __x86_64__

// The register is the same whether it holds floats or doubles.
using Wide = float __attribute__((vector_size(64)));
using Narrow = float __attribute__((vector_size(32)));

// A macro, since a vector can be passed in its register only inside a function that is compiled for that target.
#define SERRATE_LIBRARY_LOOP(name, instructions, Vector)                                                               \
  __attribute__((target(instructions))) void name(void* function, std::byte* out, const std::byte* x, int64_t bytes) { \
    const auto apply = reinterpret_cast<Vector (*)(Vector)>(function);                                                 \
    constexpr auto whole = static_cast<int64_t>(sizeof(Vector));                                                       \
    Vector values{};                                                                                                   \
    int64_t done = 0;                                                                                                  \
    for (; done + whole <= bytes; done += whole) {                                                                     \
      std::memcpy(&values, x + done, whole);                                                                           \
      const Vector results = apply(values);                                                                            \
      std::memcpy(out + done, &results, whole);                                                                        \
    }                                                                                                                  \
    if (done == bytes) return;                                                                                         \
    /* Spare lanes repeat the input: zeros would take the slow path of a logarithm. */                                 \
    for (int64_t filled = 0; filled < whole; filled += bytes - done) {                                                 \
      std::memcpy(reinterpret_cast<std::byte*>(&values) + filled, x + done, std::min(bytes - done, whole - filled));   \
    }                                                                                                                  \
    values = apply(values);                                                                                            \
    std::memcpy(out + done, &values, bytes - done);                                                                    \
  }

SERRATE_LIBRARY_LOOP(wide_loop, "avx512f", Wide)
SERRATE_LIBRARY_LOOP(narrow_loop, "avx2", Narrow)

/// They are looked up rather than linked, so that one build runs on older systems too.
Runs find_runs() {
  void* library = __builtin_cpu_supports("avx2") ? dlopen("libmvec.so.1", RTLD_LAZY) : nullptr;
  if (library == nullptr) return {};
  const bool is_wide = __builtin_cpu_supports("avx512dq");
  using enum Unary;
  const std::map<Unary, const char*> names = {
      {exp, "exp"},   {expm1, "expm1"}, {log, "log"},   {log1p, "log1p"}, {log2, "log2"},   {log10, "log10"},
      {sin, "sin"},   {cos, "cos"},     {tan, "tan"},   {asin, "asin"},   {acos, "acos"},   {atan, "atan"},
      {sinh, "sinh"}, {cosh, "cosh"},   {tanh, "tanh"}, {asinh, "asinh"}, {acosh, "acosh"}, {atanh, "atanh"}};
  Runs runs;
  for (const auto& [function, name] : names) {
    for (const DType dtype : {DType::float32, DType::float64}) {
      const int64_t size = itemsize(dtype);
      const std::string symbol =
          fmt::format("_ZGV{}N{}v_{}{}", is_wide ? 'e' : 'd', (is_wide ? 64 : 32) / size, name, size == 4 ? "f" : "");
      if (void* found = dlsym(library, symbol.c_str()))
        runs[{function, dtype}] = {is_wide ? wide_loop : narrow_loop, found, size};
    }
  }
  return runs;
}

#else

Runs find_runs() { return {}; }

#endif

}  // namespace

const LibraryRun* library_run(Unary function, DType dtype) {
  static const Runs runs = find_runs();
  const auto found = runs.find({function, dtype});
  return found == runs.end() ? nullptr : &found->second;
}

}  // namespace serrate::kernels
