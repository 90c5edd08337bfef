#pragma once

#include <tessera/train/data/image/image.h>
#include <tessera/train/tasks/gaze/network.h>

namespace tessera::gaze {

/// The images side by side and enlarged, with the patches that were seen framed and the others dimmed. `pixels` is
/// [B, C, H, W] in [0, 1], `seen` bool [B, N], and `correct` bool [B], which makes a frame green and not red.
Image draw_sheet(const Grid& grid, const Tensor& pixels, const Tensor& seen, const Tensor& correct);

}  // namespace tessera::gaze
