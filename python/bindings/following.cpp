// The usual case of following an operation of PyTorch: it has a rule, and has made one new tensor. This runs after
// every operation, and in Python it would cost several times as much as a small one does.

#include "call_rules.h"
#include "tensor/write_log.h"

namespace serrate::python {
namespace {

using tensor::Shadow;
using Arguments = std::span<PyObject* const>;

class Follower {
 public:
  /// `unchanged` and `elementwise` are rules of which the commonest calls are answered here. Keywords that are
  /// `special` need more care than this takes.
  Follower(nb::object tracked_type, nb::dict rules, nb::object unchanged, nb::object elementwise, nb::set special)
      : tracked_type_(std::move(tracked_type)),
        rules_(std::move(rules)),
        unchanged_(std::move(unchanged)),
        elementwise_(std::move(elementwise)),
        special_(std::move(special)) {}

  /// Turns a plain `result` into a tracked one, or says that it has not.
  bool follow(nb::handle function, nb::handle result, nb::handle arguments, const nb::dict& keywords) const {
    const nb::handle rule = PyDict_GetItem(rules_.ptr(), function.ptr());
    if (!rule.is_valid() || !PyTuple_Check(arguments.ptr()) || holds(arguments, result)) return false;
    for (const auto [name, value] : keywords) {
      if (special_.contains(name) || holds(value, result)) return false;
    }
    const nb::object shadow =
        find(rule, function, result, items_of(arguments), keywords.empty() ? nullptr : keywords.ptr());
    if (!shadow.is_valid()) return false;
    nb::setattr(result, class_name_, tracked_type_);
    nb::setattr(result, shadow_name_, shadow);
    return true;
  }

 private:
  static bool holds(nb::handle value, nb::handle wanted) {
    if (!PyTuple_Check(value.ptr()) && !PyList_Check(value.ptr())) return value.is(wanted);
    const std::span items = items_of(value);
    return std::any_of(items.begin(), items.end(), [&](PyObject* item) { return holds(item, wanted); });
  }

  /// Null unless the tensor has one that accounts for all writes. It lives as long as the tensor keeps it.
  const Shadow* shadow_of(nb::handle value) const {
    const Shadow* shadow = nullptr;
    if (!value.type().is(tracked_type_) || !nb::try_cast(nb::getattr(value, shadow_name_), shadow)) return nullptr;
    return shadow != nullptr && shadow->checked() >= tensor::WriteLog::now() ? shadow : nullptr;
  }

  /// The shadow that all tracked operands have, if the others do not stretch it.
  const Shadow* only_shadow(Arguments operands, nb::handle result) const {
    const Shadow* found = nullptr;
    bool may_stretch = false;
    for (const nb::handle operand : operands) {
      if (PyFloat_Check(operand.ptr()) || PyLong_Check(operand.ptr())) continue;
      if (!operand.type().is(tracked_type_) && !nb::hasattr(operand, shadow_name_)) {
        may_stretch = true;
        continue;
      }
      const Shadow* own = shadow_of(operand);
      if (own == nullptr || (found != nullptr && &found->layout() != &own->layout())) return nullptr;
      found = own;
    }
    return found != nullptr && (!may_stretch || found->has_shape(shape_of(result))) ? found : nullptr;
  }

  static nb::object ask(nb::handle rule, nb::handle result, const Call& call) {
    static const nb::handle call_rule = nb::type<CallRule>();
    if (rule.type().is(call_rule)) return nb::cast(nb::inst_ptr<CallRule>(rule)->follow(call));
    std::vector<PyObject*> operands(call.positional.size() + 1, result.ptr());
    std::copy(call.positional.begin(), call.positional.end(), operands.begin() + 1);
    PyObject* answer = PyObject_VectorcallDict(rule.ptr(), operands.data(), operands.size(), call.keywords.ptr());
    if (answer == nullptr) throw nb::python_error();
    return nb::steal(answer);
  }

  /// The result's shadow, or null where `_follow` in Python has to decide.
  nb::object find(nb::handle rule, nb::handle function, nb::handle result, Arguments positional,
                  nb::handle keywords) const try {
    const Shadow* same = nullptr;
    if (rule.is(unchanged_) && !positional.empty()) same = shadow_of(positional[0]);
    if (rule.is(elementwise_) && !keywords.is_valid()) same = only_shadow(positional, result);
    if (same != nullptr) return nb::cast(*same, nb::rv_policy::copy);

    const Call call{positional, keywords, shape_of(result)};
    nb::object answer = ask(rule, result, call);
    Shadow* shadow = nullptr;
    if (!nb::try_cast(answer, shadow) || shadow == nullptr || !shadow->has_shape(call.shape)) return {};
    if (shadow->losses()) {
      const nb::str name(nb::getattr(function, name_name_));
      // Every property's getter has this name, and `_follow` finds the property's own.
      if (name.equal(getter_name_)) return {};
      shadow->blame(name.c_str());
    }
    return answer;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return {};
  } catch (const std::exception&) {
    return {};
  }

  nb::object tracked_type_;
  nb::dict rules_;
  nb::object unchanged_;
  nb::object elementwise_;
  nb::set special_;
  nb::object class_name_ = interned("__class__");
  nb::object getter_name_ = interned("__get__");
  nb::object name_name_ = interned("__name__");
  nb::object shadow_name_ = interned("_shadow");
};

}  // namespace

void bind_following(nb::module_& module) {
  nb::class_<Follower>(module, "Follower")
      .def(nb::init<nb::object, nb::dict, nb::object, nb::object, nb::set>())
      .def("follow", &Follower::follow);
}

}  // namespace serrate::python
