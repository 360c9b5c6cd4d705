"""OpenML's XML interface and files, as its official client reads them, on the loopback server."""

import hashlib
import io
from html import escape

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


def parquet(frame):
    frame.to_parquet(file := io.BytesIO())
    return file.getvalue()


def error(code, message):
    return Reply(status=412, content=_xml("error", _tags(code=code, message=message)))


BUSY = error(107, "Database connection error")
NO_SPLITS = Reply(status=412, content=b"Task not providing datasplits.")
NO_PARQUET = Reply(status=403)  # the answer for a missing file as for a private one


def files_of(number):
    """Where a task's Parquet, ARFF and split files are served."""
    return (
        f"datasets/0000/{number:04}/dataset_{number}.pq",
        f"data/v1/download/{number}/table.arff",
        f"api_splits/get/{number}/Task_{number}_splits.arff",
    )


def serve_error(server, path, code, message):
    server.serve(f"{API}/{path}", b"", then=error(code, message))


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
    contents = parquet(frame), _arff(frame), _arff(splits.astype({"type": "category"}))
    parquet_url, url, splits_url = map(server.serve, files_of(number), contents)
    described = {"parquet_url": parquet_url} | described
    about = _tags(id=number, name="table", version=1, format="ARFF", url=url, **described)
    checksum = _tags(md5_checksum=hashlib.md5(contents[1]).hexdigest())
    server.serve(f"{API}/data/{number}", _xml("data_set_description", about + checksum))
    features = []
    for index, (name, column) in enumerate(frame.items()):
        is_nominal = column.dtype == "category"
        levels = [escape(str(x)) for x in column.cat.categories] if is_nominal else []
        kind_of_data = "nominal" if levels else "string" if column.dtype == "string" else "numeric"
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
