#include "io/arrow/arrow_nodes.h"

#include <array>
#include <numeric>

#include "base/fail.h"
#include "base/types.h"
#include "tensor/elements.h"

namespace serrate::io {
namespace {

constexpr int64_t nullable = 2;

/// Owns the children and the dictionary of an exported schema or array. A reader may have moved any of them out.
template <class Exported>
struct Family {
  Family(const ArrowNode& node, Exported (ArrowNode::*make)() const) {
    for (const ArrowNode& child : node.children) members.push_back((child.*make)());
    for (const ArrowNode& values : node.dictionary) members.push_back((values.*make)());
    for (Exported& member : members) pointers.push_back(&member);
  }
  ~Family() {
    for (Exported& member : members) {
      if (member.release != nullptr) member.release(&member);
    }
  }
  Family(const Family&) = delete;
  Family& operator=(const Family&) = delete;

  static void release(Exported* exported) {
    delete static_cast<Family*>(exported->private_data);
    exported->release = nullptr;
  }

  std::vector<Exported> members;
  std::vector<Exported*> pointers;
  std::array<std::string, 3> texts;
  std::vector<std::shared_ptr<const void>> owners;
  std::vector<const void*> buffers;
};

std::string encode_notes(const Notes& notes) {
  std::string bytes;
  const auto add_size = [&](size_t size) {
    const auto narrow = static_cast<int32_t>(size);
    bytes.append(reinterpret_cast<const char*>(&narrow), sizeof(narrow));
  };
  add_size(notes.size());
  for (const auto& [key, value] : notes) {
    add_size(key.size());
    bytes += key;
    add_size(value.size());
    bytes += value;
  }
  return bytes;
}

}  // namespace

std::vector<uint8_t> to_bits(std::span<const std::byte> flags) {
  std::vector<uint8_t> bits((flags.size() + 7) / 8);
  for (size_t k = 0; k < flags.size(); ++k) bits[k / 8] |= (flags[k] != std::byte{0} ? 1 : 0) << k % 8;
  return bits;
}

ArrowNode ArrowNode::numbers(const Tensor& x) {
  if (x.dtype() == DType::bfloat16) return numbers(x.astype(DType::float32));
  std::shared_ptr<const void> values = Bytes(tensor::Access::data(x), *tensor::contiguous_start(x));
  if (x.dtype() == DType::boolean || x.numel() == 0) {
    values = share(to_bits({static_cast<const std::byte*>(values.get()), static_cast<size_t>(x.numel())}));
  }
  return {std::string(traits(x.dtype()).arrow_format), x.numel(), {nullptr, values}};
}

ArrowNode ArrowNode::lists(ArrowNode items, std::span<const int64_t> lengths) {
  std::vector<int64_t> offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  return {"+L", std::ssize(lengths), {nullptr, share(std::move(offsets))}, {std::move(items)}};
}

ArrowNode ArrowNode::fixed_lists(ArrowNode items, int64_t count, int64_t length) {
  return {fmt::format("+w:{}", length), count, {nullptr}, {std::move(items)}};
}

ArrowSchema ArrowNode::schema() const {
  auto* family = new Family<ArrowSchema>(*this, &ArrowNode::schema);
  family->texts = {format, name, encode_notes(notes)};
  return {.format = family->texts[0].c_str(),
          .name = family->texts[1].c_str(),
          .metadata = notes.empty() ? nullptr : family->texts[2].data(),
          .flags = nullable,
          .n_children = std::ssize(children),
          .children = family->pointers.data(),
          .dictionary = dictionary.empty() ? nullptr : family->pointers.back(),
          .release = Family<ArrowSchema>::release,
          .private_data = family};
}

ArrowArray ArrowNode::array() const {
  auto* family = new Family<ArrowArray>(*this, &ArrowNode::array);
  family->owners = buffers;
  for (const auto& buffer : buffers) family->buffers.push_back(buffer.get());
  return {.length = length,
          .null_count = buffers[0] ? -1 : 0,
          .offset = offset,
          .n_buffers = std::ssize(buffers),
          .n_children = std::ssize(children),
          .buffers = family->buffers.data(),
          .children = family->pointers.data(),
          .dictionary = dictionary.empty() ? nullptr : family->pointers.back(),
          .release = Family<ArrowArray>::release,
          .private_data = family};
}

}  // namespace serrate::io
