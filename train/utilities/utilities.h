// Every training utility.
#pragma once

#include <tessera/train/data/batch.h>
#include <tessera/train/logging/configs.h>
#include <tessera/train/logging/quiet.h>
#include <tessera/train/metrics/meters.h>
#include <tessera/train/utilities/gazing.h>
#include <tessera/train/utilities/grad_norms.h>
#include <tessera/train/utilities/seed.h>
#include <tessera/train/utilities/temperature.h>
#include <tessera/train/utilities/unnormalize.h>
#include <tessera/train/utilities/unwrap.h>
