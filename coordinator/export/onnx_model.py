"""A model as an ONNX file, with an input for each column."""

import json
from importlib.metadata import version

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from collab_core.base.errors import InputError
from collab_core.data.formats import Content
from collab_core.outcomes.calibration import LOG_HAZARDS, Calibration, HazardCalibration
from collab_core.outcomes.numbers import WIDEST, Numbers
from coordinator.export.columns import DAYS, NumberColumn
from coordinator.export.onnx_cells import GraphCells
from coordinator.export.onnx_graph import OPSETS, Graph
from coordinator.export.onnx_rules import scores
from coordinator.export.site_model import SiteModel

LABEL, PROBABILITIES = "label", "probabilities"
ROWS = "rows"  # the input of a model that reads no column, which says only how many there are
_IR_VERSION = 9  # the oldest that has OPSETS


def to_onnx(found: SiteModel) -> bytes:
    types = {
        column.name: TensorProto.DOUBLE if isinstance(column, NumberColumn) else TensorProto.STRING
        for column in found.columns.values()
    } or {ROWS: TensorProto.DOUBLE}
    outcome = found.model.outcome
    for name in types:
        if name in (outcome.outputs if isinstance(outcome, Numbers) else (LABEL, PROBABILITIES)):
            raise InputError(
                f"The model reads a column {name!r}, and in ONNX that is the name of an output. "
                "Use --format sql, or train again with --rename."
            )
    graph = Graph(types)
    rows = graph.op("Shape", next(iter(types)))
    raw = _scores(graph, found, rows)
    is_unread = _lacks_days(graph, found, rows)
    if isinstance(outcome, Numbers):
        outputs = _add_numbers(graph, outcome, raw, is_unread)
    else:
        outputs = _add_classes(graph, found, raw, is_unread)
    inputs = [helper.make_tensor_value_info(name, kind, ["N"]) for name, kind in types.items()]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "collab-pac", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="collab-pac",
        producer_version=version("collab-pac"),
    )
    facts = {"model_sha256": found.predictor.sha256}
    if not isinstance(outcome, Numbers):
        facts = {"classes": json.dumps(found.probability_names), **facts}
    helper.set_model_props(model, facts)
    return bytes(model.SerializeToString())


def _add_classes(graph: Graph, found: SiteModel, raw: str, is_unread: str) -> list[ValueInfoProto]:
    classes = found.model.outcome.names
    best = graph.op("Where", is_unread, graph.constant(len(classes), np.int64), _best(graph, raw))
    graph.op("Gather", graph.constant([*classes, ""], object), best, output=LABEL)
    outputs = [helper.make_tensor_value_info(LABEL, TensorProto.STRING, ["N"])]
    if calibration := found.calibration:
        scaled = graph.op("Mul", raw, graph.constant(calibration.slope))
        shifted = graph.op("Add", scaled, graph.constant(calibration.offsets))
        placing = graph.constant(
            [[own == label for label in found.probability_names] for own in classes]
        )
        chances = graph.op("MatMul", _chances(graph, shifted, calibration), placing)
        graph.op(
            "Where",
            graph.as_column(is_unread),
            graph.constant(np.nan),
            chances,
            output=PROBABILITIES,
        )
        shape: list[str | int] = ["N", len(found.probability_names)]
        outputs.append(helper.make_tensor_value_info(PROBABILITIES, TensorProto.DOUBLE, shape))
    return outputs


def _chances(graph: Graph, scores: str, calibration: Calibration) -> str:
    if not isinstance(calibration, HazardCalibration):
        return graph.op("Softmax", scores, axis=1)
    leads = graph.op("MatMul", scores, graph.constant([[-1.0], [1.0]]))
    hazards = graph.op("Mul", _exp(graph, leads, *LOG_HAZARDS), graph.constant(-np.log(2)))
    without = graph.op("Exp", hazards)
    return graph.op("Concat", without, graph.op("Sub", graph.constant(1.0), without), axis=1)


def _add_numbers(graph: Graph, outcome: Numbers, raw: str, is_unread: str) -> list[ValueInfoProto]:
    def score(place: int) -> str:
        return graph.op("Gather", raw, graph.constant(place, np.int64), axis=1)

    unit = graph.constant(outcome.unit)
    values = [graph.op("Add", graph.constant(outcome.centre), graph.op("Mul", unit, score(0)))]
    if outcome.width > 1:
        half = graph.op("Mul", unit, _exp(graph, score(1), -WIDEST, WIDEST))
        values += [graph.op("Sub", values[0], half), graph.op("Add", values[0], half)]
    for name, value in zip(outcome.outputs, values, strict=True):
        graph.op("Where", is_unread, graph.constant(np.nan), value, output=name)
    return [helper.make_tensor_value_info(n, TensorProto.DOUBLE, ["N"]) for n in outcome.outputs]


def _exp(graph: Graph, exponents: str, least: float, most: float) -> str:
    return graph.op("Exp", graph.op("Clip", exponents, graph.constant(least), graph.constant(most)))


def _lacks_days(graph: Graph, found: SiteModel, rows: str) -> str:
    """Whether a row's date is some other number. It gets no class."""
    lacks = graph.op("Expand", graph.constant(False, bool), rows)
    for column in found.columns.values():
        if isinstance(column, NumberColumn) and column.content is Content.DATE:
            for comparison, end in zip(("Less", "Greater"), DAYS, strict=True):
                lacks = graph.op(
                    "Or", lacks, graph.op(comparison, column.name, graph.constant(end))
                )
    return lacks


def _scores(graph: Graph, found: SiteModel, rows: str) -> str:
    cells, classes = GraphCells(graph, found.columns), found.model.exact.outcome.names
    if not found.is_vote:
        return scores(graph, cells, found.model.exact, rows)
    counts = graph.zeros(rows, len(classes))
    for voter in found.voters:
        ballots = np.array([[own == label for label in classes] for own in voter.outcome.names])
        choice = _best(graph, scores(graph, cells, voter, rows))
        counts = graph.op("Add", counts, graph.op("Gather", graph.constant(ballots), choice))
    return counts


def _best(graph: Graph, raw: str) -> str:
    """A tie goes to the first."""
    return graph.op("ArgMax", raw, axis=1, keepdims=0, select_last_index=0)
