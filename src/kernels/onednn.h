#pragma once

// What the kernels that call oneDNN share.

#include <algorithm>
#include <oneapi/dnnl/dnnl.hpp>

namespace serrate::kernels {

inline const dnnl::engine& library_engine() {
  // oneDNN's cache of primitives is safe between threads, but by default keeps hundreds of megabytes of code.
  constexpr int most_primitives = 128;
  static const dnnl::engine* const made = [] {
    dnnl::set_primitive_cache_capacity(std::min(dnnl::get_primitive_cache_capacity(), int{most_primitives}));
    // Never destroyed, since threads may still be running when the process exits.
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return *made;
}

/// Threads may share a primitive only if each brings its own scratch memory.
inline dnnl::primitive_attr with_own_scratchpad() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

inline dnnl::memory borrowed(const dnnl::memory::desc& layout, const void* data) {
  return {layout, library_engine(), const_cast<void*>(data)};
}

}  // namespace serrate::kernels
