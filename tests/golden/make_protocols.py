"""Writes protocols.safetensors: made-up embeddings, and the figures of pytorch-metric-learning and torchreid."""

import importlib.util
from pathlib import Path

import numpy as np
import torch
from pytorch_metric_learning.distances import CosineSimilarity
from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator
from pytorch_metric_learning.utils.inference import CustomKNN
from safetensors.numpy import save_file

QUERIES, SAMPLES = 60, 300


def torchreid_ranking():
    """Its one module, since the package imports every model's dependencies."""
    path = Path(importlib.util.find_spec("torchreid").origin).parent / "reid/metrics/rank.py"
    spec = importlib.util.spec_from_file_location("rank", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


random = np.random.default_rng(0)
labels, cameras = random.integers(0, 50, SAMPLES), random.integers(0, 3, SAMPLES)
rows = random.normal(size=(50, 8))[labels] + 0.4 * random.normal(size=(3, 8))[cameras]
rows = (rows + 0.6 * random.normal(size=rows.shape)).astype(np.float32)
asked, searched = slice(QUERIES), slice(QUERIES, None)

names = ("precision_at_1", "mean_average_precision", "mean_average_precision_at_r")
calculator = AccuracyCalculator(names, knn_func=CustomKNN(CosineSimilarity()), device=torch.device("cpu"))
within = calculator.get_accuracy(rows, labels)
across = calculator.get_accuracy(rows[asked], labels[asked], rows[searched], labels[searched])

units = rows.astype(np.float64) / np.linalg.norm(rows, axis=1, keepdims=True)
distances = 1 - units[asked] @ units[searched].T
cmc, mean_precision = torchreid_ranking().evaluate_rank(
    distances, labels[asked], labels[searched], cameras[asked], cameras[searched], use_cython=False
)

tensors = {"embeddings": rows, "labels": labels, "cameras": cameras}
tensors["within"] = np.array([within[name] for name in names])
tensors["across"] = np.array([across[name] for name in names])
tensors["across_cameras"] = np.array([cmc[0], cmc[4], mean_precision], dtype=np.float64)
save_file(tensors, Path(__file__).with_name("protocols.safetensors"))
