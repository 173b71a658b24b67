#include "job/steps.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <optional>

#include "base/fail.h"
#include "base/types.h"
#include "image/sampling.h"
#include "image/scans.h"
#include "job/sample.h"
#include "kernels/images/labels.h"
#include "serrate/image.h"
#include "serrate/math.h"

namespace serrate::job {

/// Numbers and words, with commas between them.
class StepValue {
 public:
  explicit StepValue(std::string_view text) : text_(text) {
    while (!text.empty()) {
      const std::string_view part = text.substr(0, text.find(','));
      add(part);
      if (text.size() == part.size() + 1) add("");
      text.remove_prefix(std::min(text.size(), part.size() + 1));
    }
  }

  const std::string& text() const { return text_; }
  const std::vector<double>& numbers() const { return numbers_; }
  bool has(std::string_view word) const { return std::find(words_.begin(), words_.end(), word) != words_.end(); }

  bool has_only(std::initializer_list<std::string_view> known) const {
    return std::all_of(words_.begin(), words_.end(), [&](const std::string& word) {
      return std::find(known.begin(), known.end(), word) != known.end();
    });
  }

  /// Throws unless the count of numbers is one of `counts`, and each word is known.
  void expect(std::initializer_list<size_t> counts, std::initializer_list<std::string_view> known,
              std::string_view description) const {
    if (has_only(known) && std::find(counts.begin(), counts.end(), numbers_.size()) != counts.end()) return;
    fail(ErrorKind::value, "expected {}, got \"{}\"", description, text_);
  }

  /// No number counts as 0, and one serves all axes.
  template <class Number>
  std::array<Number, 3> on_three_axes() const {
    std::array<Number, 3> result{};
    for (size_t axis = 0; axis < result.size() && !numbers_.empty(); ++axis) {
      const double number = numbers_[axis % numbers_.size()];
      if (std::is_integral_v<Number> && !(number == std::floor(number) && std::abs(number) < 0x1p53)) {
        fail(ErrorKind::value, "expected whole numbers, got \"{}\"", text_);
      }
      result[axis] = static_cast<Number>(number);
    }
    return result;
  }

 private:
  void add(std::string_view part) {
    while (part.starts_with(' ')) part.remove_prefix(1);
    while (part.ends_with(' ')) part.remove_suffix(1);
    double number = 0;
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), number);
    if (error == std::errc() && end == part.data() + part.size()) return numbers_.push_back(number);
    words_.emplace_back(part);
  }

  std::string text_;
  std::vector<double> numbers_;
  std::vector<std::string> words_;
};

namespace {

using Content = Volume::Content;

[[noreturn]] void fail_unknown_content(std::string_view flag, const Volume& volume) {
  fail(ErrorKind::value,
       "{}: cannot tell whether the input \"{}\" is an image or a mask; name the images with --images, or the masks "
       "with --labels",
       flag, volume.name);
}

/// Between two labels there is no third, so they are never interpolated.
image::Mode mode_for(std::string_view flag, const StepValue& value, const Volume& volume) {
  if (volume.content == Content::labels || value.has("nearest")) return image::Mode::nearest;
  if (volume.content == Content::intensities || value.has("linear")) return image::Mode::linear;
  // The automatic mode tells labels among integers, but takes all floats for intensities.
  if (!is_float(volume.scan.dtype())) return image::Mode::automatic;
  if (volume.content == Content::unknown && has_whole_numbers(volume.scan)) fail_unknown_content(flag, volume);
  return as_likely_labels(volume.scan) ? image::Mode::nearest : image::Mode::linear;
}

/// Throws if statistics over the volume would mix several images, or take an image for a channel.
void check_statistics(std::string_view flag, const Volume& volume, bool per_channel) {
  if (!volume.is_image_batch || (volume.scan.size(0) == 1 && !per_channel)) return;
  fail(ErrorKind::value, "{}: expected a scan (C, I, J, K), got a batch of 2-D images; save each as (C, H, W, 1)",
       flag);
}

/// A step that changes the values of images, and leaves the other volumes as they are. If it `ignores_blanks`, a
/// channel of zeros neither changes nor affects the others, so it does not matter what that channel stands for.
Step on_intensities(std::string_view flag, bool ignores_blanks, std::function<Tensor(const Volume&)> rescale) {
  return [flag, ignores_blanks, rescale = std::move(rescale)](const Volume& volume, const StepContext& context) {
    const bool is_image = volume.content == Content::intensities || volume.content == Content::presumed_intensities;
    if (is_image) return rescale(volume);
    if (volume.content == Content::unknown && (!ignores_blanks || volume.scan.any().item<bool>())) {
      fail_unknown_content(flag, volume);
    }
    const auto is_labels = [](const Volume& other) { return other.content == Content::labels; };
    if (!std::all_of(context.volumes.begin(), context.volumes.end(), is_labels)) return volume.scan;
    fail(ErrorKind::value, "{}: expected an image, got only labels, such as \"{}\"; --images says otherwise", flag,
         volume.name);
  };
}

Step orient(const StepValue& value) {
  return [axes = value.text()](const Volume& volume, const StepContext& /*context*/) {
    if (volume.has_orientation) return image::orient(volume.scan, axes);
    fail(ErrorKind::value, "--orient: {}, so left and right are unknown; it can run without --orient",
         volume.has_spacing ? "the scan's header gives no orientation" : "expected geometry, got a plain array");
  };
}

Step resample(const StepValue& value) {
  value.expect({1, 3}, {"linear", "nearest", "align-corners"},
               "one number or three, and then nearest or align-corners");
  return [value, spacing = value.on_three_axes<double>()](const Volume& volume, const StepContext& /*context*/) {
    if (!volume.has_spacing) fail(ErrorKind::value, "--spacing: expected geometry, got a plain array");
    return image::resample(volume.scan, spacing, {mode_for("--spacing", value, volume), value.has("align-corners")});
  };
}

Step resize(const StepValue& value) {
  value.expect({1, 3}, {"linear", "nearest"}, "one number or three, and then nearest");
  return [value, size = value.on_three_axes<int64_t>()](const Volume& volume, const StepContext& /*context*/) {
    return image::resize(volume.scan, size, {mode_for("--resize", value, volume)});
  };
}

Step pad_or_crop(const StepValue& value) {
  value.expect({1, 3}, {"crop"}, "one number or three, and then crop");
  return [value, size = value.on_three_axes<int64_t>()](const Volume& volume, const StepContext& context) {
    const image::Triple own = image::size_of(volume.scan);
    const bool cuts = !std::equal(own.begin(), own.end(), size.begin(), std::less_equal());
    if (cuts && !context.shows_cuts && !value.has("crop")) {
      fail(ErrorKind::value,
           "--size {0} would cut off a part of the scan, whose size at this step is {1}, and the model would not see "
           "it; --size {0},crop allows that",
           value.text(), shape_text(own));
    }
    return image::pad_or_crop(volume.scan, size);
  };
}

/// Marks the voxels above 0 in the images that share the volume's grid, so that they and their masks get one box.
Tensor foreground_of(const Volume& volume, std::span<const Volume> volumes) {
  const image::VoxelGrid grid = image::grid_of(volume.scan);
  for (const bool takes_masks : {false, true}) {
    std::optional<Tensor> marks;
    for (const Volume& other : volumes) {
      const bool is_mask = other.content == Content::labels || other.content == Content::weights;
      if (is_mask != takes_masks || !is_same_grid(image::grid_of(other.scan), grid)) continue;
      Tensor own = greater(other.scan, 0).any(0, {.keepdims = true});
      image::set_grid(own, grid.affine);
      marks = marks ? *marks | own : own;
    }
    if (marks) return *marks;
  }
  return volume.scan;
}

Step crop_foreground(const StepValue& value) {
  value.expect({0, 1, 3}, {}, "a margin of one number or three");
  return [margin = value.on_three_axes<int64_t>()](const Volume& volume, const StepContext& context) {
    const bool is_alone = context.volumes.size() == 1;
    Tensor box = image::crop_foreground(is_alone ? volume.scan : foreground_of(volume, context.volumes), margin);
    if (box.numel() == 0 && volume.scan.numel() > 0) fail(ErrorKind::value, "--crop-foreground: no voxel is above 0");
    if (is_alone) return box;
    Tensor cropped = image::sampled(volume.scan, image::grid_of(box), {.nearest = true, .bounded = true});
    cropped.set_meta(box.meta());
    return cropped;
  };
}

Step scale_intensity(const StepValue& value) {
  value.expect({0, 2}, {}, "LOW,HIGH");
  image::IntensityRange range;
  if (!value.numbers().empty()) range = {value.numbers()[0], value.numbers()[1]};
  return on_intensities("--scale-intensity", range.low.value_or(-1) >= 0, [range](const Volume& volume) {
    if (!range.low) check_statistics("--scale-intensity", volume, false);
    return image::scale_intensity(volume.scan, range);
  });
}

Step normalize(const StepValue& value) {
  value.expect({0}, {"nonzero", "per-channel"}, "nonzero, per-channel or both");
  const image::NormalizeOptions options{value.has("nonzero"), value.has("per-channel")};
  return on_intensities("--normalize", options.nonzero || options.per_channel, [options](const Volume& volume) {
    check_statistics("--normalize", volume, options.per_channel);
    return image::normalize(volume.scan, options);
  });
}

constexpr std::array flags = {
    StepFlag{"orient", "AXES", "Turn the axes towards these sides, such as RAS", orient},
    StepFlag{"spacing", "MM", "Resample to X,Y,Z millimetres; add ,nearest or ,align-corners", resample},
    StepFlag{"resize", "SIZE", "Resample to I,J,K voxels over the same field of view; add ,nearest", resize},
    StepFlag{"size", "SIZE", "Pad to I,J,K voxels about the centre; add ,crop to cut off what is more", pad_or_crop},
    StepFlag{"crop-foreground", "[MARGIN]", "Crop to the voxels above 0", crop_foreground},
    StepFlag{"scale-intensity", "[LOW,HIGH]", "Map this range, or the scan's own, to 0..1", scale_intensity},
    StepFlag{"normalize", "[HOW]", "Give it mean 0 and deviation 1; HOW is nonzero, per-channel or both", normalize},
};

}  // namespace

std::span<const StepFlag> step_flags() { return flags; }

const StepFlag* find_step_flag(std::string_view name) {
  const auto* found = std::find_if(flags.begin(), flags.end(), [&](const StepFlag& flag) { return flag.name == name; });
  return found == flags.end() ? nullptr : found;
}

bool looks_like_step_value(const std::string& word) {
  std::error_code error;
  return !word.empty() && StepValue(word).has_only({"nonzero", "per-channel"}) && !std::filesystem::exists(word, error);
}

bool has_whole_numbers(const Tensor& x) { return !is_float(x.dtype()) || equal(x, floor(x)).all().item<bool>(); }

std::optional<Tensor> as_likely_labels(const Tensor& scan) {
  // One plane is enough to rule out most images.
  if (scan.numel() == 0 || !has_whole_numbers(scan.index({ellipsis, scan.size(-1) / 2}))) return std::nullopt;
  if (scan.min().item<double>() != 0 || scan.max().item<double>() > INT16_MAX || !has_whole_numbers(scan)) {
    return std::nullopt;
  }
  Tensor integers = scan.astype(DType::int16);
  for (int64_t channel = 0; channel < integers.size(0); ++channel) {
    if (!kernels::looks_like_labels(image::Voxels(integers.index({channel})).block)) return std::nullopt;
  }
  return integers;
}

bool steps_commute(std::string_view first, std::string_view second) {
  // Orienting only moves the voxels, and rescaling pays no heed to where they are.
  const auto rescales = [](std::string_view flag) { return flag == "normalize" || flag == "scale-intensity"; };
  return (first == "orient" && rescales(second)) || (rescales(first) && second == "orient");
}

Step make_step(const StepOption& option) {
  const StepFlag* flag = find_step_flag(option.flag);
  if (flag == nullptr) throw UsageError(fmt::format("there is no step --{}", option.flag));
  try {
    Step step = flag->make(StepValue(option.value));
    // Running the step on a batch of no scans makes it check its arguments.
    const Volume none{.scan = zeros({0, 1, 1, 1, 1})};
    step(none, {.volumes = std::span(&none, 1), .shows_cuts = true});
    return step;
  } catch (const Error& error) {
    throw UsageError(fmt::format("--{}: {}", option.flag, error.what()));
  }
}

}  // namespace serrate::job
