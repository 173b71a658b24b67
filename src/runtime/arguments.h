#pragma once

// The checks on what a caller gives a model. Each throws an `ErrorKind::model`.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ops/type.h"
#include "serrate/model.h"

namespace serrate::runtime {

/// The place of `name` among a model's inputs or outputs, which `kind` names.
size_t index_of(const std::vector<ValueInfo>& infos, const std::string& name, std::string_view kind);

/// The tensor for each input, from `given` or `shared`. Each must have the declared type.
std::vector<const Tensor*> match_inputs(const std::vector<ValueInfo>& inputs, const NamedTensors& given,
                                        const NamedTensors& shared = {});

/// The places of the outputs asked for, each once.
std::vector<size_t> match_outputs(const std::vector<ValueInfo>& outputs,
                                  const std::optional<std::vector<std::string>>& names);

/// The declared shape, as in "[batch, 384]".
std::string declared_text(const ValueInfo& input);
/// Throws unless the shape has the declared rank, and the declared length wherever that is a number.
void check_shape(const ValueInfo& input, std::span<const int64_t> shape, std::optional<int64_t> sample = {});

/// The checked, contiguous values of an input that is not cut into samples.
ops::Constant whole_input(const ValueInfo& input, const Tensor& tensor);

}  // namespace serrate::runtime
