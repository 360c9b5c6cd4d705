"""OpenML's XML interface and files, as its official client reads them, on the loopback server."""

import hashlib
import io

import arff
import numpy as np
import pandas as pd

from tests.data.server import Reply

API = "api/v1/xml"
KINDS = {1: "Supervised Classification", 2: "Supervised Regression", 5: "Clustering"}


def _xml(root, body):
    return f'<oml:{root} xmlns:oml="http://openml.org/openml">\n{body}</oml:{root}>\n'.encode()


def _tags(**values):
    pairs = ((k, x) for k, v in values.items() for x in (v if isinstance(v, list) else [v]))
    return "".join(f"<oml:{name}>{value}</oml:{name}>\n" for name, value in pairs)


def _arff(frame):
    def kind(column):
        if column.dtype == "string":
            return "STRING"
        is_nominal = isinstance(column.dtype, pd.CategoricalDtype)
        return list(map(str, column.cat.categories)) if is_nominal else "NUMERIC"

    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    attributes = [(name, kind(column)) for name, column in frame.items()]
    arff.dump({"relation": "t", "attributes": attributes, "data": rows}, text := io.StringIO())
    return text.getvalue().encode()


def serve_error(server, path, code, message):
    body = _xml("error", _tags(code=code, message=message))
    server.serve(f"{API}/{path}", b"", then=Reply(status=412, content=body))


def serve_suite(server, suite_id, tasks):
    about = _tags(id=suite_id, main_entity_type="task", name="s", description="d", status="active")
    members = _tags(data=_tags(data_id=tasks), tasks=_tags(task_id=tasks))
    made = _tags(creation_date="2025-01-01T00:00:00", creator=1)
    server.serve(f"{API}/study/{suite_id}", _xml("study", about + made + members))


def serve_task(server, number, frame, target, kind=1, folds=3, repeats=2, **described):
    """The table has the same id as its task."""
    splits = []
    for repeat in range(repeats):
        tested_in = np.random.default_rng(repeat).permutation(len(frame)) % folds
        for fold, row in np.ndindex(folds, len(frame)):
            splits.append(("TEST" if tested_in[row] == fold else "TRAIN", row, repeat, fold))
    splits = pd.DataFrame(splits, columns=["type", "rowid", "repeat", "fold"])
    splits_url = server.serve(
        f"api_splits/get/{number}/Task_{number}_splits.arff",
        _arff(splits.astype({"type": "category"})),
    )
    url = server.serve(f"data/v1/download/{number}/table.arff", table := _arff(frame))
    about = _tags(id=number, name="table", version=1, format="ARFF", url=url, **described)
    checksum = _tags(md5_checksum=hashlib.md5(table).hexdigest())
    server.serve(f"{API}/data/{number}", _xml("data_set_description", about + checksum))
    features = []
    for index, (name, column) in enumerate(frame.items()):
        levels = list(column.cat.categories) if column.dtype == "category" else []
        kind_of_data = "nominal" if levels else "numeric"
        features.append(_tags(index=index, name=name, data_type=kind_of_data, nominal_value=levels))
    server.serve(f"{API}/data/features/{number}", _xml("data_features", _tags(feature=features)))
    counts = "".join(
        f'<oml:parameter name="number_{name}">{count}</oml:parameter>'
        for name, count in {"repeats": repeats, "folds": folds}.items()
    )
    inputs = {
        "source_data": _tags(data_set=_tags(data_set_id=number, target_feature=target)),
        "estimation_procedure": _tags(
            estimation_procedure=_tags(id=1, type="crossvalidation", data_splits_url=splits_url)
            + counts
        ),
    }
    body = _tags(task_id=number, task_type_id=kind, task_type=KINDS[kind])
    body += "".join(f'<oml:input name="{name}">{xml}</oml:input>' for name, xml in inputs.items())
    server.serve(f"{API}/task/{number}", _xml("task", body))
