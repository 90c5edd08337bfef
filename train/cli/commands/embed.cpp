#include <tessera/core/log.h>
#include <tessera/train/cli/arguments.h>
#include <tessera/train/cli/commands/builtin.h>
#include <tessera/train/inference/embedding_files.h>

namespace tessera {
namespace {

struct EmbedArguments {
  ImageArguments images;
  std::string output;
};

void describe(CommandLine& line, EmbedArguments& arguments) {
  describe(line, arguments.images);
  line.option("-o,--output", "OUT.npy", arguments.output, "Gets a row for each image. OUT.txt gets their names.",
              CommandLine::Need::required);
}

void embed(const EmbedArguments& arguments, const Registry& registry) {
  const auto& [images, output] = arguments;
  const std::vector<std::string> inputs = images.inputs();
  const SavedRun run(images.run.path, images.run_options(), registry);
  const std::vector<ImageFile> files = images.labelled_files();
  for (const std::string& input : inputs) {
    std::error_code absent;
    require<InputError>(!std::filesystem::equivalent(input, output, absent),
                        "the embeddings would overwrite the input '{}'. Choose another output.", input);
    require<InputError>(!std::filesystem::equivalent(input, names_path_of(output), absent),
                        "the names would overwrite the input '{}'. Choose another output.", input);
  }
  EmbeddingWriter writer(output, run.features(), provenance_of(run, images.flip));
  embed_files(run, files, {.flip = images.flip}, std::bind_front(&EmbeddingWriter::append, &writer));
  writer.finish();
  log_info("Wrote {} embeddings of {} values to {}, and their names to {}", writer.rows(), run.features(), output,
           names_path_of(output));
}

}  // namespace

Command embed_command(const Registry& registry) {
  return make_command<EmbedArguments>(
      "embed", "Write the embeddings of images as a NumPy file.",
      [&](const EmbedArguments& arguments) { embed(arguments, registry); }, "runs/products photos/ -o photos.npy");
}

}  // namespace tessera
