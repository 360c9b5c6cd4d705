"""`Preprocessor.transform` as ONNX nodes. torch's exporter has no strings, so these are by hand."""

from collections.abc import Sequence

import numpy as np

from qfbench.export.graph import GraphBuilder, integers
from qfbench.export.inputs import ExportedInputs
from qfbench.features.crosses import Cross, Part
from qfbench.features.preprocessing import Preprocessor
from qfbench.kernels.quantiles import N_KNOTS
from qfbench.task.keys import category_keys
from qfbench.task.splits import SPLITMIX_GAMMA, SPLITMIX_ROUNDS
from qfbench.task.table import Floats, Schema

_UNSEEN = 2  # a key that no text has, but for a chance of 1 in 2**64


def add_preprocessing(
    graph: GraphBuilder, preprocessor: Preprocessor, schema: Schema, inputs: ExportedInputs
) -> str:
    """From one input for each feature, named after it, to float32 (rows, width)."""
    fitted, parts, numbers = preprocessor.statistics, [], ""
    if schema.numeric:
        numbers = graph.op("Concat", *schema.numeric, axis=1)
        for values in inputs.missing_numbers:
            is_missing = graph.op("Equal", numbers, np.array(values, np.float64))
            numbers = graph.op("Where", is_missing, np.float64("nan"), numbers)
        numbers = graph.op("Sub", numbers, np.array(inputs.offsets, np.float64))
        numbers = graph.cast(numbers, np.float32)
    keys = [_keys(graph, *pair) for pair in zip(schema.categorical, inputs.spellings, strict=True)]
    if len(fitted.numeric):
        varying = graph.columns(numbers, fitted.numeric)
        parts.append(_interpolated(graph, varying, fitted.knots, fitted.levels))
    if len(fitted.encoded):
        crossed = _cross_keys(graph, preprocessor.plan.crosses.each, numbers, keys)
        codes = [_encoded(graph, preprocessor, *pair) for pair in enumerate([*keys, *crossed])]
        chosen = graph.columns(graph.op("Concat", *codes, axis=1), fitted.encoded)
        parts.append(graph.op("Div", graph.op("Sub", chosen, fitted.centres), fitted.scales))
    if len(fitted.gapped):
        is_missing = graph.op("IsNaN", graph.columns(numbers, fitted.gapped))
        parts.append(graph.cast(is_missing, np.float32))
    if not parts:  # no column varies, and the network reads zeros
        shape = graph.op("Shape", (*schema.numeric, *schema.categorical)[0])
        return graph.op("ConstantOfShape", shape)
    return graph.op("Concat", *parts, axis=1)


def _interpolated(graph: GraphBuilder, values: str, knots: Floats, levels: Floats) -> str:
    """As `kernels.quantiles`: a binary search of each column's knots, and a line between two."""
    starts = integers(np.arange(len(knots)) * N_KNOTS)
    inside = graph.op("Min", graph.op("Max", values, knots[:, 0]), knots[:, -1])
    places = graph.op("Expand", starts, graph.op("Shape", values))
    for step in N_KNOTS >> np.arange(1, N_KNOTS.bit_length()):
        further = graph.op("Add", places, integers(step))
        is_past = graph.op("LessOrEqual", graph.op("Gather", knots.ravel(), further), inside)
        places = graph.op("Where", is_past, further, places)
    wide_knots, wide_levels = knots.astype(np.float64), levels.astype(np.float64)
    runs, rises = (np.diff(x, append=x[:, -1:]) for x in (wide_knots, wide_levels))
    slopes = np.divide(rises, runs, out=np.zeros_like(runs), where=runs > 0)
    knot, slope, level = (
        graph.op("Gather", x.ravel(), places) for x in (wide_knots, slopes, wide_levels)
    )
    along = graph.op("Sub", graph.cast(inside, np.float64), knot)
    mapped = graph.cast(graph.op("Add", level, graph.op("Mul", along, slope)), np.float32)
    return graph.op("Where", graph.op("IsNaN", values), np.float32(0), mapped)


def _keys(graph: GraphBuilder, name: str, spellings: dict[str, str | None]) -> str:
    """(rows, 1). Keys are unsigned, and ONNX looks up signed ones, which have the same bits."""
    keys = category_keys(list(spellings.values())).view(np.int64).tolist()
    return graph.look_up(name, _UNSEEN, keys_strings=list(spellings), values_int64s=keys)


def _encoded(graph: GraphBuilder, preprocessor: Preprocessor, column: int, key: str) -> str:
    keys = np.append(preprocessor.encoder.known_keys(column), np.uint64(_UNSEEN))
    table = {"keys_int64s": keys.view(np.int64).tolist(), "values_int64s": [*range(len(keys))]}
    places = graph.op("Squeeze", graph.look_up(key, len(keys) - 1, **table), integers([1]))
    return graph.op("Gather", preprocessor.encoder.encode_column(column, keys), places)


def _cross_keys(
    graph: GraphBuilder, crosses: Sequence[Cross], numbers: str, keys: list[str]
) -> list[str]:
    """As `Crosses.own_keys`. All are hashed at once, as each node costs a row some microseconds."""
    if not crosses:
        return []
    codes = [[_code(graph, part, numbers, keys) for part in cross] for cross in crosses]
    key = _hashed(graph, graph.op("Concat", *(own[0] for own in codes), axis=1))
    for place in range(1, max(map(len, codes))):
        added = graph.op("Concat", *(own[min(place, len(own) - 1)] for own in codes), axis=1)
        has_part = np.array([place < len(own) for own in codes])
        key = graph.op("Where", has_part, _hashed(graph, graph.op("Add", key, added)), key)
    return [graph.columns(key, [number]) for number in range(len(crosses))]


def _code(graph: GraphBuilder, part: Part, numbers: str, keys: list[str]) -> str:
    if part.edges is None:
        return keys[part.column]
    edges = np.append(np.float32("-inf"), part.edges)  # NaN does not even pass this, and gets 0
    passed = graph.op("GreaterOrEqual", graph.columns(numbers, [part.column]), edges)
    return graph.op("ReduceSum", graph.cast(passed, np.int64), integers([1]))


def _hashed(graph: GraphBuilder, value: str) -> str:
    """As `salted_hash` with a salt of 1. Signed sums and products wrap around alike."""
    value = graph.op("Add", graph.op("Mul", value, SPLITMIX_GAMMA.view(np.int64)), integers(1))
    for shift, factor in SPLITMIX_ROUNDS:
        shifted = graph.op("BitShift", graph.cast(value, np.uint64), shift, direction="RIGHT")
        value = graph.op("BitwiseXor", value, graph.cast(shifted, np.int64))
        value = graph.op("Mul", value, factor.view(np.int64))
    return value
