#pragma once

// Metadata entries as Arrow columns. Every entry gets a value in each row, so that no filtering or joining of tables
// can give a sample another's record. The table's description says how to read each column back.

#include "io/arrow/arrow_nodes.h"
#include "io/arrow/arrow_view.h"
#include "tensor/layout/row_budget.h"
#include "tensor/metadata/metadata.h"

namespace serrate::io {

struct EntryColumn {
  ArrowNode node;
  /// Plain, for JSON.
  MetaValue::Dict description;
};

EntryColumn entry_to_column(const tensor::Structure& structure, const tensor::Entry& entry);

/// Without a description the column is someone else's, and has a value for each sample. So is one that no longer has
/// the form which its description names, because the user has replaced it.
tensor::Entry entry_from_column(const tensor::Structure& structure, std::span<const ArrowRows> chunks,
                                const MetaValue* description, tensor::RowBudget budget);

/// Arrow has no bfloat16, so that travels as float32. This says whether some values still are nothing more.
bool holds_bfloat16(const Tensor& x);

/// The identities of a list of axis numbers. Throws an `ErrorKind::value` unless they exist.
tensor::AxisSet axes_listed(const tensor::Structure& structure, const MetaValue& numbers);

}  // namespace serrate::io
