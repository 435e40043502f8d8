"""ONNX nodes that compute a rule's scores, in double precision."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, numpy_helper

from collab_core.data.rows import Ints
from collab_core.models.model import Model
from collab_core.models.rules import LEAF, Linear, Trees
from coordinator.export.columns import Input, inputs_of
from coordinator.export.onnx_cells import GraphCells
from coordinator.export.onnx_graph import ML, Graph

_TREES_AT_ONCE = 32  # bounds the memory of a prediction


def scores(graph: Graph, cells: GraphCells, model: Model, rows: str) -> str:
    """A column for each class. `rows` is the shape of an input."""
    rule, inputs = model.rule, inputs_of(model.encoder)
    sums = graph.zeros(rows, model.outcome.width)
    if isinstance(rule, Linear):
        if len(used := np.flatnonzero(rule.weights.any(axis=0))):
            matrix = cells.matrix([inputs[i] for i in used])
            sums = graph.op("MatMul", matrix, graph.constant(rule.weights[:, used].T))
    else:
        assert isinstance(rule, Trees)
        sums = _add_trees(graph, cells, rule, inputs, sums)
    return graph.op("Add", sums, graph.constant(rule.bias))


def _add_trees(
    graph: Graph, cells: GraphCells, trees: Trees, inputs: Sequence[Input], sums: str
) -> str:
    """ONNX's tree operator adds in single precision and in any order, so it only finds leaves."""
    used = np.unique(trees.feature[trees.feature != LEAF])
    matrix = cells.matrix([inputs[i] for i in used]) if len(used) else sums
    targets, values = graph.integers(trees.target), graph.constant(trees.value)
    places = np.searchsorted(used, trees.feature)
    for start in range(0, len(trees.roots), _TREES_AT_ONCE):
        leaves = _leaves(graph, matrix, trees, trees.roots[start : start + _TREES_AT_ONCE], places)
        added = (graph.op("Gather", targets, leaves), graph.op("Gather", values, leaves))
        sums = graph.op("ScatterElements", sums, *added, axis=1, reduction="add")
    return sums


def _leaves(graph: Graph, matrix: str, trees: Trees, roots: Ints, places: Ints) -> str:
    """As `Trees.leaves`. `places` has each node's column in the matrix."""
    entries = []  # a tree, a place in that tree, a node, and the place of its left child
    for tree, root in enumerate(roots.tolist()):
        queue = [root]
        for place, node in enumerate(queue):
            is_split = trees.feature[node] != LEAF
            entries.append((tree, place, node, len(queue) if is_split else 0))
            if is_split:
                queue += [trees.left[node], trees.right[node]]
    tree_ids, node_ids, nodes, left = np.array(entries).T
    is_leaf = trees.feature[nodes] == LEAF
    found = graph.op(
        "TreeEnsembleRegressor",
        matrix,
        domain=ML,
        n_targets=len(roots),
        nodes_treeids=tree_ids.tolist(),
        nodes_nodeids=node_ids.tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=places[nodes].tolist(),
        nodes_values_as_tensor=numpy_helper.from_array(trees.value[nodes].astype(np.float64)),
        nodes_truenodeids=left.tolist(),
        nodes_falsenodeids=np.where(is_leaf, 0, left + 1).tolist(),
        nodes_missing_value_tracks_true=trees.missing_goes_left[nodes].astype(int).tolist(),
        target_treeids=tree_ids[is_leaf].tolist(),
        target_nodeids=node_ids[is_leaf].tolist(),
        target_ids=tree_ids[is_leaf].tolist(),
        target_weights_as_tensor=numpy_helper.from_array(nodes[is_leaf].astype(np.float64)),
    )
    return graph.op("Cast", found, to=TensorProto.INT64)
