// A training loop written by hand: a small iResNet under an ArcFace head, on synthetic images.
//
//   training_loop [WEIGHTS.safetensors]
#include <iostream>

#include <tessera/tessera.h>

namespace ts = tessera;

int main(int argc, char** argv) try {
  constexpr int64_t classes = 16;
  constexpr int steps = 100;
  const ts::TensorOptions compute =
      ts::cuda_available() ? ts::TensorOptions{ts::DType::bfloat16, ts::Device::cuda()} : ts::TensorOptions{};

  ts::Loader loader(ts::open_synthetic({.classes = classes}, {.data = {.size = {16}}}),
                    {.batch_size = 32, .device = compute.device});
  const ts::Batch& batch = loader.batch();

  ts::manual_seed(0);
  ts::nn::IResNet network({.widths = {8, 16}, .depths = {1, 1}, .embedding = 32, .size = {16, 16}});
  network.to(compute);
  const ts::nn::DistributedClassifier head(
      {.classes = classes, .features = 32, .head = {.margin = 0.3, .scale = 16}, .compute = compute});
  ts::nn::Sgd optimizer({{network.named_parameters()}, {head.named_parameters()}}, {.momentum = 0.9});
  optimizer.set_clip_norm(5);

  // On a GPU the step replays as one CUDA graph, so what goes in and comes out lies in tensors that outlive it.
  const ts::Tensor last_loss = ts::zeros({}, {.device = compute.device});
  ts::Graph step(compute.device, [&] {
    const ts::Tensor images = ts::normalize_images(batch.inputs, {0.5}, {0.5}, compute.dtype);
    const ts::Tensor loss = head.classify(network(images), batch.labels).loss;
    loss.backward();
    optimizer.step();
    optimizer.zero_grad();
    last_loss.copy_from(loss.detach());
  });

  for (int done = 0; done < steps; ++done) {
    loader.next();
    optimizer.set_lr(0.1 * (steps - done) / steps);
    step.run();
    if (done % 11 == 0) std::cout << ts::text("step {} loss {:.4f}\n", done + 1, last_loss.item());
  }
  if (argc > 1) ts::save_safetensors(argv[1], network.state());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
