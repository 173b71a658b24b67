#include "harness.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/plain_text.h"
#include "base/warnings.h"
#include "io/arrow/arrow.h"
#include "serrate/io.h"
#include "tensor/elements.h"
#include "tensor/layout/by_value.h"
#include "tensor/layout/description.h"

namespace serrate::fuzz {
namespace {

/// Work on more rows than this would only slow the search.
constexpr int64_t most_rows = 20'000;

struct Folder {
  Folder() { std::filesystem::create_directory(path); }
  ~Folder() { std::filesystem::remove_all(path); }

  std::filesystem::path path = std::filesystem::temp_directory_path() / fmt::format("serrate-fuzz-{}", getpid());
};

const std::filesystem::path& folder() {
  static const Folder made;
  return made.path;
}

/// An empty tensor can have any number of rows, as in NumPy, and whoever asks for something of each pays for that.
bool has_few_rows(const Tensor& x) {
  const tensor::Structure& structure = tensor::layout_of(x).structure;
  for (const tensor::Axis& axis : structure) {
    const auto lengths = structure.tabulate(structure.parents(tensor::only(axis.id)), axis.length);
    if (std::any_of(lengths.begin(), lengths.end(), [](int64_t length) { return length > most_rows; })) return false;
  }
  for (int rank = 1; rank <= x.ndim(); ++rank) {
    if (structure.count(structure.ids(0, rank)) > most_rows) return false;
  }
  return true;
}

std::string_view bytes_of(const Tensor& row) {
  return {reinterpret_cast<const char*>(tensor::Access::data(row).get()),
          static_cast<size_t>(row.numel() * itemsize(row.dtype()))};
}

void look_at(const Tensor& x) {
  x.str();
  x.copy();
  succeeds([&] { x.affine(); });
  for (const std::string& key : x.meta().keys()) x.meta().axes(key);
}

void look_at_views(const Tensor& x) {
  for (const std::string& key : x.meta().keys()) x.meta().at(key);
  if (x.ndim() == 0) return;
  x.lengths(-1);
  succeeds([&] { look_at(x.index({-1})); });
  succeeds([&] { look_at(x.index({ellipsis, Slice{.start = -2, .step = -1}})); });
  succeeds([&] { x.flatten().str(); });
}

void save_and_load(const Tensor& x, std::string_view name) {
  save(folder() / name, x);
  const Tensor back = load(folder() / name);
  const tensor::Layout& layout = tensor::layout_of(x);
  require(back.dtype() == x.dtype() && back.ndim() == x.ndim() && back.meta().keys() == x.meta().keys() &&
              !compare_lengths(tensor::layout_of(back).structure, layout.structure),
          "a tensor comes back from a file with its type, lengths and keys");
  require(x.dtype() == DType::boolean ||
              bytes_of(tensor::elements_in_a_row(back, false)) == bytes_of(tensor::elements_in_a_row(x, false)),
          "a tensor comes back from a file with its values");
}

void pass_through_arrow(const Tensor& x) {
  ArrowArrayStream stream = io::to_arrow(x);
  const std::unique_ptr<ArrowArrayStream, void (*)(ArrowArrayStream*)> closer(&stream, stream.release);
  require(io::from_arrow(stream, "data").numel() == x.numel(), "a tensor comes back from Arrow with its elements");
}

}  // namespace

bool succeeds(FunctionRef<void()> body) {
  try {
    body();
    return true;
  } catch (const Error&) {
    return false;
  }
}

void require(bool holds, std::string_view what) {
  if (!holds) throw std::logic_error(fmt::format("expected that {}", what));
}

std::filesystem::path scratch_file(std::string_view name, std::string_view bytes) {
  // Some file systems flush a file that is rewritten.
  std::filesystem::remove(folder() / name);
  std::ofstream(folder() / name, std::ios::binary) << bytes;
  return folder() / name;
}

void use(const Tensor& x) {
  const Warnings silence;
  look_at(x);
  const bool is_small = has_few_rows(x);
  if (is_small) look_at_views(x);
  // One way out for each tensor keeps the search fast.
  const size_t way = std::hash<std::string>()(x.meta().str() + std::to_string(x.numel())) % 4;
  if (way == 0 && is_small && x.ndim() > 0) return pass_through_arrow(x);
  if (way == 1 && succeeds([&] { save(folder() / "again.nii", x); })) load(folder() / "again.nii");
  save_and_load(x, way == 2 ? "again.npz" : "again.safetensors");
}

void load_and_use(const std::filesystem::path& path) {
  const Warnings silence;
  io::Contents contents;
  try {
    contents = io::read(path);
  } catch (const Error& error) {
    return require(error.kind() == ErrorKind::value && plain_text(error.what()) == error.what(),
                   fmt::format("a bad file is a value error in plain text: {}", error.what()));
  }
  if (const auto* lone = std::get_if<Tensor>(&contents)) return use(*lone);
  for (const auto& [name, x] : std::get<io::Dictionary>(contents)) use(x);
}

}  // namespace serrate::fuzz
