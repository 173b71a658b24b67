#include "io/nifti/nifti_entry.h"

#include <array>
#include <string_view>
#include <utility>

#include "base/fail.h"

namespace serrate::io {
namespace {

template <class Settings, class Visit>
void for_each_setting(Settings& settings, const Visit& visit) {
  visit("version", settings.version);
  visit("qform_code", settings.forms.qform_code);
  visit("sform_code", settings.forms.sform_code);
  visit("space_unit", settings.forms.space_unit);
  visit("pixdim", settings.forms.pixdim);
  visit("quaternion", settings.forms.quaternion);
  visit("qoffset", settings.forms.qoffset);
  visit("sform", settings.forms.sform);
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
    fail(ErrorKind::value, "expected {} numbers among the metadata \"nifti\", got {}", Count, value.str());
  }
  for (size_t index = 0; index < Count; ++index) read_setting(value.items()[index], numbers[index]);
}

}  // namespace

MetaValue entry_of_settings(const NiftiSettings& settings) {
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

NiftiSettings settings_of_entry(const MetaValue& entry) {
  NiftiSettings settings;
  if (entry.kind() != MetaValue::Kind::dict) return settings;
  for_each_setting(settings, [&](std::string_view key, auto& setting) {
    for (const auto& [name, value] : entry.dict()) {
      if (name.kind() == MetaValue::Kind::text && name.text() == key) read_setting(value, setting);
    }
  });
  return settings;
}

}  // namespace serrate::io
