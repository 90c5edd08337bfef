#include <tessera/core/escape.h>
#include <tessera/core/log.h>

#include "support/log_scope.h"
#include "support/support.h"

namespace tessera {
namespace {

TEST(Escape, SpellsOutWhatATerminalWouldObey) {
  const std::pair<std::string, std::string> cases[] = {
      {R"(Zoë\猫 🐈)", R"(Zoë\猫 🐈)"},
      {"\x1b[2J\r\n\x7f", R"(\x1b[2J\x0d\x0a\x7f)"},
      {"\xc2\x9b", R"(\xc2\x9b)"},                    // the same escape, as one character
      {{'\xe2', '\x80', '\xae'}, R"(\xe2\x80\xae)"},  // shows what follows from right to left
      {"\xe9.\xc0\x9b\xed\xa0\x80\xf0\x9f", R"(\xe9.\xc0\x9b\xed\xa0\x80\xf0\x9f)"},  // none of it is UTF-8
  };
  for (const auto& [name, shown] : cases) EXPECT_EQ(escape_controls(name), shown);
}

TEST(Escape, CoversEveryMessageOfTheLog) {
  std::string logged;
  const test::LogScope scope(logged);
  log_warning("cannot read\n'{}'", "\x1b[31m.jpg");
  EXPECT_EQ(logged, "cannot read\n'\\x1b[31m.jpg'");
}

}  // namespace
}  // namespace tessera
