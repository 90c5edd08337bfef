#include <tessera/train/cli/arguments.h>
#include <tessera/train/cli/commands/builtin.h>
#include <tessera/train/files/rows.h>
#include <tessera/train/inference/gallery.h>

namespace tessera {
namespace {

struct PredictArguments {
  ImageArguments images;
  std::string gallery;
  int64_t top = 5;
};

void describe(CommandLine& line, PredictArguments& arguments) {
  describe(line, arguments.images);
  line.option("--gallery", "DIR", arguments.gallery,
              "Search these images in place of the run's classes: a folder per class, a list, or a .npy from embed");
  line.option("-k,--top", "N", arguments.top, "How many results each image gets");
}

/// A row for each of each file's `best`, which are the gallery's images if there is one, and else the run's classes.
std::string to_csv(const std::vector<ImageFile>& files, const TopK& best, const SavedRun& run,
                   const std::optional<Gallery>& gallery) {
  const std::vector<double> scores = best.values.to_vector<double>();
  const std::vector<int64_t> found = best.indices.to_vector<int64_t>();
  const size_t each = best.values.size(1);
  std::string rows;
  for (size_t i = 0; i < found.size(); ++i) {
    rows += text("{},{},{},{:.6f}{}\n", csv_field(files[i / each].path), i % each + 1,
                 csv_field(gallery ? (*gallery)[found[i]].class_name : run.class_name(found[i])), scores[i],
                 gallery ? ',' + csv_field((*gallery)[found[i]].path) : "");
  }
  return rows;
}

void predict(const PredictArguments& arguments, const Registry& registry) {
  const ImageArguments& images = arguments.images;
  require<InputError>(arguments.top >= 1, "--top is {}, but must be at least 1", arguments.top);
  SavedRunOptions source = images.run_options();
  source.needs_class_rows = arguments.gallery.empty();
  const SavedRun run(images.run.path, source, registry);
  const std::vector<ImageFile> files = images.files();
  const EmbedOptions options{.flip = images.flip, .normalize = false};  // a linear head needs the features as they are
  std::optional<Gallery> gallery;
  if (!arguments.gallery.empty()) gallery.emplace(run, arguments.gallery, options, images.list_options());

  std::string header = gallery ? "file,rank,class,score,match\n" : "file,rank,class,score\n";
  embed_files(run, files, options, [&](const Tensor& rows, const std::vector<ImageFile>& read) {
    const TopK best = gallery ? gallery->search(rows, arguments.top) : run.classify(rows, arguments.top);
    print_result(std::exchange(header, "") + to_csv(read, best, run, gallery));
  });
}

}  // namespace

Command predict_command(const Registry& registry) {
  return make_command<PredictArguments>(
      "predict", "Print the best classes of images, or their nearest images, as CSV.",
      [&](const PredictArguments& arguments) { predict(arguments, registry); },
      "runs/products shoe.jpg --gallery catalogue/");
}

}  // namespace tessera
