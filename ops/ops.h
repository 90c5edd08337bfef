// Every operator.
#pragma once

#include <tessera/core/autograd.h>
#include <tessera/core/random.h>
#include <tessera/ops/conv/conv.h>
#include <tessera/ops/discounted/cumsum.h>
#include <tessera/ops/discounted/discounted.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/encoding/encoding.h>
#include <tessera/ops/geometric/geometric.h>
#include <tessera/ops/loss/loss.h>
#include <tessera/ops/matmul/matmul.h>
#include <tessera/ops/norm/batch_norm.h>
#include <tessera/ops/norm/moments.h>
#include <tessera/ops/norm/normalize.h>
#include <tessera/ops/pool/pool.h>
#include <tessera/ops/reduce/reduce.h>
#include <tessera/ops/reduce/topk.h>
#include <tessera/ops/shape/gather.h>
#include <tessera/ops/shape/shape.h>
#include <tessera/ops/tokens/embedding.h>
#include <tessera/ops/tokens/layer_norm.h>
#include <tessera/ops/tokens/split.h>
