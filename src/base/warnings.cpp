#include "base/warnings.h"

#include <cstdio>
#include <utility>

#include "base/plain_text.h"

namespace serrate {
namespace {

thread_local Warnings* collector = nullptr;

}  // namespace

void warn(std::string message) {
  message = plain_text(message);
  if (collector != nullptr) return collector->messages_.push_back(std::move(message));
  std::fprintf(stderr, "serrate: warning: %s\n", message.c_str());
}

Warnings::Warnings() : previous_(std::exchange(collector, this)) {}

Warnings::~Warnings() { collector = previous_; }

}  // namespace serrate
