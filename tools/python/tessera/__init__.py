"""Trains embedding models over millions of classes.

This package needs only NumPy. `tessera.torch` has the classifier head and the operators for PyTorch.
"""

from importlib.metadata import version

from tessera._messages import Error, InputError, OutOfMemory
from tessera._native import cuda_available, get_num_threads, set_num_threads
from tessera._runs import Run, load, train
from tessera._search import search

__version__ = version("tessera")
__all__ = [
    "Error",
    "InputError",
    "OutOfMemory",
    "Run",
    "cuda_available",
    "get_num_threads",
    "load",
    "search",
    "set_num_threads",
    "train",
]
