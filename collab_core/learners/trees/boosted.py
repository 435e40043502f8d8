"""Gradient-boosted trees that grow with the number of rows."""

import math

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from collab_core.data.rows import Floats, Ints
from collab_core.models.rules import LEAF, Trees

_MAX_TREES = 10_000  # keeps a model with hundreds of classes within what a node accepts


def fit_estimator(inputs: Floats, codes: Ints) -> HistGradientBoostingClassifier:
    root, classes = math.sqrt(len(inputs)), int(codes.max()) + 1
    binary = classes == 2
    rounds = int(np.clip(1.5 * root if binary else 2 * root, 50, 300))
    # Each round costs a tree for every class, so many classes take fewer and longer steps.
    return HistGradientBoostingClassifier(
        max_iter=rounds if binary else min(rounds // 2, _MAX_TREES // classes),
        learning_rate=float(np.clip(30 / rounds, 0.1, 0.13)) if binary else 0.25,
        max_leaf_nodes=int(np.clip(root / 3, 6, 31)),
        max_depth=16,
        min_samples_leaf=int(np.clip(root / 5, 2, 20)),
        # With few rows a leaf has little weight, and a full penalty would flatten it.
        l2_regularization=float(np.clip(root / 25, 0.75, 3)) if binary else 0.5,
        max_features=0.5 if inputs.shape[1] > 5 else 1.0,
        early_stopping=False,
        random_state=0,
    ).fit(inputs, codes)


def fit_roughly(inputs: Floats, codes: Ints) -> HistGradientBoostingClassifier:
    """A quick fit to two classes, which shows what boosting makes of these inputs."""
    root = math.sqrt(len(inputs))
    inputs = np.where(
        np.isnan(inputs).all(axis=0), 0, inputs
    )  # scikit-learn fails on such a column
    return HistGradientBoostingClassifier(
        max_iter=30,
        learning_rate=0.25,
        max_leaf_nodes=int(np.clip(root / 2.5, 6, 16)),
        min_samples_leaf=int(np.clip(root / 5, 2, 20)),
        l2_regularization=1,
        max_features=0.5 if inputs.shape[1] > 5 else 1.0,
        max_bins=63,
        early_stopping=False,
        random_state=0,
    ).fit(inputs, codes)


def gains(estimator: HistGradientBoostingClassifier) -> Floats:
    """For each input, the loss that its splits have saved."""
    nodes = np.concatenate([tree.nodes for step in estimator._predictors for tree in step])
    splits = nodes[nodes["is_leaf"] == 0]
    return np.bincount(splits["feature_idx"], splits["gain"], estimator.n_features_in_).astype(
        float
    )


def export(estimator: HistGradientBoostingClassifier) -> Trees:
    # scikit-learn has no public view of these trees. A test holds this one to its predictions.
    bias = estimator._baseline_prediction.ravel()
    trees = [tree.nodes for step in estimator._predictors for tree in step]
    targets = np.arange(len(trees)) % len(bias)
    if len(bias) == 1:
        bias, targets = np.append(0.0, bias), targets + 1
    nodes = np.concatenate(trees)
    sizes = [len(tree) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    root_of_node = np.repeat(roots, sizes)
    leaf = nodes["is_leaf"].astype(bool)
    # A split that only separates missing cells has an infinite threshold, which JSON lacks.
    threshold = np.nan_to_num(nodes["num_threshold"])
    return Trees(
        bias=bias,
        roots=roots,
        target=np.where(leaf, np.repeat(targets, sizes), 0),
        feature=np.where(leaf, LEAF, nodes["feature_idx"]),
        value=np.where(leaf, nodes["value"], threshold),
        left=np.where(leaf, 0, nodes["left"] + root_of_node),
        right=np.where(leaf, 0, nodes["right"] + root_of_node),
        missing_goes_left=nodes["missing_go_to_left"].astype(bool),
    )
