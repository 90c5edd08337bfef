// All of Tessera.
#pragma once

#include <tessera/core/graph.h>
#include <tessera/core/log.h>
#include <tessera/core/safetensors.h>
#include <tessera/core/stream.h>
#include <tessera/core/threads.h>
#include <tessera/distributed/job.h>
#include <tessera/distributed/linear.h>
#include <tessera/nn/classifier.h>
#include <tessera/nn/data_parallel.h>
#include <tessera/nn/layers.h>
#include <tessera/nn/models/deep_ten.h>
#include <tessera/nn/models/iresnet.h>
#include <tessera/nn/optimizer.h>
#include <tessera/nn/sharded_linear.h>
#include <tessera/ops/encoding/encoding.h>
#include <tessera/ops/norm/moments.h>
#include <tessera/ops/ops.h>
#include <tessera/ops/pool/pool.h>
#include <tessera/train/cli.h>
#include <tessera/train/export/export.h>
#include <tessera/train/inference/saved_run.h>
#include <tessera/train/report/figures.h>
#include <tessera/train/trainer.h>
#include <tessera/train/utilities/utilities.h>
