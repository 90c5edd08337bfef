#include <algorithm>
#include <csignal>
#include <sstream>
#include <thread>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tessera/train/logging/stopwatch.h>

#include "train/support/job.h"

namespace tessera::test {
namespace {

pid_t spawn(Words words, const std::filesystem::path& output, const std::filesystem::path& log) {
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&streams, STDOUT_FILENO, output.c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&streams, STDERR_FILENO, log.c_str(), O_WRONLY, 0);
  // Whatever runs the tests may have blocked or ignored signals, which a child would inherit.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  pid_t child = 0;
  const int error = posix_spawnp(&child, argv[0], &streams, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&streams);
  require(error == 0, "cannot start {}: {}", words[0], std::generic_category().message(error));
  return child;
}

std::string tessera_program() { return this_program().parent_path() / "tessera"; }

}  // namespace

Job::Job(int ranks, const Words& command, const std::string& binding) {
  const Words launcher{"mpirun",
                       "-np",
                       std::to_string(ranks),
                       "--allow-run-as-root",
                       "--oversubscribe",
                       "--bind-to",
                       binding,
                       "-x",
                       "OMP_NUM_THREADS=1",
                       "--mca",
                       "odls_base_sigkill_timeout",
                       "0"};
  const Words note_process{"sh", "-c", R"(echo $$ > "$0/rank-$OMPI_COMM_WORLD_RANK" && exec "$@")", scratch_.path()};
  launcher_ = spawn(launcher + note_process + command, scratch_.write("output", ""), scratch_.write("log", ""));
}

Job::Job(const Words& command)
    : launcher_(spawn(command, scratch_.write("output", ""), scratch_.write("log", ""))), alone_(true) {}

Job::~Job() {
  if (!running()) return;
  signal_launcher(SIGTERM);
  waitpid(launcher_, nullptr, 0);
}

bool Job::running() {
  int state = 0;
  if (!status_ && waitpid(launcher_, &state, WNOHANG) == launcher_) {
    status_ = WIFEXITED(state) ? WEXITSTATUS(state) : 128 + WTERMSIG(state);
  }
  return !status_;
}

void Job::wait_until(const std::function<bool()>& done) const {
  for (const Stopwatch watch; !done(); std::this_thread::sleep_for(std::chrono::microseconds(500))) {
    if (watch.seconds() > 120) fail("the job hangs after\n{}", log());
  }
}

void Job::await(const std::string& part) {
  wait_until([&] { return !running() || contains(log(), part); });
  require(contains(log(), part), "the job ended without '{}' after\n{}", part, log());
}

void Job::signal_launcher(int signal) const { kill(launcher_, signal); }

pid_t Job::process_of(int rank) const {
  return alone_ ? launcher_ : std::stoi(read_file(scratch_.path() / text("rank-{}", rank)));
}

void Job::signal_rank(int rank, int signal) const { kill(process_of(rank), signal); }

Outcome Job::finish() {
  wait_until([&] { return !running(); });
  Outcome outcome{.status = *status_, .output = read_file(scratch_.path() / "output"), .log = log()};
  std::istringstream lines(outcome.log);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("rank ") || line.starts_with("every rank: ")) outcome.errors.push_back(line);
  }
  return outcome;
}

std::filesystem::path this_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

Words train_command(const SmallRun& run, const Words& overrides) {
  return Words{tessera_program(), "train", run.config()} + overrides;
}

Words eval_command(const SmallRun& run, const Words& overrides) {
  return Words{tessera_program(), "eval", run.output()} + overrides;
}

}  // namespace tessera::test
