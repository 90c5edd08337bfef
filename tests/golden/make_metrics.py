#!/usr/bin/env python3
"""Writes embeddings and distances with the figures that scikit-learn gives for them, and pickles of pairs.

python3 make_metrics.py metrics.safetensors
"""

import pickle
import sys

import numpy as np
from safetensors.numpy import save_file
from sklearn import metrics
from sklearn.model_selection import KFold
from sklearn.preprocessing import normalize

FARS = [0, 1e-3, 1e-2, 0.05, 0.1, 0.5, 1]
KS = [1, 2, 5, 20]


def verification(distances: np.ndarray, same: np.ndarray) -> dict[str, object]:
    thresholds = np.arange(0, 4, 0.01)
    accuracies, chosen = [], []
    for rest, fold in KFold(10).split(distances):
        best = thresholds[np.argmax([metrics.accuracy_score(same[rest], distances[rest] < t) for t in thresholds])]
        accuracies.append(metrics.accuracy_score(same[fold], distances[fold] < best))
        chosen.append(best)
    far, tar, _ = metrics.roc_curve(same, -distances, drop_intermediate=False)
    return {
        "same": same,
        "distances": distances,
        "accuracy": [np.mean(accuracies), np.std(accuracies), np.mean(chosen)],
        "roc": np.stack([far, tar], 1),
        "tars": [tar[far <= limit].max() for limit in FARS],
        "auc": metrics.roc_auc_score(same, -distances),
    }


def rank_of_best_match(scores: np.ndarray, right: np.ndarray) -> float:
    """Among the wrong images. scikit-learn gives tied scores the worst of their ranks."""
    rivals = np.concatenate([[scores[right].max()], scores[~right]])
    return metrics.coverage_error([np.arange(len(rivals)) == 0], [rivals])


def retrieval(points: np.ndarray, labels: np.ndarray, queries: int) -> dict[str, object]:
    """The first `queries` search the rest. If that is 0, each searches all the others."""
    ranks, precisions = [], []
    for query, scores in enumerate(metrics.pairwise.cosine_similarity(points)[: queries or None]):
        gallery = np.arange(len(points)) >= queries if queries else np.arange(len(points)) != query
        right = labels[gallery] == labels[query]
        if labels[query] >= 0 and right.any():
            ranks.append(rank_of_best_match(scores[gallery], right))
            precisions.append(metrics.average_precision_score(right, scores[gallery]))
    return {
        "embeddings": points.astype(np.float32),
        "labels": labels,
        "counts": [queries, len(ranks), (queries or len(points)) - len(ranks)],
        "recall": [np.mean(np.array(ranks) <= k) for k in KS],
        "map": np.mean(precisions),
    }


def verification_cases(random: np.random.Generator) -> dict[str, dict[str, object]]:
    points = random.normal(size=(12, 6))[np.arange(60) % 12] + 0.7 * random.normal(size=(60, 6))
    pairs = random.integers(60, size=(203, 2))
    unit = normalize(points)
    distances = np.square(unit[pairs[:, 0]] - unit[pairs[:, 1]]).sum(1)
    same = random.random(507) < 0.4
    # Many distances tie, across the two kinds too, and lie exactly on thresholds.
    tied = np.arange(0, 4.01, 0.01)[10 * np.clip(random.normal(np.where(same, 12, 22), 7), 0, 40).astype(int)]
    return {
        "points": verification(distances, pairs[:, 0] % 12 == pairs[:, 1] % 12)
        | {"embeddings": points, "pairs": pairs},
        "tied": verification(tied, same),
        "collapsed": verification(np.zeros(20), np.arange(20) % 3 == 0),
    }


def retrieval_cases(random: np.random.Generator) -> dict[str, dict[str, object]]:
    labels = random.permutation(np.concatenate([np.zeros(60, int), random.integers(-1, 40, 90)]))
    noisy = random.normal(size=(41, 16))[labels] + 1.2 * random.normal(size=(150, 16))
    # Sixteen signs have a length of 4, so every cosine is exact, and one of only 17 values.
    kinds = {"smooth": noisy.astype(np.float32).astype(float), "tied": np.sign(noisy), "collapsed": np.ones((150, 16))}
    return {f"{name} {n}": retrieval(points, labels, n) for name, points in kinds.items() for n in (0, 45)}


def pickles() -> dict[str, np.ndarray]:
    """Each has the pairs (A, B) same, (A, C) different and (C, C) same."""
    a, b, c = b"\xff\xd8\x00A", b"B" * 300, b"\x80\xc3\xbf\n"
    images, same = [a, b, a, c, c, bytes(bytearray(c))], [True, False, True]
    arrays = [np.frombuffer(image, np.uint8) for image in images]
    forms = {
        "bytes": (images, same),
        "bytearrays": [[bytearray(image) for image in images], (1, 0, 1)],
        "arrays": (arrays, np.array(same)),
        "columns": ([array.reshape(-1, 1).copy() for array in arrays], list(np.array(same))),
        "integers": (tuple(images), np.array(same, ">i4")),
    }
    return {
        f"pickle/{name} {protocol}": np.frombuffer(pickle.dumps(form, protocol), np.uint8)
        for name, form in forms.items()
        for protocol in (2, 3, 4, 5)
    }


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    tensors = {"fars": np.array(FARS), "ks": np.array(KS)} | pickles()
    for kind, cases in {"verification": verification_cases(generator), "retrieval": retrieval_cases(generator)}.items():
        tensors |= {f"{kind}/{n}/{key}": np.array(value) for n, case in cases.items() for key, value in case.items()}
    save_file(tensors, sys.argv[1])
