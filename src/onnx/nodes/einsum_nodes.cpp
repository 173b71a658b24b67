// Einsum, as transposes, sums and matrix products, so that its weights are packed and its rows run together.

#include <algorithm>
#include <cctype>
#include <map>

#include "base/fail.h"
#include "onnx/composing.h"

namespace serrate::onnx {
namespace {

/// A label for each axis. Letters stand for themselves, and the axes of an ellipsis count down to -1.
using Labels = std::vector<int>;

bool has(const Labels& labels, int label) { return std::find(labels.begin(), labels.end(), label) != labels.end(); }
int64_t place(const Labels& labels, int label) {
  return std::find(labels.begin(), labels.end(), label) - labels.begin();
}

Labels operator+(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Labels among(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](int label) { return !has(others, label); });
  return labels;
}

Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](int label) { return has(others, label); });
  return labels;
}

/// One term of an equation, whose ellipsis, if it has one, covers `covered` axes.
Labels read_term(std::string_view term, int covered) {
  Labels labels;
  const size_t ellipsis = term.find("...");
  for (size_t k = 0; k < term.size(); ++k) {
    if (k == ellipsis) {
      for (int label = -covered; label < 0; ++label) labels.push_back(label);
      k += 2;
    } else if (std::isalpha(static_cast<unsigned char>(term[k])) != 0 && term[k] > 0) {
      labels.push_back(term[k]);
    } else {
      fail(ErrorKind::value, "expected letters and at most one ellipsis in a term, got \"{}\"", term);
    }
  }
  return labels;
}

struct Factor {
  ValueId value;
  Labels labels;
};

class Einsum {
 public:
  explicit Einsum(NodeContext& node) : node_(node), graph_(node.graph) {
    std::string equation = node.attributes.get<std::string>("equation");
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    read_factors(std::string_view(equation).substr(0, arrow));
    read_result(arrow == std::string::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)));
  }

  ValueId build() {
    for (Factor& factor : factors_) take_diagonals(factor);
    std::map<int, size_t> last_factors;
    for (size_t index = 0; index < factors_.size(); ++index) {
      for (const int label : factors_[index].labels) last_factors[label] = index;
    }
    Factor total = factors_[0];
    for (size_t next = 1; next < factors_.size(); ++next) {
      Labels needed = result_;
      for (const auto& [label, last] : last_factors) {
        if (last > next) needed.push_back(label);
      }
      total = multiply(total, factors_[next], needed);
    }
    return arranged(keep(total, result_), result_);
  }

 private:
  void read_factors(std::string_view terms) {
    if (const auto count = static_cast<size_t>(std::count(terms.begin(), terms.end(), ',')) + 1;
        count != node_.inputs.size()) {
      fail(ErrorKind::value, "the equation has {} operands, and the node {} inputs", count, node_.inputs.size());
    }
    for (size_t index = 0; index < node_.inputs.size(); ++index) {
      const std::string_view term = terms.substr(0, terms.find(','));
      terms.remove_prefix(std::min(term.size() + 1, terms.size()));
      const graph::Type type = node_.type(index);
      const Labels labels = read_term(term, static_cast<int>(std::ssize(type.shape) - std::ssize(read_term(term, 0))));
      if (labels.size() != type.rank())
        fail(ErrorKind::value, "\"{}\" does not name the axes of {}", term, type.text());
      factors_.push_back({node_[index], labels});
    }
  }

  void read_result(const std::optional<std::string>& term) {
    Labels all;
    for (const Factor& factor : factors_) all = std::move(all) + factor.labels;
    std::sort(all.begin(), all.end());
    if (term) {
      result_ = read_term(*term, all.empty() ? 0 : -all[0]);
      for (const int label : result_) {
        if (has(all, label) && std::count(result_.begin(), result_.end(), label) == 1) continue;
        fail(ErrorKind::value, "each letter of \"{}\" must come once there, and in an operand", *term);
      }
      return;
    }
    for (const int label : all) {
      const auto [first, last] = std::equal_range(all.begin(), all.end(), label);
      const bool stays = label < 0 || last - first == 1;
      if (stays && !has(result_, label)) result_.push_back(label);
    }
  }

  void take_diagonals(Factor& factor) {
    for (int64_t axis = std::ssize(factor.labels); axis-- > 0;) {
      const int64_t first = place(factor.labels, factor.labels[axis]);
      if (first == axis) continue;
      factor.value = graph_.add("diagonal", {factor.value}, {{"axes", Dims{first, axis}}});
      factor.labels.erase(factor.labels.begin() + axis);
    }
  }

  static Dims axes_of(const Factor& factor, const Labels& labels) {
    Dims axes;
    for (const int label : labels) axes.push_back(place(factor.labels, label));
    return axes;
  }

  /// Sums over all other axes.
  Factor keep(const Factor& factor, const Labels& needed) {
    return {summed(node_, factor.value, axes_of(factor, without(factor.labels, needed)), false),
            among(factor.labels, needed)};
  }

  /// With its axes in that order, and one of length 1 for each label that it lacks.
  ValueId arranged(const Factor& factor, const Labels& order) {
    const ValueId moved =
        graph_.add("transpose", {factor.value}, {{"perm", axes_of(factor, among(order, factor.labels))}});
    return unsqueezed(node_, moved, axes_of({moved, order}, without(order, factor.labels)));
  }

  ValueIds lengths(const Factor& factor, const Labels& labels) {
    ValueIds each;
    for (const int64_t axis : axes_of(factor, labels)) each.push_back(length_of(node_, factor.value, axis));
    return each;
  }

  /// As a stack of matrices.
  ValueId matrices(const Factor& factor, const Labels& stack, const Labels& rows, const Labels& columns) {
    ValueIds shape = lengths(factor, stack);
    for (const Labels* side : {&rows, &columns}) {
      ValueId count = graph_.integers({1});
      for (const ValueId length : lengths(factor, *side)) count = graph_.add("mul", {count, length});
      shape.push_back(count);
    }
    return reshaped(node_, arranged(factor, stack + rows + columns), shape);
  }

  /// Merged axes neither broadcast nor show that their lengths differ, so both happen here.
  void stretch(Factor& factor, const Factor& other, const Labels& shared) {
    ValueIds shape(factor.labels.size(), graph_.integers({1}));
    bool changes = false;
    for (const int label : shared) {
      const graph::Expr own = graph_[factor.value].shape[place(factor.labels, label)];
      const graph::Expr wanted = graph_[other.value].shape[place(other.labels, label)];
      if (own == wanted || (own.is_constant() && own != 1 && !wanted.is_constant())) continue;
      shape[place(factor.labels, label)] = lengths(other, {label})[0];
      changes = true;
    }
    if (changes) factor.value = graph_.add("expand", {factor.value, graph_.add("concat", shape, {{"axis", 0}})});
  }

  Factor multiply(Factor a, Factor b, const Labels& needed) {
    a = keep(a, needed + b.labels);
    b = keep(b, needed + a.labels);
    const Labels shared = among(a.labels, b.labels);
    const Labels stack = among(shared, needed);
    const Labels inner = without(shared, needed);
    const Labels rows = without(a.labels, shared);
    const Labels columns = without(b.labels, shared);
    if (inner.empty()) {
      const Labels order = a.labels + columns;
      return {graph_.add("mul", {arranged(a, order), arranged(b, order)}), order};
    }
    stretch(a, b, inner);
    stretch(b, a, inner);
    const Factor product{graph_.add("matmul", {matrices(a, stack, rows, inner), matrices(b, stack, inner, columns)}),
                         stack};
    ValueIds shape = lengths(product, stack);
    for (const ValueIds& side : {lengths(a, rows), lengths(b, columns)})
      shape.insert(shape.end(), side.begin(), side.end());
    return {reshaped(node_, product.value, shape), stack + rows + columns};
  }

  NodeContext& node_;
  graph::Builder& graph_;
  std::vector<Factor> factors_;
  Labels result_;
};

ValueIds einsum(NodeContext& node) { return {Einsum(node).build()}; }

}  // namespace

Translations einsum_nodes() { return {{"Einsum", "", "equation", einsum}}; }

}  // namespace serrate::onnx
