#include <tessera/train/cli/cli.h>

#include "../bench/bench.h"

int main(int argc, char** argv) {
  return tessera::run_cli(argc, argv, tessera::builtin_registry(), {tessera::bench::command()});
}
