#include "lists.h"

#include "base/fail.h"
#include "base/types.h"
#include "numpy.h"
#include "tensor/creation.h"
#include "tensor/elements.h"

namespace serrate::python {
namespace {

bool is_number(nb::handle object) {
  return PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr()) ||
         (is_numpy_scalar(object) && !PyUnicode_Check(object.ptr()));
}

void check_depth(size_t depth) {
  if (depth >= max_rank) {
    fail(ErrorKind::value, "expected lists nested at most {} deep, got deeper ones or a list that contains itself",
         max_rank);
  }
}

/// Lists of nothing but numbers: the numbers in order, and the length of each list at each depth.
class NumberLists {
 public:
  /// Gives up at the first item that is neither a list nor a number.
  bool scan(nb::handle list, size_t depth = 0) {
    check_depth(depth);
    if (lengths_.size() == depth) lengths_.emplace_back();
    Py_ssize_t index = 0;
    for (; index < PySequence_Fast_GET_SIZE(list.ptr()); ++index) {
      const nb::object item = nb::borrow(PySequence_Fast_GET_ITEM(list.ptr(), index));
      if (is_list_or_tuple(item)) {
        if (!scan(item, depth + 1)) return false;
      } else if (is_number(item)) {
        numbers_.append(item);
        shallowest_number_ = std::min(shallowest_number_, depth + 1);
      } else {
        return false;
      }
    }
    lengths_[depth].push_back(index);
    return true;
  }

  tensor::ListItem build(std::optional<DType> dtype) && {
    if (shallowest_number_ < lengths_.size()) {
      fail(ErrorKind::value, "expected every number at depth {} of the lists, got one at depth {}", lengths_.size(),
           shallowest_number_);
    }
    const Tensor values = from_array(numpy().attr("array")(numbers_, dtype ? to_numpy_dtype(*dtype) : nb::none()));
    return {detail::nest(values, std::move(lengths_)), numbers_.empty()};
  }

 private:
  nb::list numbers_;
  detail::ListLengths lengths_;
  size_t shallowest_number_ = max_rank;
};

tensor::ListItem read_item(nb::handle object, std::optional<DType> dtype, size_t depth) {
  if (!is_list_or_tuple(object)) {
    const Tensor array = to_tensor(object);
    return {dtype && array.dtype() != *dtype ? array.astype(*dtype) : array};
  }
  check_depth(depth);
  if (NumberLists numbers; numbers.scan(object)) return std::move(numbers).build(dtype);

  // Converting an item can run any code, which must not change the list under the loop.
  const nb::tuple snapshot(object);
  std::vector<tensor::ListItem> items;
  items.reserve(snapshot.size());
  for (const nb::handle item : snapshot) items.push_back(read_item(item, dtype, depth + 1));
  return {without_gil([&] { return tensor::stack_items(std::move(items)); })};
}

template <class T>
nb::object build_lists(const tensor::Structure& structure, int level, Dims& position, const T*& next) {
  if (level == structure.rank()) return nb::cast(*next++);
  const int64_t length = structure[level].length.at(position);
  nb::object list = nb::steal(PyList_New(length));
  if (!list) throw nb::python_error();
  for (int64_t index = 0; index < length; ++index) {
    position[structure[level].id] = index;
    PyList_SET_ITEM(list.ptr(), index, build_lists(structure, level + 1, position, next).release().ptr());
  }
  return list;
}

template <class T>
nb::object lists_of(const Tensor& x) {
  // Going through bytes turns any spelling of true in borrowed memory into the one that C++ accepts.
  const Tensor converted = (std::is_same_v<T, bool> ? x.astype(DType::uint8) : x).astype(dtype_of<T>());
  const tensor::Structure& structure = tensor::layout_of(converted).structure;
  const T* next = reinterpret_cast<const T*>(tensor::Access::data(converted).get());
  Dims position(std::bit_width(structure.ids()));
  return build_lists(structure, 0, position, next);
}

}  // namespace

Tensor from_lists(nb::handle lists, std::optional<DType> dtype) { return read_item(lists, dtype, 0).tensor; }

nb::object to_lists(const Tensor& x) {
  if (x.dtype() == DType::boolean) return lists_of<bool>(x);
  if (is_float(x.dtype())) return lists_of<double>(x);
  return is_signed_integer(x.dtype()) ? lists_of<int64_t>(x) : lists_of<uint64_t>(x);
}

}  // namespace serrate::python
