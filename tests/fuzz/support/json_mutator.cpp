#include "json_mutator.h"

#include <fmt/core.h>

#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <random>

namespace serrate::fuzz {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array<int64_t, 16> numbers = {
    0, 1, 2, 3, -1, 4, 64, 65, 255, 1 << 16, 1 << 24, INT32_MAX, 1LL << 40, 1LL << 60, INT64_MAX, INT64_MIN};

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  size_t below(size_t count) { return random_() % count; }

  /// Says whether it was JSON.
  bool change_text(std::string& text) {
    Json root = Json::parse(text, nullptr, false);
    if (!root.is_structured()) return false;
    std::vector<Json*> nodes;
    gather(root, nodes);
    Json& node = *nodes[below(nodes.size())];
    if (below(6) == 0) {
      node = Json(*nodes[below(nodes.size())]);
    } else {
      change(node);
    }
    text = root.dump(-1, ' ', false, Json::error_handler_t::replace);
    return true;
  }

 private:
  /// A long string comes several times, since it may be a table or more JSON.
  static void gather(Json& node, std::vector<Json*>& nodes) {
    nodes.insert(nodes.end(), node.is_string() ? 1 + node.get_ref<std::string&>().size() / 12 : 1, &node);
    if (!node.is_structured()) return;
    for (Json& item : node) gather(item, nodes);
  }

  int64_t number() { return numbers.at(below(below(2) == 0 ? 4 : numbers.size())); }

  void change(Json& node) {
    if (node.is_string()) return change_string(node.get_ref<std::string&>());
    if (!node.is_structured() || node.empty()) {
      if (node.is_array()) return node.push_back(number());
      node = node.is_number_integer() && below(3) == 0 ? Json(node.get<int64_t>() ^ 1) : Json(number());
      return;
    }
    const auto item = std::next(node.begin(), static_cast<ptrdiff_t>(below(node.size())));
    if (node.is_array() && below(3) != 0) {
      node.insert(item, below(2) == 0 ? Json(*item) : Json(number()));
    } else {
      node.erase(item);
    }
  }

  void change_string(std::string& text) {
    constexpr size_t digits = 2 * sizeof(int32_t);
    if (change_text(text)) return;
    if (text.size() >= digits && text.find_first_not_of("0123456789abcdef") == std::string::npos) {
      // A table in hexadecimal gets another number of 32 or 64 bits.
      const size_t width = text.size() % (2 * digits) == 0 && below(2) == 0 ? 2 * digits : digits;
      const std::string hex = fmt::format("{:016x}", __builtin_bswap64(static_cast<uint64_t>(number())));
      text.replace(below(text.size() / width) * width, width, hex, 0, width);
      return;
    }
    const size_t size = text.size();
    text.resize(size + 8);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
  }

  std::mt19937 random_;
};

}  // namespace

std::optional<std::string> mutate_json(std::string_view text, unsigned seed) {
  Mutator mutator(seed);
  std::string changed(text);
  return mutator.below(8) != 0 && mutator.change_text(changed) ? std::optional(changed) : std::nullopt;
}

size_t replace_input(uint8_t* data, size_t size, size_t capacity, const std::optional<std::string>& changed) {
  if (!changed || changed->size() > capacity) return LLVMFuzzerMutate(data, size, capacity);
  std::memcpy(data, changed->data(), changed->size());
  return changed->size();
}

}  // namespace serrate::fuzz
