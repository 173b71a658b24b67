#include "console.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "base/plain_text.h"

namespace serrate::cli {
namespace {

constexpr std::string_view erase_line = "\r\x1b[K";
constexpr std::chrono::milliseconds redraw_interval(100);
constexpr int64_t bar_width = 30;

/// The bar as the terminal shows it now; empty if there is none.
std::string shown_bar;

/// A message that cannot be written must not stop the work.
void write_to_standard_error(const std::string& text) { std::fputs(text.c_str(), stderr); }

void print_above_bar(const std::string& text) {
  write_to_standard_error(fmt::format("{}serrate: {}\n{}", shown_bar.empty() ? "" : erase_line, text, shown_bar));
}

bool terminal_can_redraw() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void report(std::string_view message) { print_above_bar(plain_text(message)); }

void report_lines(std::string_view message) { print_above_bar(plain_lines(message, "  ")); }

Progress::Progress(int64_t total) : total_(total), visible_(total > 0 && terminal_can_redraw()) {
  if (visible_) draw();
}

Progress::~Progress() {
  if (visible_) write_to_standard_error(std::string(erase_line));
  shown_bar.clear();
}

void Progress::advance() {
  ++done_;
  if (visible_ && (done_ == total_ || Clock::now() - drawn_ >= redraw_interval)) draw();
}

void Progress::draw() {
  drawn_ = Clock::now();
  shown_bar = fmt::format("[{:<{}}] {}/{}", std::string(bar_width * done_ / total_, '='), bar_width, done_, total_);
  if (done_ > 0) {
    const auto left = std::chrono::duration_cast<std::chrono::seconds>((drawn_ - started_) / done_ * (total_ - done_));
    shown_bar += fmt::format("  {}:{:02} left", left.count() / 60, left.count() % 60);
  }
  // A line that wraps cannot be erased.
  shown_bar.resize(std::min(shown_bar.size(), terminal_width() - 1));
  write_to_standard_error(std::string(erase_line) + shown_bar);
}

}  // namespace serrate::cli
