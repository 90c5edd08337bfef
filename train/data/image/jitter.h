#pragma once

#include <tessera/train/data/image/image.h>

namespace tessera {

/// Changes of colour, as torchvision defines them. The defaults change nothing.
struct ColourChange {
  double brightness = 1;  ///< Multiplies every value.
  double contrast = 1;    ///< Multiplies the distance from the image's mean grey.
  double saturation = 1;  ///< Multiplies the distance from each pixel's own grey.
  double hue = 0;         ///< Turns the hue, by this share of the circle.
};

/// Applies them in that order. A grey image has no saturation or hue to change.
void change_colours(Image& image, const ColourChange& change);

}  // namespace tessera
