// What a run shows while it works, and how that is silenced.
#include <tessera/train/logging/progress.h>
#include <tessera/train/logging/quiet.h>

#include "support/log_scope.h"
#include "train/support/small_run.h"

namespace tessera::test {
namespace {

TEST(Progress, ShowsRateDataWaitAndTimeLeft) {
  const Progress progress{.step = 50,
                          .total_steps = 936,
                          .epoch = 0.107,
                          .meters = {{"loss", 2.5}},
                          .lr = 0.0999,
                          .samples_per_second = 1234.4,
                          .data_wait = 0.02,
                          .seconds_left = 185};
  EXPECT_EQ(to_string(progress),
            "step 50/936  3m05s left  loss 2.5000  1234 samples/s  data wait 2%  lr 0.0999  epoch 0.11");
  EXPECT_EQ(format_duration(59.6), "1m00s");
  EXPECT_EQ(format_duration(7800), "2h10m");
  EXPECT_EQ(format_duration(76 * 3600), "3d04h");
}

TEST(Progress, TheStatusLineMakesWayForMessages) {
  ::testing::internal::CaptureStderr();
  EXPECT_FALSE(StatusLine::suits(stderr));
  {
    const StatusLine status(stderr);
    status.show("step 1");
    log_info("Saved");
    status.show("step 2");
  }
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "\rstep 1\x1b[K\r\x1b[KSaved\n\rstep 2\x1b[K\r\x1b[K");
}

TEST(ProgressLog, SpeaksOnlyOfLongJobsAndNotOften) {
  std::string log;
  const LogScope scope(log);
  ProgressLog short_job("Short", 3600);
  ProgressLog long_job("Long", 0);
  for (const int64_t done : {1, 2}) {
    short_job(done, 4);
    long_job(done, 4);
  }
  EXPECT_TRUE(log.starts_with("Long: 1 of 4, ") && log.ends_with(" left")) << log;
  EXPECT_EQ(log.find("2 of 4"), std::string::npos);
}

TEST(Quiet, SilencesResultsProgressAndMetrics) {
  const SmallRun run;
  suppress_print();
  suppress_metrics();
  const Outcome outcome = run.train();
  suppress_print(false);
  suppress_metrics(false);
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_EQ(outcome.output, "");
  EXPECT_FALSE(contains(outcome.log, "step 1/12"));
  EXPECT_FALSE(std::filesystem::exists(run.output() / "metrics.jsonl"));
}

TEST(Quiet, TheLogStillShowsErrors) {
  std::string log;
  const LogScope scope(log);
  suppress_logging();
  log_info("a");
  log_warning("b");
  log_message(LogLevel::error, "c");
  suppress_logging(false);
  log_info("d");
  EXPECT_EQ(log, "cd");
}

}  // namespace
}  // namespace tessera::test
