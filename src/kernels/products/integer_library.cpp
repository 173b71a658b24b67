#include "kernels/products/integer_library.h"

#include <bit>
#include <cstdlib>
#include <map>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "base/fail.h"
#include "base/parallel.h"
#include "kernels/onednn.h"

namespace serrate::kernels {
namespace {

/// A primitive for one size, with its operands. It is for one thread, which points them at each call's memory.
class PanelPrimitive {
 public:
  PanelPrimitive(int64_t rows, int64_t depth) : stream_(library_engine()) {
    using Type = dnnl::memory::data_type;
    using Order = dnnl::memory::format_tag;
    const dnnl::memory::desc a({rows, depth}, Type::u8, Order::ab);
    const dnnl::memory::desc b({depth, library_panel_width}, Type::s8, Order::BA16a64b4a);
    const dnnl::memory::desc sums({rows, library_panel_width}, Type::s32, Order::ab);
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc description(library_engine(), a, b, sums, with_own_scratchpad(), true);
#else
    const dnnl::matmul::primitive_desc description({a, b, sums}, with_own_scratchpad(), library_engine(), true);
#endif
    // Its other kernels are slower than our own tile.
    if (!description || !std::string_view(description.impl_info_str()).starts_with("brg")) return;
    primitive_ = dnnl::matmul(description);
    arguments_ = {{DNNL_ARG_SRC, borrowed(a, nullptr)},
                  {DNNL_ARG_WEIGHTS, borrowed(b, nullptr)},
                  {DNNL_ARG_DST, borrowed(sums, nullptr)},
                  {DNNL_ARG_SCRATCHPAD, dnnl::memory(description.scratchpad_desc(), library_engine())}};
  }

  bool run(int32_t* sums, const uint8_t* a, const int32_t* panel) {
    if (!primitive_) return false;
    arguments_[DNNL_ARG_SRC].set_data_handle(const_cast<uint8_t*>(a));
    arguments_[DNNL_ARG_WEIGHTS].set_data_handle(const_cast<int32_t*>(panel));
    arguments_[DNNL_ARG_DST].set_data_handle(sums);
    primitive_.execute(stream_, arguments_);
    stream_.wait();
    return true;
  }

 private:
  dnnl::stream stream_;
  dnnl::matmul primitive_;
  std::unordered_map<int, dnnl::memory> arguments_;
};

}  // namespace

bool prefers_integer_library() {
#ifdef __x86_64__
  const char* emulates = std::getenv("SERRATE_EMULATE_AMX");
  const bool is_asked = emulates != nullptr && std::string_view(emulates) == "1";
  // Each set's number has the bits of those that it extends.
  const auto bits = static_cast<unsigned>(is_asked ? dnnl::cpu_isa::avx512_core_vnni : dnnl::cpu_isa::avx512_core_amx);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
#else
  return false;
#endif
}

int64_t library_panel_sums(int32_t* sums, const uint8_t* a, int64_t rows, int64_t words, const int32_t* panel) try {
  constexpr size_t most_primitives = 256;
  // Making a primitive takes as long as hundreds of calls, so there are few sizes. A product of two activations can
  // have any depth.
  if (rows < 16 || words == 0 || words % 8 != 0) return 0;
  const auto taken = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::min(rows, most_library_rows))));
  const ThreadScope ours(1);
  const LibraryThreads theirs;
  thread_local std::map<std::pair<int64_t, int64_t>, PanelPrimitive> primitives;
  if (primitives.size() > most_primitives) primitives.clear();
  PanelPrimitive& primitive = primitives.try_emplace({taken, words}, taken, 4 * words).first->second;
  return primitive.run(sums, a, panel) ? taken : 0;
} catch (const dnnl::error& error) {
  fail(ErrorKind::value, "oneDNN cannot multiply in int8: {}", error.what());
}

}  // namespace serrate::kernels
