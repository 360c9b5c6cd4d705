"""Whether `mlp`, `tabm` and `realmlp` are as accurate here as their own packages make them.

    QFBENCH_TEST_DATA=FOLDER python -m studies.rivals

Both sides get the same sample of two real tables, and the same cap on epochs. It needs the extra
`rivals`, and takes about ten minutes on one core.
"""

import sys
from copy import deepcopy
from statistics import fmean

import numpy as np
import pandas as pd
import rtdl_num_embeddings as embeddings
import tabm
import torch
from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.preprocessing import OrdinalEncoder, QuantileTransformer
from torch import nn

from qfbench.core.monitor import Monitor
from qfbench.core.table import Schema
from qfbench.models.base import Setup
from qfbench.models.registry import model_spec
from qfbench.serving.frames import ColumnPlaces, UserTable
from qfbench.task.metrics import LOG_LOSS, MSE
from studies.summaries import table
from studies.tables import data_folder

METRICS = {"california": MSE, "adult": LOG_LOSS}
ROWS = {"train": 2048, "valid": 1000, "test": 5000}
SEEDS = {"mlp": 3, "realmlp": 1, "tabm": 1}
BATCH, EPOCHS, PATIENCE = 128, 30, 16


def sample(name):
    """Each split's frame and target."""
    splits = []
    for split, n_rows in ROWS.items():
        frame = pd.read_csv(data_folder() / "suite" / name / f"{split}.csv.gz")
        frame = frame.sample(n_rows, random_state=0, ignore_index=True).fillna("?")
        target = frame.pop("target")
        if METRICS[name] is LOG_LOSS:
            target = target == target.max()
        splits.append((frame, target.to_numpy(float)))
    return splits


def ours(model, metric, splits, seed):
    frame = splits[0][0]
    places, classes = ColumnPlaces.of(frame), ("0", "1") if metric is LOG_LOSS else ()
    names = (tuple(frame.columns[own]) for own in (places.numeric, places.categorical))
    schema = Schema("binary" if classes else "regression", *names, classes)
    train, valid, test = (UserTable(schema, x, places, np.arange(len(y)), y) for x, y in splits)
    steps = EPOCHS * ROWS["train"] // BATCH
    params = {} if model == "realmlp" else {"batch_size": BATCH, "max_steps": steps}
    spec = model_spec(model)
    fitted = spec.load_class()(Setup(schema, spec.defaults | params, seed, metric_name=metric.name))
    fitted.fit(train, valid, Monitor())
    return fitted.predict(test.chunk(0))


def their_realmlp(_, metric, splits, seed):
    (x, y), (valid_x, valid_y), (test_x, _) = splits
    options = {"random_state": seed, "n_threads": 1, "device": "cpu"}
    if metric is MSE:
        return RealMLP_TD_Regressor(**options).fit(x, y, valid_x, valid_y).predict(test_x)
    model = RealMLP_TD_Classifier(**options, val_metric_name="cross_entropy", use_ls=False)
    return model.fit(x, y, valid_x, valid_y).predict_proba(test_x)


class TheirMlp(nn.Module):
    def __init__(self, embedded, cardinalities):
        super().__init__()
        self.embedded, self.cardinalities = embedded, cardinalities
        width = embedded.get_output_shape().numel() + sum(cardinalities)
        blocks = tabm.MLPBackbone(d_in=width, n_blocks=2, d_block=512, dropout=0.1)
        self.layers = nn.Sequential(blocks, nn.Linear(512, 1))

    def forward(self, numbers, codes):
        columns = zip(codes.T if self.cardinalities else (), self.cardinalities, strict=True)
        hot = [nn.functional.one_hot(column, n) for column, n in columns]
        return self.layers(torch.cat([self.embedded(numbers).flatten(1), *hot], 1))[:, None]


def their_network(model, metric, splits, seed):
    """The packages have modules and no trainer. This loop follows the advice in their README."""
    torch.manual_seed(seed)
    (frame, y), (_, valid_y), _ = splits
    encoder = make_column_transformer(
        (
            QuantileTransformer(output_distribution="normal"),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
    ).fit(frame)
    n_numbers = frame.select_dtypes("number").shape[1]
    matrices = [torch.tensor(encoder.transform(x), dtype=torch.float32) for x, _ in splits]
    train, valid, test = ((x[:, :n_numbers], x[:, n_numbers:].long() + 1) for x in matrices)
    sizes = (train[1].max(0).values + 1).tolist()
    bins = embeddings.compute_bins(train[0], 48)
    embedded = embeddings.PiecewiseLinearEmbeddings(bins, 16, activation=False, version="B")
    network = TheirMlp(embedded, sizes)
    if model == "tabm":
        shape = {"n_num_features": n_numbers, "cat_cardinalities": sizes, "d_out": 1}
        network = tabm.TabM.make(**shape, num_embeddings=embedded)
    centre, unit = (y.mean(), y.std()) if metric is MSE else (0, 1)
    target = torch.tensor((y - centre) / unit, dtype=torch.float32)
    loss = nn.MSELoss() if metric is MSE else nn.BCEWithLogitsLoss()

    def outputs(rows, which):
        return network(rows[0][which], rows[1][which] if sizes else None)[..., 0]

    @torch.no_grad()
    def predict(rows):
        network.eval()
        found = torch.cat([outputs(rows, part) for part in torch.arange(len(rows[0])).split(512)])
        if metric is MSE:
            return found.mean(1).numpy() * unit + centre
        positive = found.sigmoid().mean(1).numpy()
        return np.column_stack([1 - positive, positive])

    optimizer = torch.optim.AdamW(network.parameters(), lr=2e-3, weight_decay=3e-4)
    best = np.inf, 0, None
    for epoch in range(EPOCHS):
        network.train()
        for batch in torch.randperm(len(y)).split(BATCH):
            optimizer.zero_grad()
            members = outputs(train, batch)
            loss(members, target[batch, None].expand_as(members)).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
        if (score := metric.score(valid_y, predict(valid))) < best[0]:
            best = score, epoch, deepcopy(network.state_dict())
        if epoch >= best[1] + PATIENCE:
            break
    network.load_state_dict(best[2])
    return predict(test)


def main():
    torch.set_num_threads(1)
    rows = [["Model", "Table", "Ours", "Its package", "Ratio"]]
    for model, n_seeds in SEEDS.items():
        for name, metric in METRICS.items():
            splits, theirs = sample(name), their_realmlp if model == "realmlp" else their_network
            own, other = (
                fmean(
                    metric.score(splits[2][1], fit(model, metric, splits, seed))
                    for seed in range(n_seeds)
                )
                for fit in (ours, theirs)
            )
            figures = f"{own:.4f}", f"{other:.4f}", f"{own / other:.3f}"
            rows.append([model, f"{name}, {metric.label}", *figures])
            print(*rows[-1], file=sys.stderr)
    print(table("Against their own packages", "Test scores. Below 1, ours is better.", rows))


if __name__ == "__main__":
    main()
