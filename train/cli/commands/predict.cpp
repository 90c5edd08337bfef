#include <tessera/ops/shape/shape.h>
#include <tessera/train/cli/arguments.h>
#include <tessera/train/cli/commands/builtin.h>
#include <tessera/train/files/rows.h>
#include <tessera/train/inference/evaluate_embeddings.h>
#include <tessera/train/inference/gallery.h>
#include <tessera/train/logging/progress.h>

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

/// Prints a row for each result of each file: the gallery's nearest images if there is one, and else a run's classes.
class Predictor {
 public:
  Predictor(const SavedRun* run, const Gallery* gallery, int64_t top)
      : run_(run),
        gallery_(gallery),
        top_(top),
        header_(gallery != nullptr ? "file,rank,class,score,match\n" : "file,rank,class,score\n") {}

  void operator()(const Tensor& rows, std::span<const ImageFile> files) {
    const TopK best = gallery_ != nullptr ? gallery_->search(rows, top_) : run_->classify(rows, top_);
    const std::vector<double> scores = best.values.to_vector<double>();
    const std::vector<int64_t> found = best.indices.to_vector<int64_t>();
    const size_t each = best.values.size(1);
    std::string lines = std::exchange(header_, "");
    for (size_t i = 0; i < found.size(); ++i) {
      const ImageFile* match = gallery_ != nullptr ? &(*gallery_)[found[i]] : nullptr;
      lines += text("{},{},{},{:.6f}{}\n", csv_field(files[i / each].path), i % each + 1,
                    csv_field(match != nullptr ? match->class_name : run_->class_name(found[i])), scores[i],
                    match != nullptr ? ',' + csv_field(match->path) : "");
    }
    print_result(lines);
  }

  void take_saved(const EmbeddedFiles& queries, TensorOptions as) {
    const int64_t batch = std::clamp<int64_t>((1 << 20) / top_, 1, 4096);
    const int64_t count = std::ssize(queries.files);
    ProgressLog progress("Searching");
    for (int64_t first = 0; first < count; first += batch) {
      const Tensor rows = slice(queries.rows, 0, first, first + batch);
      (*this)(rows.to(as.device).to(wide(as.dtype)), std::span(queries.files).subspan(first, rows.size(0)));
      progress(first + batch, count);
    }
  }

 private:
  const SavedRun* run_;
  const Gallery* gallery_;
  int64_t top_;
  std::string header_;
};

/// A run on features takes matrices as its inputs, but searches a gallery with those that it has made itself.
bool is_embedded_already(const ImageFile& file, const SavedRun& run, bool has_gallery) {
  if (!names_embeddings(file.path)) return false;
  if (run.layout().dtype == DType::uint8) return true;
  const std::optional<EmbeddingRecord> record = has_gallery ? read_record_of(file.path) : std::nullopt;
  return record && record->provenance.weights == provenance_of(run, false).weights;
}

void predict_without_a_model(const PredictArguments& arguments) {
  const ImageArguments& images = arguments.images;
  images.run.require_no_checkpoint();
  require<InputError>(!arguments.gallery.empty(), "saved embeddings need a --gallery to search, or a run before them");
  require<InputError>(!images.flip, "--flip is for images, and not for saved embeddings");
  const Device device = device_for_embeddings(images.words);
  auto [queries, searched] = read_comparable(images.run.path, arguments.gallery);
  const Gallery gallery(std::move(searched), device);
  Predictor(nullptr, &gallery, arguments.top).take_saved(queries, {.device = device});
}

void predict(const PredictArguments& arguments, const Registry& registry) {
  const ImageArguments& images = arguments.images;
  require<InputError>(arguments.top >= 1, "--top is {}, but must be at least 1", arguments.top);
  SavedRunOptions source = images.run_options();
  if (names_embeddings(images.run.path)) return predict_without_a_model(arguments);
  source.needs_class_rows = arguments.gallery.empty();
  const SavedRun run(images.run.path, source, registry);
  const std::vector<ImageFile> files = images.files();
  const EmbedOptions options{.flip = images.flip, .normalize = false};  // a linear head needs the features as they are
  std::optional<Gallery> gallery;
  if (!arguments.gallery.empty()) gallery.emplace(run, arguments.gallery, options, images.list_options());

  Predictor predictor(&run, gallery ? &*gallery : nullptr, arguments.top);
  for (auto first = files.begin(); first != files.end();) {
    const auto saved = std::find_if(
        first, files.end(), [&](const auto& file) { return is_embedded_already(file, run, gallery.has_value()); });
    if (first != saved) embed_files(run, {first, saved}, options, std::ref(predictor));
    if (saved == files.end()) break;
    require<InputError>(gallery || run.config().head.classifier_options().head.kind != HeadKind::fc,
                        "{}: saved embeddings have lost the length that an fc head needs. Name the images.",
                        saved->path);
    predictor.take_saved(read_embeddings_of(run, saved->path, options), run.compute());
    first = saved + 1;
  }
}

}  // namespace

Command predict_command(const Registry& registry) {
  return make_command<PredictArguments>(
      "predict", "Print the best classes of images, or their nearest images, as CSV.",
      [&](const PredictArguments& arguments) { predict(arguments, registry); },
      "runs/products shoe.jpg --gallery catalogue/");
}

}  // namespace tessera
