#include "serrate/model.h"

#include <fmt/core.h>

#include "base/fork_delay.h"
#include "base/parallel.h"
#include "graph/builder.h"
#include "runtime/devices.h"
#include "runtime/program.h"
#include "runtime/serving/requests.h"

namespace serrate {

std::shared_ptr<const runtime::Program> runtime::Program::compile(FunctionRef<onnx::File()> read,
                                                                  const runtime::Source& source,
                                                                  const ModelOptions& options,
                                                                  const runtime::GraphEdit& edit) {
  const ForkDelay delay;
  if (options.threads) check_thread_count(*options.threads);
  runtime::check_device(options.device, options.precision);
  const ThreadScope threads(options.threads);
  try {
    onnx::File file = read();
    return std::make_shared<runtime::Program>(std::move(file), source, options, edit);
  } catch (...) {
    const std::string& path = source.path().native();
    graph::rethrow_at(path.empty() ? "cannot load the model" : fmt::format("cannot load \"{}\"", path));
  }
}

Model::Model(std::shared_ptr<const runtime::Program> program) : program_(std::move(program)) {}

Model Model::load(const std::filesystem::path& path, const ModelOptions& options) {
  return runtime::Program::load(runtime::Source(path), options);
}

Model runtime::Program::load(Source source, const ModelOptions& options, const GraphEdit& edit) {
  return Model(compile([&] { return source.read(); }, source, options, edit));
}

Model Model::from_bytes(std::span<const std::byte> bytes, const ModelOptions& options) {
  return Model(runtime::Program::compile([&] { return onnx::read_file(bytes, std::nullopt); }, {}, options));
}

const std::vector<ValueInfo>& Model::inputs() const { return program_->loaded().known_inputs(); }
const std::vector<ValueInfo>& Model::outputs() const { return program_->loaded().known_outputs(); }
const std::vector<std::string>& Model::repairs() const { return program_->loaded().repairs(); }
std::string Model::str() const { return program_->loaded().text(); }
std::string Model::explain() const { return program_->explain(); }

NamedTensors Model::run(const NamedTensors& inputs, const RunOptions& options) const {
  return runtime::run(*program_, inputs, options);
}

NamedTensors Model::map(const NamedTensors& batches, const MapOptions& options) const {
  return runtime::map(*program_, batches, options);
}

std::future<NamedTensors> Model::submit(const NamedTensors& inputs, const RunOptions& options) const {
  runtime::Request request(inputs, options);
  std::future<NamedTensors> results = request.promise.get_future();
  runtime::enqueue(*program_, request, true);
  return results;
}

}  // namespace serrate
