"""Tessera's classifier head and operators, for PyTorch's tensors on the CPU and on CUDA."""

from tessera.torch._discounted import discounted_cumsum_left, discounted_cumsum_right
from tessera.torch._encoding import (
    Aggregate,
    Encoding,
    EncodingP,
    aggregate,
    aggregate_residuals,
    assign,
    encoding,
    residual,
    scaled_l2,
    square_squeeze,
)
from tessera.torch._gazing import gazing_positions
from tessera.torch._geometric import geometric_attention, geometric_attention_activation, log_sigmoid, window_sum
from tessera.torch._head import Classification, MarginHead, margins_by_class_size
from tessera.torch._optimizers import SGD, AdamW

__all__ = [
    "SGD",
    "AdamW",
    "Aggregate",
    "Classification",
    "Encoding",
    "EncodingP",
    "MarginHead",
    "aggregate",
    "aggregate_residuals",
    "assign",
    "discounted_cumsum_left",
    "discounted_cumsum_right",
    "encoding",
    "gazing_positions",
    "geometric_attention",
    "geometric_attention_activation",
    "log_sigmoid",
    "margins_by_class_size",
    "residual",
    "scaled_l2",
    "square_squeeze",
    "window_sum",
]
