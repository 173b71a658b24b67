#include "base/plain_text.h"

#include <gtest/gtest.h>

#include <random>

namespace serrate {
namespace {

using namespace std::string_view_literals;

TEST(PlainText, KeepsOrdinaryText) {
  for (const std::string_view text : {"", "a b/c.npy", "Zürich", "脳", "مخ", "🧠", "back\\slash"}) {
    EXPECT_EQ(plain_text(text), text);
  }
}

TEST(PlainText, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(plain_text("\x1b[2J\r\n\t\x7f\0"sv), R"(\x1b[2J\x0d\x0a\x09\x7f\x00)");
  EXPECT_EQ(plain_text("\xc2\x9b"), R"(\u009b)");
  EXPECT_EQ(plain_text("\xe2\x80\xae\xe2\x80\xac\xe2\x80\x8f"), R"(\u202e\u202c\u200f)");
}

TEST(PlainText, EscapesBytesThatAreNotUtf8) {
  EXPECT_EQ(plain_text("caf\xe9"), R"(caf\xe9)");
  EXPECT_EQ(plain_text("\xc0\xaf"), R"(\xc0\xaf)");
  EXPECT_EQ(plain_text("\xed\xa0\x80"), R"(\xed\xa0\x80)");
  EXPECT_EQ(plain_text("\xf4\x90\x80\x80"), R"(\xf4\x90\x80\x80)");
  EXPECT_EQ(plain_text("\xe8\x84"), R"(\xe8\x84)");
}

TEST(PlainText, ASecondPassChangesNothing) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string bytes(random() % 12, ' ');
    for (char& byte : bytes) byte = static_cast<char>(random());
    const std::string once = plain_text(bytes);
    EXPECT_EQ(plain_text(once), once);
  }
}

TEST(PlainText, LinesKeepTheirBreaks) { EXPECT_EQ(plain_lines("a\nb\r\n\n", "  "), "a\n  b\\x0d"); }

}  // namespace
}  // namespace serrate
