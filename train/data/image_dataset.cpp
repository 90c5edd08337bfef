#include <tessera/train/data/image_dataset.h>

namespace tessera {

const Image& ImageDataset::kept(int64_t index) const {
  Kept& slot = kept_[index];
  const std::scoped_lock lock(slot.mutex);
  if (!slot.image) slot.image = preprocessor_.reduced(image(index));
  return *slot.image;
}

}  // namespace tessera
