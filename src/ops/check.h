#pragma once

#include <exception>
#include <string>

#include "ops/operator.h"

namespace serrate::ops {

/// An operator that exists to throw. It runs wherever the graph relies on it, even if nothing reads its result.
class Check : public Producer {};

/// What the operator `assume` throws when a run contradicts a guess of the importer. It never reaches the user.
struct GuardFailure : std::exception {
  GuardFailure(std::string assumed, int64_t real) : key(std::move(assumed)), value(real) {}
  const char* what() const noexcept override { return "a rank is not the one that the graph was typed for"; }

  std::string key;
  int64_t value;
};

}  // namespace serrate::ops
