"""A whole model: preprocessing and a network. The estimators and the harness both use it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.monitor import Monitor
from qfbench.features.categories import Mode
from qfbench.features.preprocessing import Preprocessor, first_rows
from qfbench.features.target_scale import TargetScale
from qfbench.forest import feasibility
from qfbench.forest.network import Network
from qfbench.forest.node import Node
from qfbench.forest.paper import Forest
from qfbench.forest.plus import ForestPlus
from qfbench.forest.settings import SETTINGS, TRAINING_ONLY, Settings
from qfbench.forest.steps import Part
from qfbench.forest.target import Target, count_outputs
from qfbench.task.stopping import StoppingState
from qfbench.task.table import Rows, Schema, Table, count_rows
from qfbench.training.batches import Batches, Examples, PreparedChunks
from qfbench.training.prediction import predict_in_parts
from qfbench.training.tensor_file import TensorFile, damaged, write_tensors
from qfbench.training.trainer import Trainer

_START_ROWS = 1024
_PART_VALUES = 1 << 20


@dataclass(frozen=True)
class Recipe:
    model: str  # a key of SETTINGS
    settings: Settings
    seed: int = 0
    n_threads: int = 1
    encoding: Mode = "leak-free"


@dataclass
class Learner:
    recipe: Recipe
    preprocessor: Preprocessor
    target: Target
    network: Network
    progress: StoppingState

    @classmethod
    def fit(cls, recipe: Recipe, train: Table, valid: Table | None, monitor: Monitor) -> Self:
        settings, n_rows = recipe.settings, count_rows(train)
        feasibility.check_task(settings, train.schema)
        feasibility.check_memory(settings, train.schema, n_rows)
        with _torch_set_for(recipe):
            self = cls.start(recipe, train)
            width = self.preprocessor.width
            chunks = PreparedChunks(train, partial(self.examples, training=True), width)
            held_out = None
            if valid is not None:
                held_out = PreparedChunks(valid, self.examples, width, settings.validation_rows)
            trainer = Trainer(self.network, settings.for_rows(n_rows), self.target)
            batches = Batches(chunks, settings.batch_size, recipe.seed)
            self.progress = trainer.run(batches, held_out, monitor)
        self.network.release_memory()
        return self

    @classmethod
    def start(cls, recipe: Recipe, train: Table) -> Self:
        """Everything that is fitted on a sample, before the first step."""
        sample = first_rows(train)
        by_value = recipe.settings.ranks_values()
        preprocessor = Preprocessor.fit(train, sample, recipe.encoding, recipe.seed, by_value)
        target = Target.fit(train.schema, sample)
        generator = torch.Generator().manual_seed(recipe.seed)
        network = _build(recipe, preprocessor, train.schema, generator)
        self = cls(recipe, preprocessor, target, network, StoppingState())
        network.start_from_labels(self._labelled_parts(sample))
        inputs = preprocessor.transform(sample.take(slice(_START_ROWS)), recipe.n_threads, 0)
        network.start_from(torch.from_numpy(inputs), generator)
        network.shift_outputs(torch.from_numpy(target.prior(sample)).float())
        network.to(feasibility.choose_device(recipe.settings))
        return self

    def _labelled_parts(self, sample: Rows) -> Iterator[Part]:
        size = max(_START_ROWS, _PART_VALUES // self.preprocessor.width)
        for first in range(0, len(sample), size):
            rows = sample.take(slice(first, first + size))
            inputs, target, weight = self.examples(rows, first, training=True)
            signals = self.target.signals(target)
            yield torch.from_numpy(inputs), torch.from_numpy(signals), torch.from_numpy(weight)

    def examples(self, rows: Rows, first_row: int, training: bool = False) -> Examples:
        weight = np.ones(len(rows)) if rows.weight is None else rows.weight
        return Examples(
            self.preprocessor.transform(
                rows, self.recipe.n_threads, first_row if training else None
            ),
            self.target.scale.apply(rows.labels()),
            weight.astype(np.float32),
        )

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def kernel(self) -> str:
        trees = self.network.first_layer()[0]
        return "numba" if trees.engine.fused(trees.weights) else "torch"

    def on_threads(self, n_threads: int) -> Self:
        self.recipe = replace(self.recipe, n_threads=n_threads)
        self.network.set_engine(n_threads=n_threads)
        return self

    def predict(self, rows: Rows) -> NDArray[np.float64]:
        """(rows,) values in the target's units, or (rows, classes) probabilities."""
        schema = self.target.schema
        out = np.empty((len(rows), schema.n_classes) if schema.classes else len(rows))
        with _torch_set_for(self.recipe):
            inputs = self.preprocessor.transform(rows, self.recipe.n_threads)
            for part, members in predict_in_parts(self.network, inputs):
                out[part] = self.target.decode(members)
        return out

    def save(self, path: Path, extra: dict[str, Any] | None = None) -> None:
        """One file. `extra` is JSON of the caller's, which `load` gives back."""
        header = {
            "recipe": asdict(self.recipe) | {"settings": self.recipe.settings.model_dump()},
            "schema": asdict(self.target.schema),
            "target": [self.target.scale.centre, self.target.scale.unit],
            "steps": [self.progress.step, self.progress.best_step],
            "extra": extra or {},
        }
        tensors = {f"network.{name}": tensor for name, tensor in self.network.state_dict().items()}
        for name, array in self.preprocessor.arrays().items():
            tensors[f"preprocessing.{name}"] = torch.from_numpy(array.copy())
        write_tensors(path, header, tensors)

    @classmethod
    def load(cls, path: Path, device: str, n_threads: int) -> tuple[Self, dict[str, Any]]:
        file = TensorFile(path)

        def part(prefix: str) -> dict[str, torch.Tensor]:
            return {n.removeprefix(prefix): file[n] for n in file.names if n.startswith(prefix)}

        try:
            header, saved = file.header, file.header["recipe"]
            settings = SETTINGS[saved["model"]](**saved["settings"] | {"device": device})
            recipe = Recipe(**saved | {"settings": _portable(settings), "n_threads": n_threads})
            schema = Schema.from_json(header["schema"])
            arrays = {name: t.numpy().copy() for name, t in part("preprocessing.").items()}
            preprocessor = Preprocessor.from_arrays(schema, arrays)
            network = _build(recipe, preprocessor, schema, torch.Generator())
            network.load_state_dict(part("network."))
            target = Target(schema, TargetScale(*header["target"]))
            progress = StoppingState(*header["steps"])
        except InputError:
            raise
        except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
            raise damaged(path) from error
        network.to(feasibility.choose_device(recipe.settings))
        return cls(recipe, preprocessor, target, network, progress), header["extra"]


def _build(
    recipe: Recipe, preprocessor: Preprocessor, schema: Schema, generator: torch.Generator
) -> Network:
    kinds: dict[str, Callable[..., Network]] = {
        "forest": Forest,
        "forest-plus": partial(ForestPlus, n_continuous=preprocessor.n_continuous),
        "node": Node,
    }
    size = preprocessor.width, count_outputs(schema)
    settings = recipe.settings.model_dump(exclude=TRAINING_ONLY)
    with _torch_set_for(recipe):
        network = kinds[recipe.model](*size, generator=generator, **settings)
    return network.set_engine(n_threads=recipe.n_threads)


def _portable(settings: Settings) -> Settings:
    """A model trained in bf16 predicts in float32 on a machine that has none."""
    plain = settings.model_copy(update={"precision": "float32"})
    return settings if feasibility.has_bf16(feasibility.choose_device(plain)) else plain


@contextmanager
def _torch_set_for(recipe: Recipe) -> Iterator[None]:
    """Whatever the caller has set in torch is put aside, and put back.

    Beside the kernels torch gets one thread, as its idle ones would spin on their cores.
    """
    n_threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    torch.set_num_threads(recipe.n_threads if recipe.settings.kernel == "torch" else 1)
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(n_threads)
        torch.set_default_dtype(dtype)
