#include "kernels/reductions/select.h"

#include <algorithm>

#include "base/memory.h"
#include "base/parallel.h"
#include "kernels/copy.h"
#include "kernels/indexing/mask.h"
#include "kernels/reductions/order.h"

namespace serrate::kernels {
namespace {

/// The rank of each element, slice by slice.
std::vector<uint64_t> ranks_by_slice(const Strided& x) {
  const int64_t outer = x.shape[0];
  const int64_t length = x.shape[1];
  const int64_t inner = x.shape[2];
  std::vector<uint64_t> ranks(element_count(x.shape));
  if (ranks.empty()) return ranks;
  dispatch(x.dtype, [&]<class T>() {
    uint64_t* next = ranks.data();
    for (int64_t slice = 0; slice < length; ++slice) {
      for (int64_t block = 0; block < outer; ++block) {
        const T* run = x.as<T>() + (block * length + slice) * inner;
        for (int64_t k = 0; k < inner; ++k) *next++ = rank_of(value_of(run[k]));
      }
    }
  });
  return ranks;
}

void order_by_first_slice(Groups& groups) {
  Groups ordered;
  std::vector<int64_t> numbers(groups.firsts.size(), -1);
  for (int64_t& group : groups.of_slice) {
    if (numbers[group] < 0) {
      numbers[group] = std::ssize(ordered.firsts);
      ordered.firsts.push_back(groups.firsts[group]);
      ordered.counts.push_back(groups.counts[group]);
    }
    group = numbers[group];
  }
  groups.firsts = std::move(ordered.firsts);
  groups.counts = std::move(ordered.counts);
}

struct Box {
  Box(const float* numbers, bool centred) {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = numbers[axis];
      const float b = numbers[axis + 2];
      low[axis] = centred ? a - b / 2 : std::min(a, b);
      high[axis] = centred ? a + b / 2 : std::max(a, b);
    }
    area = (high[0] - low[0]) * (high[1] - low[1]);
  }

  bool overlaps(const Box& other, float threshold) const {
    const float height = std::min(high[0], other.high[0]) - std::max(low[0], other.low[0]);
    const float width = std::min(high[1], other.high[1]) - std::max(low[1], other.low[1]);
    return height > 0 && width > 0 && height * width / (area + other.area - height * width) > threshold;
  }

  std::array<float, 2> low{};
  std::array<float, 2> high{};
  float area;
};

std::vector<int64_t> best_boxes(const float* boxes, std::span<const float> scores, const Suppression& options) {
  // A heap, since few of the candidates are usually looked at. Negated numbers let the first of equals win.
  std::vector<std::pair<uint64_t, int64_t>> candidates;
  for (int64_t k = 0; k < std::ssize(scores); ++k) {
    if (!options.score_threshold || scores[k] > *options.score_threshold) {
      candidates.emplace_back(rank_of(scores[k]), -k);
    }
  }
  std::make_heap(candidates.begin(), candidates.end());
  std::vector<int64_t> chosen;
  std::vector<Box> kept;
  for (; !candidates.empty() && std::ssize(chosen) < options.most_per_class; candidates.pop_back()) {
    std::pop_heap(candidates.begin(), candidates.end());
    const int64_t number = -candidates.back().second;
    const Box box(boxes + 4 * number, options.centred);
    const auto hides = [&](const Box& better) { return better.overlaps(box, options.most_overlap); };
    if (std::any_of(kept.begin(), kept.end(), hides)) continue;
    kept.push_back(box);
    chosen.push_back(number);
  }
  return chosen;
}

}  // namespace

std::vector<int64_t> find_nonzero(const Strided& x) {
  const int64_t count = element_count(x.shape);
  Bytes flags;
  if (x.dtype != DType::boolean) {
    flags = allocate(count);
    copy(contiguous(flags.get(), DType::boolean, x.shape), x);
  }
  return find_true({flags ? flags.get() : x.data, static_cast<size_t>(count)}, std::array{count}).positions;
}

void unravel(const Strided& out, std::span<const int64_t> places, const Dims& shape) {
  if (shape.empty()) return;
  const int64_t count = std::ssize(places);
  const size_t last = shape.size() - 1;
  auto* positions = out.as<int64_t>();
  parallel_for(count, 1 << 14, [&](int64_t begin, int64_t end) {
    // Places that share a row share its divisions.
    Dims row(last);
    int64_t row_start = -shape[last];
    for (int64_t k = begin; k < end; ++k) {
      if (places[k] - row_start >= shape[last]) {
        int64_t rest = places[k] / shape[last];
        row_start = rest * shape[last];
        for (size_t axis = last; axis-- > 1; rest /= shape[axis]) row[axis] = rest % shape[axis];
        if (last > 0) row[0] = rest;
      }
      for (size_t axis = 0; axis < last; ++axis) positions[axis * count + k] = row[axis];
      positions[last * count + k] = places[k] - row_start;
    }
  });
}

Groups group_equal(const Strided& x, bool sorted) {
  const int64_t length = x.shape[1];
  const int64_t width = x.shape[0] * x.shape[2];
  const std::vector<uint64_t> ranks = ranks_by_slice(x);
  // The first rank lies beside the slice's number, and decides most comparisons without a look elsewhere.
  using Entry = std::pair<uint64_t, int64_t>;
  std::vector<Entry> order(length);
  for (int64_t slice = 0; slice < length; ++slice) order[slice] = {width > 0 ? ranks[slice * width] : 0, slice};
  const auto compare = [&](const Entry& a, const Entry& b) {
    if (a.first != b.first || width <= 1) return a.first <=> b.first;
    const uint64_t* left = ranks.data() + a.second * width;
    const uint64_t* right = ranks.data() + b.second * width;
    return std::lexicographical_compare_three_way(left + 1, left + width, right + 1, right + width);
  };
  std::stable_sort(order.begin(), order.end(),
                   [&](const Entry& a, const Entry& b) { return std::is_lt(compare(a, b)); });

  Groups groups{.of_slice = std::vector<int64_t>(length)};
  for (int64_t k = 0; k < length; ++k) {
    if (k == 0 || std::is_neq(compare(order[k - 1], order[k]))) {
      groups.firsts.push_back(order[k].second);
      groups.counts.push_back(0);
    }
    ++groups.counts.back();
    groups.of_slice[order[k].second] = std::ssize(groups.firsts) - 1;
  }
  if (!sorted) order_by_first_slice(groups);
  return groups;
}

std::vector<int64_t> suppress_overlaps(const Strided& boxes, const Strided& scores, const Suppression& options) {
  if (element_count(scores.shape) == 0) return {};
  const int64_t classes = scores.shape[1];
  const int64_t count = scores.shape[2];
  std::vector<std::vector<int64_t>> chosen(scores.shape[0] * classes);
  parallel_for(std::ssize(chosen), 4096 / count, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      chosen[line] = best_boxes(boxes.as<float>() + line / classes * count * 4,
                                {scores.as<float>() + line * count, static_cast<size_t>(count)}, options);
    }
  });
  std::vector<int64_t> triples;
  for (int64_t line = 0; line < std::ssize(chosen); ++line) {
    for (const int64_t number : chosen[line]) triples.insert(triples.end(), {line / classes, line % classes, number});
  }
  return triples;
}

}  // namespace serrate::kernels
