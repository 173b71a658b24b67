// Our product with prepared weights against oneDNN's, which gets a primitive made for the exact number of rows.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <oneapi/dnnl/dnnl.hpp>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "base/memory.h"
#include "kernels/products/linear.h"

namespace {

using dnnl::memory;
using serrate::Dims;

struct Matrix {
  Matrix(int64_t rows, int64_t columns)
      : shape{rows, columns}, bytes(serrate::allocate(rows * columns * int64_t{sizeof(float)})) {
    for (int64_t index = 0; index < rows * columns; ++index) data()[index] = static_cast<float>(index % 13 - 6) / 64;
  }
  float* data() const { return reinterpret_cast<float*>(bytes.get()); }
  memory::desc description(memory::format_tag order) const {
    return {{shape[0], shape[1]}, memory::data_type::f32, order};
  }

  Dims shape;
  serrate::Bytes bytes;
};

class PeerLayer {
 public:
  PeerLayer(const dnnl::engine& engine, const Matrix& weights, int64_t rows) {
    const auto plain = [](int64_t count, int64_t columns) {
      return memory::desc({count, columns}, memory::data_type::f32, memory::format_tag::ab);
    };
    const memory::desc x = plain(rows, weights.shape[0]);
    const memory::desc out = plain(rows, weights.shape[1]);
    const memory::desc any = weights.description(memory::format_tag::any);
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc chosen(engine, x, any, out);
#else
    const dnnl::matmul::primitive_desc chosen(dnnl::matmul::desc(x, any, out), engine);
#endif
    storage_ = serrate::allocate(static_cast<int64_t>(chosen.weights_desc().get_size()));
    memory given(weights.description(memory::format_tag::ab), engine, weights.data());
    memory prepared(chosen.weights_desc(), engine, storage_.get());
    dnnl::reorder(given, prepared).execute(dnnl::stream(engine), given, prepared);
    product_ = dnnl::matmul(chosen);
    arguments_ = {{DNNL_ARG_SRC, memory(x, engine, nullptr)},
                  {DNNL_ARG_WEIGHTS, prepared},
                  {DNNL_ARG_DST, memory(out, engine, nullptr)}};
  }

  void multiply(const dnnl::stream& stream, float* out, float* x) const {
    arguments_.at(DNNL_ARG_SRC).set_data_handle(x);
    arguments_.at(DNNL_ARG_DST).set_data_handle(out);
    product_.execute(stream, arguments_);
  }

 private:
  serrate::Bytes storage_;
  dnnl::matmul product_;
  std::unordered_map<int, memory> arguments_;
};

double seconds(serrate::FunctionRef<void()> job) {
  const auto start = std::chrono::steady_clock::now();
  job();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

bool compare(int64_t rows, int rounds) {
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const dnnl::stream stream(engine);
  std::vector<serrate::kernels::PreparedMatrix> ours;
  std::vector<PeerLayer> theirs;
  double operations = 0;
  for (int layer = 0; layer < 36; ++layer) {
    const Matrix weights(layer % 6 == 5 ? 1536 : 384, layer % 6 == 4 ? 1536 : 384);
    ours.emplace_back(serrate::contiguous(weights.data(), serrate::DType::float32, weights.shape));
    theirs.emplace_back(engine, weights, rows);
    operations += static_cast<double>(2 * rows * weights.shape[0] * weights.shape[1]);
  }
  const Matrix x(rows, 1536);
  const Matrix our_out(rows, 1536);
  const Matrix their_out(rows, 1536);
  std::vector<double> our_rates;
  std::vector<double> their_rates;
  std::vector<double> ratios;
  for (int round = 0; round < rounds; ++round) {
    our_rates.push_back(operations / seconds([&] {
                          for (const auto& layer : ours) layer.multiply({our_out.data(), x.data()}, rows, {});
                        }));
    their_rates.push_back(operations / seconds([&] {
                            for (const PeerLayer& layer : theirs) layer.multiply(stream, their_out.data(), x.data());
                          }));
    ratios.push_back(our_rates.back() / their_rates.back());
  }
  const auto close = [](float a, float b) { return std::abs(a - b) < 1e-4; };
  if (!std::equal(our_out.data(), our_out.data() + rows * 1536, their_out.data(), close)) return false;
  fmt::print("| {} | {:.0f} | {:.0f} | {:.2f} |\n", rows, median(our_rates) / 1e9, median(their_rates) / 1e9,
             median(ratios));
  return true;
}

}  // namespace

int main(int count, char** arguments) {
  const int rounds = count > 1 ? std::stoi(arguments[1]) : 15;
  fmt::print("| Rows | Serrate GFLOP/s | oneDNN GFLOP/s | Ratio |\n|--:|--:|--:|--:|\n");
  for (const int64_t rows : {1, 24, 64, 256, 1024}) {
    if (compare(rows, rounds)) continue;
    fmt::print(stderr, "the results differ on {} rows\n", rows);
    return 1;
  }
}
