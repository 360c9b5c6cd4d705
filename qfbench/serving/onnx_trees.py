"""A library's trees as ONNX tree ensembles, through onnxmltools or CatBoost's own exporter.

onnxmltools is right for a plain sum of numeric splits, so it is shown nothing else. It misreads
several objectives, `rf`, `dart` and parallel trees, and takes exponential time on categorical
splits. Each of those is shown as a numeric split, whose threshold numbers its set of categories.
"""

import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxmltools import convert_lightgbm, convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType

_TREES_IN_A_BLOCK = 64  # it bounds the converter's memory, and the error of a sum in float32
_LIGHTGBM_ZERO = np.float32(1e-35)  # LightGBM reads a value up to this size as 0
#: The operator that follows the sum, by LightGBM's and XGBoost's objectives. The others have none.
_LINKS = {
    objective: link
    for link, objectives in {
        "Exp": "poisson gamma tweedie count:poisson reg:gamma reg:tweedie",
        "Sigmoid": "binary cross_entropy multiclassova binary:logistic reg:logistic",
        "Softmax": "multiclass multi:softprob",
    }.items()
    for objective in objectives.split()
}


class CategorySet(NamedTuple):
    codes: list[int]
    go_left: bool  # any other code goes the other way
    missing_goes_left: bool


class Block(NamedTuple):
    """Some trees: the attributes of a `TreeEnsembleRegressor`, and its categorical splits."""

    attributes: dict[str, NDArray[Any]]
    sets: list[CategorySet]


class Trees(NamedTuple):
    """The library predicts `link(factor * sum of the blocks + base)`."""

    blocks: Iterator[Block]
    link: str
    factor: float = 1.0
    base: Any = 0.0


def _attributes(converted: onnx.ModelProto) -> dict[str, NDArray[Any]]:
    """Those of the nodes and the leaves, whether the converter chose to classify or not."""
    [node] = (node for node in converted.graph.node if node.op_type.startswith("TreeEnsemble"))
    return {
        one.name.replace("class_", "target_"): np.array(onnx.helper.get_attribute_value(one))
        for one in node.attribute
        if one.name.startswith(("nodes_", "class_", "target_")) and one.name != "nodes_hitrates"
    }


def of_lightgbm(booster: Any, width: int) -> Trees:
    import lightgbm

    n_outputs, n_rounds = booster.num_model_per_iteration(), booster.current_iteration()
    head, *trees = booster.model_to_string().partition("end of trees")[0].split("\nTree=")
    [objective] = re.findall(r"(?m)^objective=(.*)", head)
    factor = 1 / n_rounds if "\naverage_output" in head else 1.0
    head = re.sub(r"(?m)^(tree_sizes=.*|average_output)\n", "", head)
    head = re.sub(r"(?m)^(num_class|num_tree_per_iteration)=.*", r"\1=1", head)
    head = head.replace(f"objective={objective}", "objective=regression")

    def block(start: int) -> Block:
        sets: list[CategorySet] = []
        plain = [_numeric_tree(tree, sets) for tree in trees[start : start + _TREES_IN_A_BLOCK]]
        shown = lightgbm.Booster(model_str="\nTree=".join([head, *plain]) + "end of trees\n")
        found = _attributes(convert_lightgbm(shown, initial_types=_matrix_of(width)))
        return Block(found | {"target_ids": (start + found["target_treeids"]) % n_outputs}, sets)

    name, *options = objective.split()
    for slope in re.findall(r"sigmoid:(\S+)", objective):
        factor *= float(slope)
    link = "square" if "sqrt" in options else _LINKS.get(name, "")
    return Trees(map(block, range(0, len(trees), _TREES_IN_A_BLOCK)), link, factor)


def _numeric_tree(text: str, sets: list[CategorySet]) -> str:
    """One of LightGBM's, with float32 thresholds. Its categorical splits are added to `sets`."""
    number, *lines = text.strip().splitlines()
    tree = {key: value.split() for key, value in (line.split("=") for line in lines)}
    exact, kinds = np.array(tree["threshold"], float), np.array(tree["decision_type"], int)
    # A float32 is at most a threshold just if it is at most the last float32 not above that.
    with np.errstate(over="ignore"):
        near = exact.astype(np.float32)
    is_high = (near > exact) | (near == -_LIGHTGBM_ZERO)
    thresholds = np.where(is_high, np.nextafter(near, np.float32("-inf")), near)
    words, ends = (
        np.array(tree.pop(key, []), "<u4") for key in ("cat_threshold", "cat_boundaries")
    )
    for node in np.flatnonzero(kinds & 1):
        own = words[ends[int(exact[node])] : ends[int(exact[node]) + 1]]
        codes = np.flatnonzero(np.unpackbits(own.view(np.uint8), bitorder="little"))
        thresholds[node] = len(sets)
        sets.append(CategorySet(codes.tolist(), go_left=True, missing_goes_left=False))
    tree["threshold"], tree["num_cat"] = [*map(repr, thresholds.tolist())], ["0"]
    tree["decision_type"] = [*map(str, kinds & ~1)]
    return "\n".join([number, *(f"{key}={' '.join(x)}" for key, x in tree.items()), "\n"])


def of_xgboost(booster: Any, width: int) -> Trees:
    import xgboost

    def block(start: int) -> Block:
        model = json.loads(booster[start : min(start + step, n_rounds)].save_raw("json"))
        learner, sets = model["learner"], list[CategorySet]()
        outer = learner["gradient_booster"]
        learner["gradient_booster"] = outer.get("gbtree", outer)  # dart wraps one
        learner["feature_types"], forest = [], learner["gradient_booster"]["model"]
        for tree in forest["trees"]:
            keys = ("categories_nodes", "categories_segments", "categories_sizes")
            for node, first, size in zip(*(tree[key] for key in keys), strict=True):
                tree["split_conditions"][node], tree["split_type"][node] = float(len(sets)), 0
                codes = tree["categories"][first : first + size]
                sets.append(CategorySet(codes, False, bool(tree["default_left"][node])))
            tree.update({key: [] for key in (*keys, "categories")})
        shown = xgboost.Booster(model_file=bytearray(json.dumps(model).encode()))
        found = _attributes(convert_xgboost(shown, initial_types=_matrix_of(width)))
        found["target_ids"] = np.take(forest["tree_info"], found["target_treeids"])
        if "weight_drop" in outer:
            found["target_weights"] *= np.take(outer["weight_drop"], found["target_treeids"])
        return Block(found, sets)

    # The intercept, before the link, is what a base margin of 0 takes away.
    first, row = booster[:1], xgboost.DMatrix(np.zeros((1, width), np.float32))
    margin = first.predict(row, output_margin=True, validate_features=False)
    row = xgboost.DMatrix(np.zeros((1, width), np.float32), base_margin=0 * margin)
    base = margin - first.predict(row, output_margin=True, validate_features=False)
    n_rounds = booster.num_boosted_rounds()
    step = max(1, _TREES_IN_A_BLOCK // len(first.get_dump()))
    link = _LINKS.get(json.loads(booster.save_config())["learner"]["objective"]["name"], "")
    return Trees(map(block, range(0, n_rounds, step)), link, base=base)


def of_catboost(booster: Any, n_classes: int) -> Trees:
    def block(start: int) -> Block:
        part = booster.copy()
        part.shrink(min(start + _TREES_IN_A_BLOCK, booster.tree_count_), start)
        part.set_scale_and_bias(1, [0.0] * len(base))
        with tempfile.TemporaryDirectory() as folder:
            part.save_model(path := str(Path(folder, "trees.onnx")), format="onnx")
            found = _attributes(onnx.load(path))
        if (
            n_classes == 2
        ):  # a leaf has its value for the second class, and the negative for the first
            own = found["target_ids"] == 1
            found |= {key: x[own] for key, x in found.items() if key.startswith("target_")}
            found["target_ids"] *= 0
        return Block(found, [])

    factor, bias = booster.get_scale_and_bias()
    base, link = np.atleast_1d(bias), {0: "", 2: "Sigmoid"}.get(n_classes, "Softmax")
    return Trees(map(block, range(0, booster.tree_count_, _TREES_IN_A_BLOCK)), link, factor, base)


def _matrix_of(width: int) -> list[tuple[str, Any]]:
    return [("matrix", FloatTensorType([None, width]))]
