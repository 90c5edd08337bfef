// Training, saved runs and search, over NumPy's arrays. All of it runs without the GIL.
#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <tessera/core/allocator.h>
#include <tessera/core/borrow.h>
#include <tessera/core/threads.h>
#include <tessera/ops/search/search.h>
#include <tessera/train/files/mappings.h>
#include <tessera/train/inference/saved_run.h>
#include <tessera/train/loop/trainer.h>

#include "bindings.h"

namespace tessera::python {
namespace {

using Matrix = nb::ndarray<const float, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Pixels = nb::ndarray<const uint8_t, nb::ndim<3>, nb::c_contig, nb::device::cpu>;
using Array = nb::ndarray<nb::numpy>;

/// Paths and overrides come as bytes, since they need not be UTF-8.
std::string string_of(const nb::bytes& bytes) {
  std::string whole(bytes.c_str(), bytes.size());
  require<InputError>(whole.find('\0') == std::string::npos, "'{}' goes on after a null character", bytes.c_str());
  return whole;
}

std::vector<std::string> strings_of(const std::vector<nb::bytes>& all) {
  std::vector<std::string> strings(all.size());
  std::ranges::transform(all, strings.begin(), string_of);
  return strings;
}

Tensor tensor_of(const Matrix& matrix) {
  return borrow(const_cast<float*>(matrix.data()), {int64_t(matrix.shape(0)), int64_t(matrix.shape(1))});
}

template <class T>
Array array_of(const Tensor& matrix) {
  auto* const owned = new Tensor(matrix);
  const nb::capsule owner(owned, [](void* tensor) noexcept { delete static_cast<Tensor*>(tensor); });
  return {matrix.data<T>(), {size_t(matrix.size(0)), size_t(matrix.size(1))}, owner, {}, nb::dtype<T>()};
}

template <class T>
Tensor on_host(const Tensor& tensor) {
  return tensor.to(dtype_of<T>()).to(Device::cpu()).contiguous();
}

auto without_gil(const auto& work) {
  const nb::gil_scoped_release released;
  return work();
}

/// Whatever else the process runs next should have the memory.
struct CacheRelease {
  CacheRelease() = default;
  CacheRelease(const CacheRelease&) = delete;
  CacheRelease& operator=(const CacheRelease&) = delete;
  ~CacheRelease() {
    release_cached_memory(Device::cpu());
    release_cached_memory(Device::cuda());
  }
};

Metrics train_from(const nb::bytes& path, const std::vector<nb::bytes>& overrides, const std::function<bool()>& stop) {
  return without_gil([&, path = string_of(path), overrides = strings_of(overrides)] {
    const CacheRelease release;
    const MappingWatch mapping_watch;
    return train(load_run_config(path, overrides), {.stop_requested = stop}).latest.values;
  });
}

void open_run(SavedRun* run, const nb::bytes& path, const std::vector<nb::bytes>& overrides,
              const std::string& checkpoint) {
  without_gil([&, path = string_of(path), overrides = strings_of(overrides)] {
    new (run) SavedRun(path, {parse_checkpoint_choice(checkpoint), overrides});
  });
}

/// Makes an image when it is asked, on any thread.
using ImageSource = std::function<Image()>;

/// `image` is a path, an encoded file in a bytearray, or pixels [H, W, 1 or 3]. It must outlive the result.
ImageSource source_of(const SavedRun& run, nb::handle image, int64_t number) {
  if (nb::isinstance<nb::bytes>(image)) {
    return [&run, path = string_of(nb::borrow<nb::bytes>(image))] { return run.read_image(path); };
  }
  if (nb::isinstance<nb::bytearray>(image)) {
    const auto encoded = nb::borrow<nb::bytearray>(image);
    return [&run, number, bytes = Bytes(static_cast<const uint8_t*>(encoded.data()), encoded.size())] {
      try {
        return decode_image(bytes, Preprocessor(run.config().data.shared).decoding());
      } catch (const InputError& fault) {
        fail<InputError>("embed: cannot read input {}: {}", number, fault.what());
      }
    };
  }
  return [pixels = nb::cast<Pixels>(image)] {
    Image copy(pixels.shape(0), pixels.shape(1), pixels.shape(2));
    std::copy_n(pixels.data(), pixels.size(), copy.pixels.begin());
    return copy;
  };
}

Array embed_images(const SavedRun& run, const nb::list& images, int64_t first, bool flip, bool normalize) {
  std::vector<ImageSource> sources;
  for (const nb::handle image : images) sources.push_back(source_of(run, image, first++));
  return array_of<float>(without_gil([&] {
    Shape shape = run.layout().shape;
    shape.insert(shape.begin(), std::ssize(sources));
    const Tensor inputs = empty_strided(shape, channels_last_strides(shape), {DType::uint8});
    const int64_t bytes = inputs.nbytes() / inputs.size(0);
    parallel_for(inputs.size(0), 1, [&](int64_t row, int64_t /*end*/) {  // each is shrunk before the next is decoded
      std::copy_n(run.prepare({sources[row]()}).data<uint8_t>(), bytes, inputs.data<uint8_t>() + row * bytes);
    });
    return on_host<float>(run.embed(inputs, {flip, normalize}));
  }));
}

Array embed_rows(const SavedRun& run, const Matrix& rows, bool flip, bool normalize) {
  return array_of<float>(without_gil([&] { return on_host<float>(run.embed(tensor_of(rows), {flip, normalize})); }));
}

std::pair<Array, Array> search_rows(const Matrix& queries, const Matrix& gallery, int64_t k, bool cosine, bool on_gpu) {
  const TopK best = without_gil([&] {
    const CacheRelease release;
    const TopK found = search(tensor_of(queries).to(on_gpu ? Device::cuda() : Device::cpu()), tensor_of(gallery), k,
                              {cosine ? Similarity::cosine : Similarity::inner_product});
    return TopK{on_host<float>(found.values), on_host<int64_t>(found.indices)};
  });
  return {array_of<float>(best.values), array_of<int64_t>(best.indices)};
}

}  // namespace

void bind_runs(nb::module_& module) {
  module.def("search", search_rows);
  module.def("train", train_from);
  nb::class_<SavedRun>(module, "SavedRun")
      .def("__init__", open_run)
      .def_prop_ro("step", &SavedRun::step)
      .def_prop_ro("features", &SavedRun::features)
      .def_prop_ro("classes", &SavedRun::classes)
      .def_prop_ro("takes_images", [](const SavedRun& run) { return run.layout().dtype == DType::uint8; })
      .def_prop_ro("batch_size", [](const SavedRun& run) { return run.config().evaluation_options().batch_size; })
      .def("embed_images", embed_images)
      .def("embed_rows", embed_rows);
}

}  // namespace tessera::python
