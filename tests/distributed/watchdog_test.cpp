#include <chrono>
#include <future>

#include <tessera/distributed/job.h>
#include <tessera/distributed/watchdog.h>

#include "support/support.h"

namespace tessera::test {
namespace {

using namespace std::chrono_literals;

TESSERA_DEVICE_SUITE(Watchdogs);

auto seconds(double count) { return std::make_shared<std::atomic<double>>(count); }

/// The first message that the stall handler gets from now on.
std::future<std::string> next_report() {
  const auto report = std::make_shared<std::promise<std::string>>();
  set_stall_handler([report, first = true](const std::string& message) mutable {
    if (std::exchange(first, false)) report->set_value(message);
  });
  return report->get_future();
}

TEST_P(Watchdogs, NameTheCallThatOutlastsTheTimeOut) {
  std::future<std::string> report = next_report();
  Watchdog watchdog(device(), seconds(0.25));
  watchdog.enter(0, "a finished call");
  watchdog.leave(0);
  synchronize(device());
  watchdog.enter(1, "a stuck call");
  ASSERT_EQ(report.wait_for(30s), std::future_status::ready);
  EXPECT_EQ(report.get(), "a stuck call timed out after 0.25 s: another rank has stalled");
}

TEST_P(Watchdogs, ReportAFaultAtOnceButOnlyDuringACall) {
  std::future<std::string> report = next_report();
  Watchdog watchdog(device(), seconds(600), [] { return "the link is down"; });
  EXPECT_EQ(report.wait_for(350ms), std::future_status::timeout);
  watchdog.enter(0, "a call");
  ASSERT_EQ(report.wait_for(30s), std::future_status::ready);
  EXPECT_EQ(report.get(), "a call failed: the link is down");
  EXPECT_EQ(next_report().wait_for(350ms), std::future_status::timeout);
}

}  // namespace
}  // namespace tessera::test
