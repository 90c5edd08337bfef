#include <tessera/ops/norm/normalize.h>
#include <tessera/train/checkpoint/class_names.h>
#include <tessera/train/files/file.h>
#include <tessera/train/finetune/description.h>
#include <tessera/train/inference/export/export.h>
#include <tessera/train/inference/export/onnx_file.h>

namespace tessera {
namespace {

namespace fs = std::filesystem;

/// As JSON, with one value for each channel.
std::string per_channel(const std::vector<double>& values, int64_t channels) {
  std::string list;
  for (int64_t channel = 0; channel < channels; ++channel) {
    list += text("{}{}", channel == 0 ? "" : ", ", values[channel % values.size()]);
  }
  return text("[{}]", list);
}

/// What the file's user must know to make its input. It names no path, since the file may be published.
Metadata describe_input(const SavedRun& run) {
  Metadata metadata{{"model", run.config().model.type},
                    {"step", std::to_string(run.step())},
                    {"input_shape", to_string(run.layout().shape)},
                    {"preprocessing", "none"}};
  if (run.layout().dtype != DType::uint8) return metadata;
  const DataOptions& data = run.config().data.shared;
  const auto written = [&](const char* key) { return run.config().resolved.find("data")->find(key)->value; };
  metadata["preprocessing"] =
      text("Fit the image to input_shape{} by an antialiased {} resize, then (pixel / 255 - mean) / std.",
           data.crop_share ? ", as the centre of input_shape / crop_share," : "", written("interpolation"));
  for (const char* key : {"crop_share", "crop_rounding"}) {
    if (data.crop_share) metadata[key] = written(key);
  }
  metadata.insert({{"colour", data.channels == 1 ? "L" : "RGB"},
                   {"fit", written("fit")},
                   {"interpolation", written("interpolation")},
                   {"background", per_channel(data.background, data.channels)},
                   {"mean", per_channel(data.mean, data.channels)},
                   {"std", per_channel(data.std, data.channels)}});
  return metadata;
}

void write_tensors(const fs::path& path, const TensorMap& tensors, Metadata metadata) {
  metadata["format"] = "pt";  // which Hugging Face's loaders ask for
  replace_file(path, [&](const File& file) {
    write_safetensors([&](std::span<const char> bytes) { file.write({bytes.data(), bytes.size()}); }, tensors,
                      metadata);
  });
}

void write_network(const SavedRun& run, const fs::path& path) {
  const config::Node& model = *run.config().resolved.find("model");
  const std::string names = model.find("names") != nullptr ? model.find("names")->value : "";
  const Naming naming = names == "transformers"  ? Naming::transformers
                        : names == "torchvision" ? Naming::torchvision
                                                 : Naming::own;
  Metadata metadata = describe_input(run);
  metadata.merge(describe_for_export(model, run.layout().shape));
  write_tensors(path, with_names_of(naming, run.network().state()), metadata);
}

void write_onnx(const SavedRun& run, const fs::path& path, bool normalized) {
  const auto embed = [&](const Tensor& inputs) {
    const Tensor features = run.network()(inputs);
    return normalized ? normalize(features) : features;
  };
  Metadata metadata = describe_input(run);
  metadata["normalized"] = normalized ? "true" : "false";
  replace_file(path, encode_onnx(to_onnx(trace(embed, run.layout().shape, run.network().state())), metadata));
}

void write_class_rows(const SavedRun& run, const fs::path& path) {
  const ClassShard& rows = run.class_rows();
  TensorMap tensors{{"weight", rows.weight}};
  if (rows.bias.defined()) tensors["bias"] = rows.bias;
  write_tensors(path, tensors,
                {{"head", run.config().resolved.find("head")->find(config::type_key)->value},
                 {"step", std::to_string(run.step())}});
}

}  // namespace

void check_export_path(const fs::path& path) {
  require<InputError>(path.extension() == ".onnx" || path.extension() == ".safetensors",
                      "cannot tell a format from the name '{}'. End it in .onnx or .safetensors.", path);
  if (path.extension() == ".onnx") require_onnx();
  const fs::path folder = fs::absolute(path).parent_path();
  require<InputError>(fs::is_directory(folder), "cannot write '{}': there is no folder '{}'", path, folder);
  require<InputError>(!fs::is_directory(path), "'{}' is a folder. Name a file.", path);
  require<InputError>(!is_checkpoint(folder),
                      "'{}' lies in a checkpoint, which it could damage. Choose another folder.", path);
}

std::vector<fs::path> export_run(const SavedRun& run, const fs::path& path, const ExportOptions& options) {
  check_export_path(path);
  require<InputError>(run.compute().dtype == DType::float32 && !run.compute().device.is_cuda(),
                      "export works with device=cpu and precision=fp32, but the run was opened in {} on {}",
                      run.compute().dtype, run.compute().device);
  if (options.classes) run.class_rows();  // so that damage to them shows before anything is written
  const fs::path names = fs::path(path).replace_extension(".classes.txt");
  std::optional<DraftFile> names_draft;  // begun first and placed last, so that two exports cannot mix their files
  if (options.classes) names_draft.emplace(names);
  if (path.extension() == ".onnx") {
    write_onnx(run, path, options.normalize);
  } else {
    write_network(run, path);
  }
  if (!options.classes) return {path};

  const fs::path rows = fs::path(path).replace_extension(".classes.safetensors");
  write_class_rows(run, rows);
  write_class_names(run.training_outline(), [&](std::string_view lines) { names_draft->write(lines); });
  names_draft->sync();
  names_draft->put_in_place();
  return {path, rows, names};
}

}  // namespace tessera
