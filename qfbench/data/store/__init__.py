"""Prepared data sets: DATA_DIR/prepared/NAME/{train,valid,test}.parquet and manifest.json.

This package's own names are for reading, and import little, as they count in every run's peak
memory. To write a data set, see `qfbench.data.store.writer`.
"""

from qfbench.data.store.manifest import (
    SPLITS,
    Manifest,
    Origin,
    SplitName,
    check_name,
    is_prepared,
    prepared_names,
)
from qfbench.data.store.reader import Dataset, Split, open_dataset

__all__ = [
    "SPLITS",
    "Dataset",
    "Manifest",
    "Origin",
    "Split",
    "SplitName",
    "check_name",
    "is_prepared",
    "open_dataset",
    "prepared_names",
]
