#include <algorithm>

#include <tessera/ops/ops.h>
#include <tessera/train/data/loader.h>
#include <tessera/train/data/sets/list/path_list.h>
#include <tessera/train/data/sets/stored.h>
#include <tessera/train/files/charsets.h>
#include <tessera/train/files/npy.h>
#include <tessera/train/inference/embed_files.h>
#include <tessera/train/logging/progress.h>

namespace tessera {
namespace {

/// Each file is its own class, so that a batch's labels say which files it has.
class FileSet final : public ImageDataset {
 public:
  FileSet(const DataOptions& data, const std::vector<ImageFile>& files) : ImageDataset(data, {}), files_(files) {}

  std::string source() const override { return "the input"; }
  int64_t size() const override { return std::ssize(files_); }
  int64_t classes() const override { return size(); }
  uint64_t fingerprint() const override { return 0; }
  int64_t label(int64_t index) const override { return index; }
  Image image(int64_t index) const override { return read_image(files_[index].path, decoding()); }

 private:
  const std::vector<ImageFile>& files_;
};

void embed_images(const SavedRun& run, const std::vector<ImageFile>& files, const EmbedOptions& options,
                  const EmbeddingSink& take, ProgressLog progress) {
  const DataOptions& data = run.config().data.shared;
  const Device device = run.compute().device;
  Loader loader(with_error_policy(std::make_shared<FileSet>(data, files), data),
                {.batch_size = std::min(*run.config().eval.batch_size, std::ssize(files)),
                 .device = device,
                 .training = false,
                 .workers = data.workers});
  size_t embedded = 0;
  for (int64_t step = 0; step < loader.steps_per_epoch(); ++step) {
    const Batch batch = loader.next();
    std::vector<int64_t> rows;
    std::vector<ImageFile> read;
    for (const int64_t index : batch.labels.to_vector<int64_t>()) {
      if (index == Dataset::no_label) continue;
      rows.push_back(index - loader.position());
      read.push_back(files[index]);
    }
    // A short batch runs with the stale rows behind it, since a new shape would need new convolution plans.
    const Tensor embeddings = run.embed(loader.batch().inputs, options);
    if (!rows.empty()) take(index_select(embeddings, 0, from_values(rows).to(device)), read);
    embedded += rows.size();
    progress(loader.position() + batch.size(), std::ssize(files));
  }
  require<InputError>(embedded > 0, "none of the {} files could be read", files.size());
  if (embedded < files.size()) log_warning("{} of {} files were left out", files.size() - embedded, files.size());
}

void embed_matrix(const SavedRun& run, const std::string& path, const EmbedOptions& options, const EmbeddingSink& take,
                  ProgressLog progress) {
  const NpyFile matrix(path);
  const int64_t width = element_count(run.layout().shape);
  const int64_t count = matrix.shape().size() < 2 ? 1 : matrix.shape().front();
  require<InputError>(matrix.kind() != NpyFile::Kind::text && count > 0 && matrix.size() == count * width,
                      "{}: it holds {}, but the run was trained on rows of {} numbers", path, matrix.summary(), width);
  for (int64_t first = 0; first < count;) {
    const Tensor inputs = empty({std::min(*run.config().eval.batch_size, count - first), width});
    matrix.read(first * width, std::span(inputs.data<float>(), inputs.numel()));
    std::vector<ImageFile> names(inputs.size(0));
    for (ImageFile& name : names) name.path = text("{}:{}", path, first++);
    take(run.embed(inputs, options), names);
    progress(first, count);
  }
}

namespace fs = std::filesystem;

}  // namespace

void embed_files(const SavedRun& run, const std::vector<ImageFile>& files, const EmbedOptions& options,
                 const EmbeddingSink& take, const std::string& job) {
  const EmbeddingSink checked = [&](const Tensor& rows, const std::vector<ImageFile>& sources) {
    const std::vector<int64_t> faults = sum(!isfinite(rows), {1}).to_vector<int64_t>();
    for (size_t row = 0; row < faults.size(); ++row) {
      require<InputError>(faults[row] == 0, "{}: its embedding is not finite", sources[row].path);
    }
    take(rows, sources);
  };
  if (run.layout().dtype == DType::uint8) return embed_images(run, files, options, checked, ProgressLog(job));
  for (const ImageFile& file : files) embed_matrix(run, file.path, options, checked, ProgressLog(job));
}

std::vector<ImageFile> image_files_of(const fs::path& path, ListOptions reading, ListLabels labels) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  require<InputError>(!error, "{}: cannot open it: {}", path, error.message());
  if (fs::is_directory(status)) return images_in_folder(path);
  constexpr std::string_view of_lists[] = {".txt", ".lst", ".csv", ".tsv"};
  if (std::ranges::count(of_lists, lowercase(path.extension().string())) == 0) return {{path}};
  reading.path = {path};
  if (!reading.select.conditions.empty()) return images_in_list(reading, labels);
  std::vector<ImageFile> images = list::images_on_lines(reading);
  return images.empty() ? images_in_list(reading, labels) : images;
}

}  // namespace tessera
