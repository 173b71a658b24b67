// Uses every public declaration, as a user's program does. It must keep compiling and running, so change or remove a
// line only together with an upgrade step in CHANGELOG.md. test_surface.py finds the declarations that it misses.
//
// Usage: surface MODEL, where MODEL is tests/runtime/encoder.onnx. It writes files into the working folder.

#include <serrate/serrate.h>

#include <cstdio>
#include <fstream>
#include <iterator>

namespace sr = serrate;

namespace {

using Integers = std::vector<int64_t>;
using Rows = std::vector<Integers>;
using Axes = std::vector<int>;

int failures = 0;

void expect(bool holds, int line = __builtin_LINE()) {
  if (!holds) std::fprintf(stderr, "surface.cpp:%d: this does not hold\n", line);
  failures += holds ? 0 : 1;
}

sr::Tensor uneven() { return sr::asarray(Rows{{3, 1, 2}, {5}, {4, 6}}); }
Rows rows(const sr::Tensor& x) { return x.tolist<Rows>(); }
Integers flat(const sr::Tensor& x) { return x.flatten().tolist<Integers>(); }

void types_and_errors() {
  using enum sr::DType;
  int64_t bytes = 0;
  for (const sr::DType type :
       {boolean, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16, float32, float64}) {
    bytes += sr::itemsize(type);
  }
  expect(bytes == 47 && sr::name(sr::dtype_of<float>()) == "float32");
  expect(static_cast<float>(sr::Float16(1.5)) == 1.5F && sr::Float16().bits == 0);
  expect(static_cast<float>(sr::BFloat16(1.5)) == 1.5F && sr::BFloat16().bits == 0);

  using sr::ErrorKind;
  for (const ErrorKind kind : {ErrorKind::index, ErrorKind::value, ErrorKind::type, ErrorKind::key, ErrorKind::os,
                               ErrorKind::model, ErrorKind::stopped}) {
    expect(sr::Error(kind, "message").kind() == kind);
  }
  const sr::Error error(ErrorKind::os, "message", 2);
  expect(error.os_code() == 2 && static_cast<const std::runtime_error&>(error).what() == std::string("message"));
  const sr::Error blamed = error.with_sample(3).with_path("a.npy");
  expect(blamed.sample() == 3 && blamed.path() == "a.npy" && !error.sample());

  sr::set_threads(2);
  expect(sr::get_threads() == 2);
}

void making() {
  Integers tokens = {3, 1, 2, 5, 4, 6};
  const sr::Tensor values = sr::borrow(std::span(tokens));
  const Integers lengths = {3, 1, 2};
  const Integers offsets = {0, 3, 4, 6};
  for (const sr::Tensor& x :
       {sr::from_lengths(values, {3, 1, 2}), sr::from_lengths(values, lengths),
        sr::from_lengths(values, sr::asarray(lengths)), sr::from_offsets(values, {0, 3, 4, 6}),
        sr::from_offsets(values, offsets), sr::from_offsets(values, sr::asarray(offsets)),
        sr::from_padded(uneven().to_padded(), sr::asarray(lengths), {.axis = 1, .side = sr::Side::right}),
        sr::stack(uneven().unbind(), 0, {.ragged = {1}}), sr::concat(sr::split(uneven(), 3)),
        sr::concat(sr::split(uneven(), Integers{1}, 1), 1), sr::collate(sr::decollate(uneven()))}) {
    expect(rows(x) == rows(uneven()));
  }
  const sr::Buffer every_other{.data = tokens.data(),
                               .dtype = sr::DType::int64,
                               .shape = {3},
                               .strides = Integers{2},
                               .writable = false,
                               .owner = nullptr};
  expect(flat(sr::borrow(every_other)) == Integers{3, 2, 4});
  const sr::NamedTensors batch = {{"ids", uneven()}};
  expect(rows(sr::collate(sr::decollate(batch)).at("ids")) == rows(uneven()));

  expect(rows(sr::zeros_like(uneven()) + sr::ones_like(uneven(), sr::DType::int8)) == rows(sr::full_like(uneven(), 1)));
  expect(flat(sr::zeros({2}) + sr::ones({2}, sr::DType::int8) + sr::full({2}, 2)) == Integers{3, 3});
  expect(flat(sr::eye(2)) == flat(sr::eye(2, 2, 0, sr::DType::int8)));
  expect(flat(sr::arange(0, 4, 2)) == flat(sr::linspace(0, 4, 2, {.endpoint = false, .dtype = sr::DType::float32})));
}

void reading() {
  const sr::Tensor x = uneven();
  expect(sr::Tensor().numel() == 0 && x.dtype() == sr::DType::int64 && x.ndim() == 2 && x.size(0) == 3);
  expect(x.shape() == sr::Shape{3, std::nullopt} && x.parents(1) == Axes{0} && flat(x.lengths(1)) == Integers{3, 1, 2});
  expect(x.copy().is_contiguous() && x.astype(sr::DType::float32).values<float>()[3] == 5 && !x.str().empty());
  expect(x.index({1, 0}).item<int>() == 5);
  const sr::PadOptions padding{.shape = sr::Shape{std::nullopt, 4}, .side = sr::Side::left};
  expect(rows(x.to_padded(sr::asarray(-1), padding))[1] == Integers{-1, -1, -1, 5});
}

void indexing() {
  sr::Tensor x = uneven();
  const std::vector<sr::Index> tails = {sr::all, sr::Slice{.start = -1, .stop = std::nullopt, .step = 1}};
  expect(rows(x.index(tails)) == Rows{{2}, {5}, {6}} && tails[1].get<sr::Slice>()->start == -1);
  expect(x.index({sr::ellipsis, sr::newaxis}).shape() == x.index({sr::Ellipsis{}, sr::NewAxis{}}).shape());
  expect(flat(x.index({x > 4})) == Integers{5, 6} && rows(x.filter(x > 4)) == Rows{{}, {5}, {6}});
  expect(rows(x.index_put({1, 0}, sr::asarray(int64_t{2}), {.accumulate = true}))[1] == Integers{7});
  x.assign({1, 0}, sr::asarray(int64_t{2}));
  expect(rows(x)[1] == Integers{2});
}

void arranging() {
  const sr::Tensor x = uneven();
  expect(rows(x.transpose(0, 1, {.align = sr::Align::left})) == Rows{{3, 5, 4}, {1, 6}, {2}});
  expect(rows(x.flip(1))[2] == rows(x.roll(1, 1))[2] && flat(x.flip(Axes{0, 1}))[0] == 6);
  const sr::Tensor deep = sr::expand_dims(x, {1});
  const std::vector<sr::Size> sizes = {3, x.lengths(1)};
  for (const sr::Tensor& same :
       {deep.squeeze(), deep.squeeze(1), deep.squeeze(Axes{1}), deep.flatten(1, 2), x.flatten().unflatten(0, sizes),
        x.permute({0, 1}, {.align = sr::Align::none}), sr::moveaxis(deep, {1}, {0}).index({0}),
        sr::broadcast_to(x, {2, 3, std::nullopt}).index({1})}) {
    expect(rows(same) == rows(x));
  }
  expect(x.flatten().reshape({2, -1}).shape() == sr::Shape{2, 3});
}

void agree(double expected, std::initializer_list<sr::Tensor> results, int line = __builtin_LINE()) {
  for (const sr::Tensor& result : results) expect(sr::abs(result - expected).item<double>() < 0.01, line);
}

void reducing() {
  const sr::Tensor x = sr::asarray(Integers{3, 1, 2});
  const sr::ReduceOptions options{.keepdims = true, .align = sr::Align::left, .ddof = 0};
  agree(6, {x.sum(), x.sum(0, options), x.sum(Axes{0}), x.prod(), x.prod(0, options), x.prod(Axes{0})});
  agree(2, {x.mean(), x.mean(0, options), x.mean(Axes{0})});
  agree(1, {x.min(), x.min(0, options), x.min(Axes{0}), x.argmin(), x.argmin(0, options)});
  agree(3, {x.max(), x.max(0, options), x.max(Axes{0})});
  agree(1, {x.any(), x.any(0, options), x.any(Axes{0}), x.all(), x.all(0, options), x.all(Axes{0})});
  agree(0.667, {x.var(), x.var(0, options), x.var(Axes{0})});
  agree(0.816, {x.std(), x.std(0, options), x.std(Axes{0})});
  agree(0, {x.argmax(), x.argmax(0, options)});
  agree(14, {sr::matmul(x, x)});
  agree(1, {sr::softmax(x).sum(), sr::softmax(x, 0).sum()});
  expect(flat(x.cumsum()) == Integers{3, 4, 6} && flat(x.cumsum(0)) == Integers{3, 4, 6});
  expect(flat(sr::sort(x, 0, {.descending = true})) == Integers{3, 2, 1} && flat(sr::argsort(x)) == Integers{1, 2, 0});
  const sr::Top least = sr::topk(x, 1, 0, {.largest = false});
  agree(1, {least.values, least.indices});
}

void finding_and_repeating() {
  const sr::Tensor x = sr::asarray(Integers{3, 1, 3});
  const sr::Tensor square = sr::meshgrid({x, x}, sr::GridIndexing::ij)[0];
  agree(19, {sr::vecdot(x, x), sr::tensordot(x, x, 1), sr::tensordot(x, x, {0}, {0})});
  agree(3, {sr::count_nonzero(x), sr::count_nonzero(x, {0})});
  agree(14, {sr::tril(square).sum(), sr::triu(square).sum(), sr::tile(x, {2}).sum()});
  agree(2, {sr::searchsorted(x, 3, {.side = sr::Side::right, .sorter = sr::argsort(x)}) - 1, sr::isin(x, 3).sum()});
  expect(flat(sr::cumulative_sum(x, 0, {.include_initial = true})) == Integers{0, 3, 4, 7});
  expect(flat(sr::cumulative_prod(x, 0)) == Integers{3, 3, 9});
  expect(flat(sr::diff(x, 0, {.n = 1, .prepend = sr::asarray(0), .append = sr::asarray(0)})) == Integers{3, -2, 2, -3});
  const sr::Unique found = sr::unique_all(x, {.per_row = true});
  expect(flat(found.values) == flat(sr::unique_values(x)) && flat(sr::take(x, found.indices)) == Integers{1, 3});
  expect(flat(sr::take_along_axis(found.values, found.inverse_indices)) == flat(x));
  expect(flat(sr::repeat(found.values, found.counts)) == Integers{1, 3, 3});
  expect(flat(sr::nonzero(x - 1)[0]) == Integers{0, 2});
  expect(sr::broadcast_arrays({x, square})[0].shape() == sr::broadcast_shapes({x.shape(), square.shape()}));
  expect(sr::can_cast(sr::DType::int8, sr::result_type({sr::DType::int8, sr::DType::uint8})));
}

void elementwise() {
  const sr::Tensor x = uneven();
  const std::vector<sr::Tensor (*)(const sr::Tensor&)> unary = {
      sr::abs,      sr::acos,     sr::acosh,  sr::asin,       sr::asinh, sr::atan,  sr::atanh,   sr::bitwise_invert,
      sr::ceil,     sr::conj,     sr::cos,    sr::cosh,       sr::exp,   sr::expm1, sr::floor,   sr::imag,
      sr::isfinite, sr::isinf,    sr::isnan,  sr::log,        sr::log10, sr::log1p, sr::log2,    sr::logical_not,
      sr::negative, sr::positive, sr::real,   sr::reciprocal, sr::round, sr::sign,  sr::signbit, sr::sin,
      sr::sinh,     sr::sqrt,     sr::square, sr::tan,        sr::tanh,  sr::trunc};
  const std::vector<sr::Tensor (*)(const sr::Operand&, const sr::Operand&)> binary = {
      sr::add,           sr::atan2,
      sr::bitwise_and,   sr::bitwise_left_shift,
      sr::bitwise_or,    sr::bitwise_right_shift,
      sr::bitwise_xor,   sr::copysign,
      sr::divide,        sr::equal,
      sr::floor_divide,  sr::greater,
      sr::greater_equal, sr::hypot,
      sr::less,          sr::less_equal,
      sr::logaddexp,     sr::logical_and,
      sr::logical_or,    sr::logical_xor,
      sr::maximum,       sr::minimum,
      sr::multiply,      sr::nextafter,
      sr::not_equal,     sr::pow,
      sr::remainder,     sr::subtract};
  for (const auto function : unary) expect(function(x).shape() == x.shape());
  for (const auto function : binary) expect(function(x, 2).shape() == x.shape());
  for (const sr::Tensor& same : {(x + 1) - 1, (x * 2) / 2.0, x % 7, x & 7, x | 0, x ^ 0, -(-x), ~(~x),
                                 sr::where(x > 0, x, 0), sr::clip(x, 0, std::nullopt)}) {
    expect(rows(same) == rows(x));
  }
  for (const sr::Tensor& holds : {x<7, x <= 6, x> 0, x >= 1, x == x, x != 0}) expect(holds.all().item<bool>());
  expect(*sr::Operand(0.5).get<double>() == 0.5);
}

void metadata_values() {
  using Value = sr::MetaValue;
  using Kind = Value::Kind;
  expect(Value().kind() == Kind::none && Value(true).kind() == Kind::boolean && Value(true).boolean());
  expect(Value(7).kind() == Kind::integer && Value(7).integer() == 7 && Value(7).str() == "7");
  expect(Value(0.5).kind() == Kind::real && Value(0.5).real() == 0.5);
  for (const Value& text :
       {Value("a"), Value(std::string("a")), Value(std::string_view("a")), Value(std::filesystem::path("a"))}) {
    expect(text.kind() == Kind::text && text.text() == "a");
  }
  const Value big = Value::BigInteger{.digits = "18446744073709551616"};
  expect(big.kind() == Kind::big_integer && big.big_integer().digits.size() == 20);
  const Value array =
      Value::Array{.type = "uint8", .shape = {1}, .bytes = {std::byte{7}}, .objects = {}, .scalar = false};
  expect(array.kind() == Kind::array && array.array().type == "uint8");
  const Value list = Value::List{1, 2};
  const Value tuple = Value::Tuple{.items = {1, 2}};
  expect(list.kind() == Kind::list && list == Value(Integers{1, 2}));
  expect(tuple.kind() == Kind::tuple && tuple.items() == list.items());
  const Value dict = Value::Dict{{"a", 1}};
  expect(dict.kind() == Kind::dict && dict.dict().size() == 1);
}

void metadata() {
  sr::Tensor x = uneven();
  x.meta().put("source", "demo");
  x.meta().set("id", std::vector<std::string>{"a", "b", "c"});
  x.meta().set("place", rows(x), Axes{0, 1});
  const sr::Meta& meta = std::as_const(x).meta();
  expect(meta.size() == 3 && meta.keys()[0] == "source" && meta.axes("id") == Axes{0} && !meta.str().empty());
  expect(x.index({1}).meta().at("id") == "b");

  sr::Tensor y = uneven();
  y.set_meta(meta.copy());
  expect(y.meta().erase("id") && !y.meta().contains("id"));
  y.meta().clear();
  y.set_like(x);
  expect(sr::Meta(y.meta()).contains("id") && sr::Meta().size() == 0);
  sr::Meta copied = y.meta().copy();
  expect(sr::Meta(std::move(copied)).contains("id"));
}

void scans() {
  namespace image = sr::image;
  sr::Tensor x = sr::ones({1, 4, 4, 4}, sr::DType::float32);
  x.set_affine(sr::eye(4));
  expect(x.affine().has_value() && x.spatial_axes() == Axes{1, 2, 3});
  sr::save("scan.nii.gz", x);
  const sr::Tensor scan = sr::load("scan.nii.gz");
  for (const sr::Tensor& step :
       {image::orient(scan), image::orient(scan, "AIL"),
        image::resample(scan, {0.5, 0.5, 0.5}, {.mode = image::Mode::linear, .align_corners = false}),
        image::resample_like(scan, x, {.mode = image::Mode::nearest}), image::resize(scan, {8, 8, 8}),
        image::pad_or_crop(scan, {6, 6, 6}), image::crop_foreground(scan, {1, 1, 1}),
        image::scale_intensity(scan, {.low = 0, .high = 1}), image::largest_component(scan),
        image::normalize(scan, {.nonzero = true, .per_channel = true}) + 1}) {
    expect(flat(sr::round(image::restore(step))) == flat(x));
  }

  const sr::Tensor padded = image::pad_to(image::flip_axes(scan, {0}), {3, 3, -1},
                                          {.multiple = true, .at_end = true, .mode = image::PadMode::edge, .value = 0});
  const sr::Tensor turned = image::transpose_axes(image::center_crop(scan, {-1, 9, 9}), {2, 1, 0});
  const sr::Tensor same =
      image::resample(scan, {-1, -1, -1}, {.mode = image::Mode::cubic, .rule = image::Rule::nnunet});
  for (const image::Mode mode : {image::Mode::area, image::Mode::nearest_floor, image::Mode::linear_corners})
    image::resize(scan, {8, 8, 8}, {.mode = mode});
  for (const image::Rule rule : {image::Rule::monai, image::Rule::monai_diagonal, image::Rule::nnunet_float64})
    image::resample(scan, {2, 2, 2}, {.rule = rule});
  image::pad_to(scan, {8, 8, 8}, {.mode = image::PadMode::reflect});
  expect(flat(image::retrace(padded, {scan, image::flip_axes(scan, {0}), padded})) == flat(x));
  for (const sr::Tensor& step :
       {turned, same, image::crop_nonzero(scan), image::normalize_channels(scan, {"none"}), image::regions(scan, {1}),
        image::crop_foreground(scan, {}, {.above = 0.5, .inside = true, .multiple = 1}),
        image::rescale(scan, {0, 1}, {0, 1}, {.clip = true, .percentiles = false, .per_channel = true}),
        image::largest_component(scan, {.labels = {1}, .count = 2, .connectivity = 1, .joint = true}),
        image::fill_holes(scan, {.labels = {1}, .connectivity = 1})}) {
    expect(flat(sr::round(image::restore(step))) == flat(x));
  }

  const image::Matricize windows(1, {2}, std::vector<image::Matricize::PerAxis>{{0}, {1}});
  expect(windows.head_dim() == 1 && windows.patch_size() == Integers{2} && windows.shifts().size() == 2);
  const sr::Tensor batch = sr::stack({x});
  expect(flat(windows.inverse(windows(batch), batch)) == flat(x));
}

void models(const std::filesystem::path& path) {
  const sr::Model model = sr::Model::load(
      path, {.threads = 2, .precision = "float32", .strict = true, .device = sr::devices()[0], .seed = 1});
  const sr::ValueInfo& input = model.inputs()[0];
  expect(input.name == "ids" && input.dtype == sr::DType::int64 && std::get<std::string>(input.shape[1]) == "n");
  expect(model.outputs()[0].has_rank);
  expect(model.outputs().size() == 1 && model.repairs().empty() && !model.str().empty() && !model.explain().empty());

  const std::vector<std::string> wanted = {"y"};
  const std::stop_token stop;
  sr::save("batch.safetensors", {{"ids", uneven()}});
  const sr::MapOptions options{.outputs = wanted,
                               .shared = {},
                               .in_axes = {{"ids", 0}},
                               .out_axes = {{"y", 0}},
                               .stop = stop,
                               .window = {},
                               .progress = {},
                               .draws = {}};
  const sr::Tensor mapped = model.map(sr::load_named("batch.safetensors"), options).at("y");
  expect(model.map({{"ids", uneven()}}, {.stop = stop}).at("y").shape() == mapped.shape());
  std::future<sr::NamedTensors> submitted =
      model.submit({{"ids", uneven().index({sr::Slice{0, 1}}).to_padded()}}, {.stop = stop});
  expect(submitted.get().contains("y"));

  expect(sr::convert(path, "apart.onnx", {.external_weights = true}).empty() &&
         sr::convert(path, "one.onnx", {.metadata = {{"author", "A"}}}).empty());
  std::ifstream file("one.onnx", std::ios::binary);
  const std::vector<char> bytes{std::istreambuf_iterator<char>(file), {}};
  const sr::Model converted = sr::Model::from_bytes(std::as_bytes(std::span(bytes)), {.strict = true});
  const sr::NamedTensors alone =
      converted.run({{"ids", sr::asarray(Rows{{4, 6}})}}, {.outputs = wanted, .stop = stop, .draw = 0});
  expect(sr::abs(alone.at("y") - mapped.index({2})).max().item<float>() < 1e-4F);

  const sr::Window window{.size = {96}, .overlap = 0.5, .blend = "gaussian", .margin = {}};
  window.check();
  sr::Window{.size = {96, 96, -1},
             .overlaps = {0.5, 0.5, 0},
             .sigma_scale = {0.25},
             .padding_mode = "constant",
             .padding_value = -1,
             .mirror = {0, 1}}
      .check();
  expect(window != sr::Window{.size = {96}, .margin = "auto"} && window != sr::Window{.size = {96}, .margin = 8});
}

void jobs(const std::filesystem::path& model) {
  sr::Reporter reporter;
  reporter.begin(1);
  reporter.warn("this is how a warning looks");
  reporter.fail("absent.npy", "it is absent");
  reporter.count_tiles(1, 1);
  reporter.advance();

  sr::save("sample.npy", sr::asarray(Integers{4, 6}));
  const std::vector<sr::JobOption> options = {{"overwrite"}, {.name = "threads", .value = 1}};
  const sr::JobControl control{.reporter = &reporter, .stop = std::stop_token()};
  const sr::Summary summary = sr::run(model, {"sample.npy", "absent.npy"}, "results", options, control);
  expect(summary.saved == 1 && summary.failed.contains("absent.npy") && summary.ending.empty());
  expect(sr::run(model, {"sample.npy"}, "results", {{"resume"}}).skipped == 1);
}

}  // namespace

int main(int count, char** words) {
  if (count != 2) {
    std::fputs("usage: surface MODEL\n", stderr);
    return 2;
  }
  for (const auto part : {types_and_errors, making, reading, indexing, arranging, reducing, finding_and_repeating,
                          elementwise, metadata_values, metadata, scans}) {
    part();
  }
  models(words[1]);
  jobs(words[1]);
  return failures == 0 ? 0 : 1;
}
