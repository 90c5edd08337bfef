// Replays what the fuzzer starts from, and what it has found.
#include <tessera/core/log.h>

#include "fuzz/targets.h"
#include "support/log_scope.h"
#include "support/support.h"

namespace tessera::test {
namespace {

TEST(Fuzz, SeedsAreAcceptedAndFindingsGetAtMostAnInputError) {
  const LogScope silence(LogSink{});
  for (const fuzz::Target& target : fuzz::targets()) {
    for (const std::filesystem::path& path :
         std::filesystem::directory_iterator(source_path("tests/fuzz/inputs") / target.name)) {
      const TemporaryFolder folder;
      try {
        target.run({read_file(path), folder.path()});
      } catch (const InputError& error) {
        const bool optional_format = std::string_view(error.what()).find("this build has no") != std::string_view::npos;
        EXPECT_TRUE(path.filename().string().starts_with("finding") || optional_format) << path << ": " << error.what();
      } catch (const std::exception& error) {
        ADD_FAILURE() << path << ": " << error.what();
      }
    }
  }
}

}  // namespace
}  // namespace tessera::test
