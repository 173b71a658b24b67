// Operators that test what the nodes after them take for granted.

#include <cmath>

#include "base/fail.h"
#include "base/types.h"
#include "ops/check.h"

namespace serrate::ops {
namespace {

/// Throws a `GuardFailure` unless its input is the one integer for which the nodes after it were typed.
class Assumption : public Check {
 public:
  explicit Assumption(const Attributes& attributes)
      : key_(attributes.get<std::string>("key")), expected_(attributes.get<int64_t>("is")) {}

  Types infer(const Inference& in) const override {
    const std::optional<Lengths> value = in[0].integers();
    if (value && provably_different((*value)[0], expected_)) {
      fail(ErrorKind::value, "expected {}, got {}", expected_, (*value)[0].text());
    }
    return {{DType::boolean, {}}};
  }

  std::vector<Constant> produce(const Call& call) const override {
    if (const int64_t value = read_integers(call[0])[0]; value != expected_) throw GuardFailure(key_, value);
    return {Constant::scalar(DType::boolean, 1)};
  }

  bool shape_reads(size_t /*input*/) const override { return true; }

 private:
  std::string key_;
  int64_t expected_;
};

/// Inputs: a position, which may count from the end, and the sequence's length. Gives the position from the start.
class Position : public Check {
 public:
  explicit Position(const Attributes& attributes) : takes_end_(attributes.flag("takes_end")) {}

  Types infer(const Inference& /*in*/) const override { return {{DType::int64, {}}}; }

  std::vector<Constant> produce(const Call& call) const override {
    const int64_t position = read_integers(call[0])[0];
    const int64_t length = read_integers(call[1])[0];
    if (position < -length || position >= length + (takes_end_ ? 1 : 0)) {
      fail(ErrorKind::index, "position {} is out of range for a sequence of {}", position, length);
    }
    return {Constant::scalar(DType::int64, static_cast<double>(position < 0 ? position + length : position))};
  }

 private:
  bool takes_end_;
};

/// Throws the attribute "message" if its input, which has a float type, holds NaN.
class NanCheck : public Check {
 public:
  explicit NanCheck(const Attributes& attributes) : message_(attributes.get<std::string>("message")) {}

  Types infer(const Inference& /*in*/) const override { return {{DType::boolean, {}}}; }

  std::vector<Constant> produce(const Call& call) const override {
    const bool has_nan = dispatch_float(call[0].dtype, [&]<class T>() {
      // A loop without an early exit can be vectorised.
      int found = 0;
      for (const T value : std::span(reinterpret_cast<const T*>(call[0].data), element_count(call[0].shape))) {
        found |= static_cast<int>(std::isnan(static_cast<Computed<T>>(value)));
      }
      return found != 0;
    });
    if (has_nan) fail(ErrorKind::value, "{}", message_);
    return {Constant::scalar(DType::boolean, 1)};
  }

 private:
  std::string message_;
};

/// Throws the attribute "message" unless its one bool is true.
class Requirement : public Check {
 public:
  explicit Requirement(const Attributes& attributes) : message_(attributes.get<std::string>("message")) {}

  Types infer(const Inference& in) const override {
    if (in[0].scalar() == 0.0) fail(ErrorKind::value, "{}", message_);
    return {{DType::boolean, {}}};
  }

  std::vector<Constant> produce(const Call& call) const override {
    if (read_integers(call[0])[0] == 0) fail(ErrorKind::value, "{}", message_);
    return {Constant::scalar(DType::boolean, 1)};
  }

 private:
  std::string message_;
};

}  // namespace

Family check_operators() {
  return {{"assume", 1, 1, create<Assumption>},
          {"position", 2, 2, create<Position>},
          {"refuse_nan", 1, 1, create<NanCheck>},
          {"require", 1, 1, create<Requirement>}};
}

}  // namespace serrate::ops
