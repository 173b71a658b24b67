#include "io/nifti/nifti_entry.h"

#include <array>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "tensor/geometry/source_grid.h"

namespace serrate::io {
namespace {

constexpr std::string_view settings_key = "nifti";
/// Lower codes name statistics and labels, which a result need not be just because its scan was.
constexpr int64_t first_vector_intent = 1004;

template <class Visit>
void for_each_setting(NiftiForms& forms, const Visit& visit) {
  visit("qform_code", forms.qform_code);
  visit("sform_code", forms.sform_code);
  visit("space_unit", forms.space_unit);
  visit("pixdim", forms.pixdim);
  visit("quaternion", forms.quaternion);
  visit("qoffset", forms.qoffset);
  visit("sform", forms.sform);
}

template <class Visit>
void for_each_setting(NiftiSettings& settings, const Visit& visit) {
  visit("version", settings.version);
  visit("qform_code", settings.forms.qform_code);
  visit("sform_code", settings.forms.sform_code);
  visit("time_step", settings.time_step);
  visit("time_offset", settings.time_offset);
  visit("time_unit", settings.time_unit);
  visit("datatype", settings.datatype);
  visit("components", settings.components);
  visit("intent_code", settings.intent_code);
  visit("intent_parameters", settings.intent_parameters);
}

void read_setting(const MetaValue& value, int64_t& number) { number = value.integer(); }

void read_setting(const MetaValue& value, double& number) {
  number = value.kind() == MetaValue::Kind::integer ? static_cast<double>(value.integer()) : value.real();
}

template <class Number, size_t Count>
void read_setting(const MetaValue& value, std::array<Number, Count>& numbers) {
  if (value.items().size() != Count) {
    fail(ErrorKind::value, "expected {} numbers as a field of a NIfTI header, got {}", Count, value.str());
  }
  for (size_t index = 0; index < Count; ++index) read_setting(value.items()[index], numbers[index]);
}

template <class Settings>
MetaValue entry_of_settings(Settings settings) {
  MetaValue::Dict fields;
  for_each_setting(settings, [&](std::string_view key, const auto& setting) {
    if constexpr (requires { setting.begin(); }) {
      fields.emplace_back(key, MetaValue::Tuple{MetaValue::List(setting.begin(), setting.end())});
    } else {
      fields.emplace_back(key, setting);
    }
  });
  return {std::move(fields)};
}

template <class Settings>
void read_settings(const Meta& meta, std::string_view entry_key, Settings& settings) {
  const MetaValue entry = tensor::scan_entry(meta, entry_key);
  if (entry.kind() != MetaValue::Kind::dict) return;
  for_each_setting(settings, [&](std::string_view key, auto& setting) {
    for (const auto& [name, value] : entry.dict()) {
      if (name.kind() == MetaValue::Kind::text && name.text() == key) read_setting(value, setting);
    }
  });
}

}  // namespace

void put_nifti_settings(Meta& meta, NiftiSettings settings) {
  // Only what changes how a result is saved is kept, so that the entries of ordinary scans agree.
  const bool has_colours = settings.colours() > 1;
  if (settings.intent_code < first_vector_intent) {
    settings.intent_code = 0;
    settings.intent_parameters = {};
    if (!has_colours && settings.components[1] == 1) settings.components = {1, 1};
  }
  const bool is_wide =
      settings.datatype == nifti_datatype(DType::int64) || settings.datatype == nifti_datatype(DType::uint64);
  if (!has_colours && !is_wide) settings.datatype = 0;
  meta.put(settings_key, entry_of_settings(settings));
  meta.put(tensor::source_forms_key, entry_of_settings(settings.forms));
}

NiftiSettings nifti_settings_in(const Meta& meta) {
  NiftiSettings settings;
  read_settings(meta, tensor::source_forms_key, settings.forms);
  read_settings(meta, settings_key, settings);
  read_settings(meta, tensor::target_forms_key, settings.forms);
  return settings;
}

void forget_voxel_format(Meta& meta) {
  if (tensor::scan_entry(meta, settings_key).kind() != MetaValue::Kind::dict) return;
  NiftiSettings settings;
  read_settings(meta, settings_key, settings);
  settings.datatype = 0;
  settings.components = {1, 1};
  meta.put(settings_key, entry_of_settings(settings));
}

}  // namespace serrate::io
