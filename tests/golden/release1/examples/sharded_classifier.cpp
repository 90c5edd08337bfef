// The sharded classifier inside a program that starts MPI itself, and keeps its samples in its own memory. It prints
// the same losses at any rank count that divides the batch.
//
//   mpirun -np 3 sharded_classifier
#include <iostream>
#include <vector>

#include <mpi.h>

#include <tessera/core/borrow.h>
#include <tessera/core/philox.h>
#include <tessera/nn/classifier.h>
#include <tessera/nn/optimizer.h>

namespace ts = tessera;

namespace {

constexpr int64_t classes = 1000;
constexpr int64_t features = 32;
constexpr int64_t batch_size = 48;

void train() {
  const ts::Group world = ts::Group::world();  // a duplicate of MPI_COMM_WORLD
  ts::require(batch_size % world.size() == 0, "{} ranks cannot share {} samples", world.size(), batch_size);
  const int64_t share = batch_size / world.size();

  std::vector<double> vectors;
  std::vector<int64_t> labels;
  for (int64_t sample = world.rank() * share; sample < (world.rank() + 1) * share; ++sample) {
    ts::RandomStream random({.seed = 1}, sample);
    labels.push_back(random.between(0, classes - 1));
    for (int64_t feature = 0; feature < features; ++feature) vectors.push_back(random.normal());
  }
  const ts::Tensor x = ts::borrow(vectors.data(), {share, features});
  const ts::Tensor y = ts::borrow(labels.data(), {share});

  // For GPUs, `ts::choose_gpu(world).device` goes into `compute`, and the samples move there.
  const ts::nn::DistributedClassifier head(
      {.classes = classes, .features = features, .head = {.scale = 16}, .compute = {ts::DType::float64}}, world);
  ts::nn::Sgd optimizer(head, {.lr = 0.05, .momentum = 0.9});

  for (int step = 1; step <= 20; ++step) {
    const ts::Tensor loss = head.classify(x, y).loss;  // of the whole batch, on every rank
    loss.backward();
    optimizer.step();
    optimizer.zero_grad();
    if (world.rank() == 0) std::cout << ts::text("step {} loss {:.6f}\n", step, loss.item());
    MPI_Barrier(MPI_COMM_WORLD);  // the program's own messages never meet Tessera's
  }
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
  try {
    train();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  return MPI_Finalize();
}
