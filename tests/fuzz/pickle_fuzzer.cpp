// An input is what a pickle passes to restore a tensor, in the JSON of docs/files.md:
// [description, type, type of the elements, their number].

#include <numeric>

#include "base/types.h"
#include "io/stored/json.h"
#include "io/stored/plain_values.h"
#include "support/harness.h"
#include "support/json_mutator.h"
#include "tensor/layout/description.h"

namespace serrate::fuzz {
namespace {

Tensor elements_of(const MetaValue& dtype, int64_t count) {
  std::vector<uint8_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return asarray(numbers).astype(dtype_named(dtype.text()).value_or(DType::uint8));
}

void run(std::string_view text) {
  MetaValue::List state;
  std::optional<Tensor> x;
  succeeds([&] {
    state = io::from_plain(io::parse_json(text)).items();
    if (state.size() != 4) return;
    x = tensor::restore(state[0], state[1].text(), elements_of(state[2], state[3].integer() & 0xfff));
  });
  if (!x) return;
  use(*x);
  // Metadata is pickled without elements.
  tensor::restore(tensor::describe(tensor::restore(state[0], std::nullopt)), x->numel());
}

}  // namespace
}  // namespace serrate::fuzz

using namespace serrate::fuzz;

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  return replace_input(data, size, capacity, mutate_json(as_text(data, size), seed));
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  run(as_text(data, size));
  return 0;
}
