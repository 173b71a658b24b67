#include "base/hash_index.h"

#include <algorithm>
#include <utility>

namespace serrate {
namespace {

uint32_t stored_hash(size_t hash) { return static_cast<uint32_t>(hash) | 0x80000000U; }

}  // namespace

std::optional<int> HashIndex::find(size_t hash, FunctionRef<bool(int)> matches) const {
  if (buckets_.empty()) return std::nullopt;
  const size_t mask = buckets_.size() - 1;
  for (size_t at = stored_hash(hash) & mask; buckets_[at].hash != 0; at = (at + 1) & mask) {
    if (buckets_[at].hash == stored_hash(hash) && matches(buckets_[at].number)) return buckets_[at].number;
  }
  return std::nullopt;
}

void HashIndex::insert(size_t hash, int number) {
  if (2 * ++count_ > buckets_.size()) {
    for (const Bucket bucket :
         std::exchange(buckets_, std::vector<Bucket>(std::max<size_t>(2 * buckets_.size(), 16)))) {
      if (bucket.hash != 0) place(bucket);
    }
  }
  place({stored_hash(hash), number});
}

void HashIndex::place(Bucket bucket) {
  const size_t mask = buckets_.size() - 1;
  size_t at = bucket.hash & mask;
  while (buckets_[at].hash != 0) at = (at + 1) & mask;
  buckets_[at] = bucket;
}

}  // namespace serrate
