// An input is JSON: [array, [offset, length] of each chunk...], where an array is
// [format, name, {notes}, length, offset, [buffers in hexadecimal or null], [children], [dictionary]].
//
// Each buffer is cut or padded to exactly the size that Arrow's format obliges a producer to give it. All else, offsets
// and shapes included, is as the input says.

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/fail.h"
#include "base/types.h"
#include "io/arrow/arrow_nodes.h"
#include "io/stored/json.h"
#include "support/harness.h"
#include "support/json_mutator.h"
#include "tensor/elements.h"

namespace serrate::fuzz {
namespace {

using io::ArrowNode;
using List = MetaValue::List;

constexpr int64_t largest_buffer = 1 << 16;

void skip_unless(bool holds) {
  if (!holds) fail(ErrorKind::value, "no producer could make this");
}

const MetaValue& item(const MetaValue& list, size_t index) {
  skip_unless(index < list.items().size());
  return list.items()[index];
}

/// Fills a node's buffers in turn, from those that the input lists.
class Buffers {
 public:
  Buffers(ArrowNode& node, const List& given) : node_(node), given_(given) { node.buffers.clear(); }

  const char* add(int64_t size) {
    skip_unless(size <= largest_buffer);
    const std::string hex = is_given() ? given_[node_.buffers.size()].text() : "";
    Bytes bytes = allocate(std::max<int64_t>(size, 0));
    for (int64_t place = 0; place < size; ++place) {
      uint8_t byte = 0;
      if (2 * place + 2 <= std::ssize(hex)) std::from_chars(&hex[2 * place], &hex[2 * place + 2], byte, 16);
      bytes.get()[place] = std::byte{byte};
    }
    return static_cast<const char*>(node_.buffers.emplace_back(std::move(bytes)).get());
  }

  void add_validity(int64_t count) {
    if (is_given()) {
      add(count / 8 + (count % 8 != 0));
    } else {
      node_.buffers.emplace_back();
    }
  }

  /// Gives the last one.
  template <class Offset>
  int64_t add_offsets(int64_t count) {
    skip_unless(count <= largest_buffer);
    Offset last = 0;
    std::memcpy(&last, add((count + 1) * sizeof(Offset)) + count * sizeof(Offset), sizeof(Offset));
    return last;
  }

  /// Any number of buffers of text, and then one with their sizes.
  void add_views(int64_t count) {
    add(checked_multiply(count, 16));
    std::vector<int64_t> sizes;
    while (is_given()) add(sizes.emplace_back(given_[node_.buffers.size()].text().size() / 2));
    node_.buffers.push_back(tensor::Access::data(asarray(sizes)));
  }

 private:
  bool is_given() const {
    return node_.buffers.size() < given_.size() && given_[node_.buffers.size()].kind() == MetaValue::Kind::text;
  }

  ArrowNode& node_;
  const List& given_;
};

void fill_buffers(ArrowNode& node, const List& given) {
  const std::string& format = node.format;
  const int64_t count = std::max<int64_t>(checked_add(node.offset, node.length), 0);
  const std::optional<DType> number = dtype_named(format, &DTypeTraits::arrow_format);
  Buffers buffers(node, given);
  buffers.add_validity(count);
  if (format == "b") {
    buffers.add(count / 8 + (count % 8 != 0));
  } else if (number) {
    buffers.add(checked_multiply(count, itemsize(*number)));
  } else if (format.starts_with("ts") || format == "tdD") {
    buffers.add(checked_multiply(count, format == "tdD" ? 4 : 8));
  } else if (format == "+l" || format == "+L" || format == "u" || format == "U") {
    const bool is_large = format == "+L" || format == "U";
    const int64_t last = is_large ? buffers.add_offsets<int64_t>(count) : buffers.add_offsets<int32_t>(count);
    if (format[0] != '+') buffers.add(last);
  } else if (format == "vu") {
    buffers.add_views(count);
  }
}

ArrowNode build(const MetaValue& array) {
  ArrowNode node{.format = item(array, 0).text().c_str(),
                 .length = item(array, 3).integer(),
                 .name = item(array, 1).text(),
                 .offset = item(array, 4).integer()};
  for (const auto& [key, note] : item(array, 2).dict()) node.notes[key.text()] = note.text();
  fill_buffers(node, item(array, 5).items());
  for (const MetaValue& child : item(array, 6).items()) node.children.push_back(build(child));
  if (!item(array, 7).items().empty()) node.dictionary.push_back(build(item(item(array, 7), 0)));
  return node;
}

struct Producer {
  static Producer& of(ArrowArrayStream* stream) { return *static_cast<Producer*>(stream->private_data); }

  ArrowNode whole;
  std::vector<ArrowNode> chunks;
  size_t next = 0;
};

Tensor read_stream(const MetaValue& input) {
  Producer producer{build(item(input, 0))};
  for (const MetaValue& part : std::span(input.items()).subspan(1)) {
    ArrowNode& chunk = producer.chunks.emplace_back(producer.whole);
    const int64_t begin = item(part, 0).integer();
    chunk.length = item(part, 1).integer();
    skip_unless(begin >= 0 && checked_add(begin, chunk.length) <= producer.whole.length);
    chunk.offset = checked_add(chunk.offset, begin);
  }
  ArrowArrayStream stream{.private_data = &producer};
  stream.get_schema = [](ArrowArrayStream* self, ArrowSchema* out) {
    *out = Producer::of(self).whole.schema();
    return 0;
  };
  stream.get_next = [](ArrowArrayStream* self, ArrowArray* out) {
    auto& [whole, chunks, next] = Producer::of(self);
    *out = next < chunks.size() ? chunks[next++].array() : ArrowArray{};
    return 0;
  };
  return io::from_arrow(stream, "data");
}

}  // namespace
}  // namespace serrate::fuzz

using namespace serrate::fuzz;

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  return replace_input(data, size, capacity, mutate_json(as_text(data, size), seed));
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  serrate::Tensor x;
  if (succeeds([&] { x = read_stream(serrate::io::parse_json(as_text(data, size))); })) use(x);
  return 0;
}
