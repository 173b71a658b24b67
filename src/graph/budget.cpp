#include "graph/budget.h"

#include <memory>

#include "base/fail.h"

namespace serrate::graph {
namespace {

constexpr int64_t basic_steps = 1 << 20;
constexpr int64_t most_typings = 128;
constexpr int64_t basic_folded_bytes = int64_t{256} << 20;
constexpr int64_t most_folds_of_weights = 32;

struct OutOfSteps {};

struct Account {
  Budget budget;
  int64_t steps = 0;
  double bytes = 0;
};

thread_local Account account;

}  // namespace

int64_t steps_to_allow(int64_t steps_of_graph) { return basic_steps + most_typings * steps_of_graph; }

int64_t bytes_to_allow(int64_t bytes_of_weights) {
  return basic_folded_bytes + most_folds_of_weights * bytes_of_weights;
}

void with_budget(Budget budget, FunctionRef<void()> build) {
  const Account outer = account;
  const std::unique_ptr<const Account, void (*)(const Account*)> restorer(&outer,
                                                                          [](const Account* old) { account = *old; });
  account = {budget};
  try {
    build();
  } catch (const OutOfSteps&) {
    fail(ErrorKind::model, "typing it takes more than {} steps: its loops or sequences nest too deep", budget.steps);
  }
}

void spend_steps(int64_t count) {
  if ((account.steps += count) > account.budget.steps) throw OutOfSteps();
}

bool has_steps_to_spare() { return account.steps < account.budget.steps / 2; }

bool try_spending_bytes(double count) {
  if (account.bytes + count > static_cast<double>(account.budget.bytes)) return false;
  account.bytes += count;
  return true;
}

}  // namespace serrate::graph
