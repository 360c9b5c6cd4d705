"""A booster as an ONNX graph, which is run against the model before it is written."""

from collections import defaultdict

import numpy as np
import onnxruntime

from qfbench.core.errors import InputError
from qfbench.core.table import Rows, Schema
from qfbench.models.boosters.base import Booster
from qfbench.models.features import FOR_INFINITY, Features
from qfbench.serving import onnx_trees
from qfbench.serving.export import ExportedInputs, require_room
from qfbench.serving.onnx_graph import (
    ML_DOMAIN,
    GraphBuilder,
    add_encoder,
    add_inputs,
    add_places,
    finished,
    in_turns,
    new_graph,
)
from qfbench.task.columns import category_keys

_ROWS_AT_A_TIME, _CHECKED_ROWS = 256, 512


def checked_booster(model: Booster, inputs: ExportedInputs) -> bytes:
    schema, library = model.setup.schema, model.rules.library
    features, own, scale, class_weights = model.parts()
    if library == "CatBoost":
        trees = onnx_trees.of_catboost(own, schema.n_classes)
    else:
        convert = onnx_trees.of_lightgbm if library == "LightGBM" else onnx_trees.of_xgboost
        trees = convert(own, features.width)
    width = schema.n_classes if schema.task == "multiclass" else 1
    thresholds = defaultdict[int, set[float]](set)  # by column

    def add_trees(body: GraphBuilder, rows: str) -> str:
        sums, n_bytes = [], 0
        for block in trees.blocks:
            nodes = block.attributes
            for column in range(len(schema.numeric)):
                thresholds[column].update(
                    nodes["nodes_values"][nodes["nodes_featureids"] == column]
                )
            sums.append(body.cast(_add_block(body, rows, block, features, width), np.float64))
            require_room(n_bytes := n_bytes + body.nodes[-2].ByteSize())
        return body.op("Sum", *sums)

    graph = new_graph(schema)
    matrix = add_features(graph, features, schema, inputs)
    values = in_turns(graph, matrix, add_trees, _ROWS_AT_A_TIME, width)
    values = graph.op("Mul", values, np.float64(trees.factor))
    values = graph.op("Add", values, np.asarray(trees.base, np.float64))
    if trees.link == "square":
        values = graph.op("Mul", values, graph.op("Abs", values))
    elif trees.link:
        values = graph.op(trees.link, values)
    if schema.task == "binary":
        values = graph.op("Concat", graph.op("Sub", np.float64(1), values), values, axis=1)
    if class_weights is not None:
        values = graph.op("Div", values, class_weights.astype(np.float64))
    if schema.classes:
        values = graph.op("Div", values, graph.op("ReduceSum", values, np.array([1], np.int64)))
    content: bytes = finished(
        graph, values, library, model.setup, scale, inputs
    ).SerializeToString()
    del graph  # or it is held beside the session's copy of the trees
    _check(content, model, inputs, thresholds, scale.centre)
    return content


def add_features(
    graph: GraphBuilder, features: Features, schema: Schema, inputs: ExportedInputs
) -> str:
    """As `Features.of`, but an unknown category has the code after the last, and not NaN."""
    numbers, keys = add_inputs(graph, schema, inputs)
    coarsening, columns = features.plan.coarsening, np.arange(len(schema.numeric))
    for column in coarsening.blank:
        if (place := column - len(columns)) < 0:
            numbers = graph.op("Where", columns == column, np.float32(0), numbers)
        else:
            keys[place] = graph.op("Mul", keys[place], np.int64(0))  # the key of a missing value
    for column, (ends, values) in coarsening.steps.items():
        own = graph.columns(numbers, [column])
        passed = graph.cast(graph.op("Greater", own, ends[:-1]), np.int64)
        step = graph.op("Gather", values, graph.op("ReduceSum", passed, np.array([1], np.int64)))
        is_inside = graph.op("And", graph.op("LessOrEqual", own, ends[-1]), columns == column)
        numbers = graph.op("Where", is_inside, step, numbers)
    parts = []
    if clipped := numbers:  # Clip leaves open what becomes of NaN
        for beyond, limit in ("Less", -FOR_INFINITY), ("Greater", FOR_INFINITY):
            clipped = graph.op("Where", graph.op(beyond, clipped, limit), limit, clipped)
        parts.append(clipped)
    for column, levels in features.levels.items():
        parts.append(graph.cast(add_places(graph, keys[column], levels), np.float32))
    if features.encoder.width:
        parts.append(add_encoder(graph, features.encoder, numbers, keys))
    return graph.op("Concat", *parts, axis=1)


def _add_block(
    graph: GraphBuilder, rows: str, block: onnx_trees.Block, features: Features, width: int
) -> str:
    """Each set of categories becomes a further column, which is 1 for a row that goes right."""
    nodes, parts, n_columns = block.attributes, [rows], features.width
    for column, levels in zip(features.native, features.levels.values(), strict=True):
        splits = (nodes["nodes_featureids"] == column) & (nodes["nodes_modes"] != b"LEAF")
        if not splits.any():
            continue
        goes_left = np.empty((splits.sum(), len(levels) + 1), bool)
        for way, number in zip(goes_left, nodes["nodes_values"][splits], strict=True):
            one = block.sets[int(number)]
            way[:], way[one.codes], way[-1] = not one.go_left, one.go_left, one.missing_goes_left
        distinct, places = np.unique(goes_left, axis=0, return_inverse=True)
        codes = graph.cast(graph.op("Gather", rows, np.int64(column), axis=1), np.int64)
        parts.append(graph.cast(graph.op("Gather", ~distinct.T, codes), np.float32))
        nodes["nodes_featureids"][splits] = n_columns + places.ravel()
        nodes["nodes_values"][splits] = 0.5
        n_columns += len(distinct)
    matrix = graph.op("Concat", *parts, axis=1) if parts[1:] else rows
    lists = {name: values.tolist() for name, values in nodes.items()}
    return graph.op("TreeEnsembleRegressor", matrix, domain=ML_DOMAIN, n_targets=width, **lists)


def _check(
    content: bytes,
    model: Booster,
    inputs: ExportedInputs,
    thresholds: dict[int, set[float]],
    centre: float,
) -> None:
    """On made-up rows, whose numbers lie on thresholds, beside them, or nowhere."""
    schema, random, feed = model.setup.schema, np.random.default_rng(0), {}
    numeric = np.empty((_CHECKED_ROWS, len(schema.numeric)), np.float32)
    keys = np.empty((_CHECKED_ROWS, len(schema.categorical)), np.uint64)
    for column, name in enumerate(schema.numeric):
        on = np.array([0, *thresholds[column]], np.float32).clip(-FOR_INFINITY, FOR_INFINITY)
        near = [*on, *np.nextafter(on, -np.inf), *np.nextafter(on, np.inf)]
        odd = random.choice([np.nan, np.inf, -np.inf], _CHECKED_ROWS)
        given = np.where(random.random(len(odd)) < 0.1, odd, random.choice(near, len(odd)))
        given += inputs.offsets[column]
        given[np.isin(given, [values[column] for values in inputs.missing_numbers])] = np.nan
        feed[name], numeric[:, column] = given[:, None], given - inputs.offsets[column]
    for column, name in enumerate(schema.categorical):
        spellings = {x: meant for x, meant in inputs.spellings[column].items() if x == x.strip()}
        texts = random.choice(np.array([*spellings, "a new one"], object), _CHECKED_ROWS)
        feed[name] = texts[:, None]
        keys[:, column] = category_keys([spellings.get(text, text) for text in texts])
    [found] = onnxruntime.InferenceSession(content).run(None, feed)
    expected = model.predict(Rows(numeric, keys))
    if not np.allclose(found, expected, 1e-12, 1e-4 * np.abs(expected - centre).max()):
        raise InputError(
            f"this run cannot become ONNX: the converted trees differ from {model.rules.library}'s "
            f"own by up to {np.abs(found - expected).max():.2g}. Train with more usual params, or "
            "serve this run from Python, with `qfbench.load_run`."
        )
