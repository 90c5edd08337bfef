// Loads a run once and embeds images from several threads, as a server would. It prints an embedding to a line.
//
//   embed_threads RUN IMAGE...
#include <future>
#include <iostream>
#include <span>

#include <tessera/train/inference/saved_run.h>

namespace ts = tessera;

int main(int argc, char** argv) try {
  ts::require(argc > 2, "usage: embed_threads RUN IMAGE...");
  const ts::SavedRun run(argv[1]);
  const std::span files(argv + 2, argv + argc);

  constexpr size_t threads = 4;
  std::vector<std::vector<float>> embeddings(files.size());
  std::vector<std::future<void>> workers(threads);
  for (size_t thread = 0; thread < threads; ++thread) {
    workers[thread] = std::async(std::launch::async, [&, thread] {
      for (size_t file = thread; file < files.size(); file += threads) {
        embeddings[file] = run.embed({run.read_image(files[file])}).to_vector<float>();
      }
    });
  }
  for (std::future<void>& worker : workers) worker.get();  // throws what the thread threw

  for (const std::vector<float>& embedding : embeddings) {
    for (const float value : embedding) std::cout << value << ' ';
    std::cout << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
