"""Plain torch modules on our trainer: what they share, the MLP, and a module of the user's own.

The MLP reads piecewise-linear embeddings (Gorishniy, Rubachev and Babenko, arXiv:2203.05556).
"""

import inspect
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from qfbench.core.errors import DamagedError, InputError, is_out_of_memory, suggestion
from qfbench.core.table import Floats
from qfbench.models.base import Fitted, Setup
from qfbench.models.on_trainer import TorchModel
from qfbench.training.module import TrainableModule
from qfbench.training.schedule import Weights
from qfbench.training.settings import MlpSettings, NetworkSettings, TrainingPlan

#: For each continuous input, its values at the training rows' quantiles, if they are known.
Quantiles = list[Floats | None]

_OUTERMOST_SHARE = 0.001
_TRIAL_ROWS = 3


class _NetworkModule(TrainableModule[NetworkSettings]):
    """`layers` give (rows, outputs) or, for an ensemble, (rows, members, outputs)."""

    def __init__(self, layers: nn.Module, seed: int) -> None:
        super().__init__()
        self.layers, self._seed = layers, seed

    def members(self, inputs: Tensor) -> Tensor:
        output: Tensor = self.layers(inputs)
        return output[:, None] if output.ndim == 2 else output

    def changing_buffers(self) -> Weights:
        return dict(self.named_buffers())

    def before_step(self, step: int) -> None:
        torch.manual_seed(self._seed + step * 1_000_003)  # the CPU's generator reads 32 bits

    def prediction_rows(self) -> int:
        return 128  # an ensemble multiplies them, and blocks past the cache are slow

    def predict_in_parts(self, inputs: Floats) -> Iterator[tuple[slice, Tensor]]:
        with _seeded(self._seed):  # some modules draw at random in eval mode too
            yield from super().predict_in_parts(inputs)


class NetworkModel(TorchModel[_NetworkModule]):
    """A network subclasses this with its `layers`."""

    libraries: tuple[str, ...] = ("torch",)
    file_name = "network.safetensors"
    settings_class: type[NetworkSettings] = NetworkSettings

    @abstractmethod
    def layers(self, settings: Any, width: int, quantiles: Quantiles, n_outputs: int) -> nn.Module:
        """The first inputs, one for each of `quantiles`, are continuous. The rest are 0 or 1."""

    def build(self, n_outputs: int, generator: torch.Generator) -> _NetworkModule:
        sizes = self.preprocessor.width, self.preprocessor.quantiles, n_outputs
        with _seeded(self.setup.seed):
            return _NetworkModule(self.layers(self.settings, *sizes), self.setup.seed)

    def given_settings(self) -> Any:
        own, training = self._split_params()
        return self._validated(own | training, "params")

    def _split_params(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The module's own, and those under `training` or named like `training.max_steps`."""
        params = dict(self.setup.params)
        training = params.pop("training", None) or {}
        if not isinstance(training, dict):
            raise InputError(f"params: training should hold `key: value` pairs, not {training!r}.")
        dotted = [key for key in params if key.startswith("training.")]
        return params, training | {key.removeprefix("training."): params.pop(key) for key in dotted}


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """The caller's own random numbers on the CPU go on as if nothing had been drawn."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class MlpModel(NetworkModel):
    name, settings_class = "mlp", MlpSettings

    def layers(self, settings: Any, width: int, quantiles: Quantiles, n_outputs: int) -> nn.Module:
        layers = nn.Sequential()
        if settings.d_embedding and quantiles:
            edges = [bin_edges(own, settings.n_bins) for own in quantiles]
            layers.append(Embedded(BinEmbeddings(edges, settings.d_embedding), len(edges)))
            width += len(edges) * (settings.d_embedding - 1)
        for _ in range(settings.n_blocks):
            linear = nn.Linear(width, width := settings.d_block)
            layers.extend([linear, nn.ReLU(), nn.Dropout(settings.dropout)])
        return layers.append(nn.Linear(width, n_outputs))


def bin_edges(quantiles: Floats | None, n_bins: int) -> Tensor:
    """The quantiles of a standard normal input. Where it has ties, it gets fewer bins."""
    shares = torch.linspace(0, 1, n_bins + 1)
    if quantiles is None:
        outermost = min(_OUTERMOST_SHARE, 0.5 / n_bins)
        return torch.special.ndtri(shares.clamp(outermost, 1 - outermost))
    values = torch.from_numpy(quantiles)
    inner = values[(torch.special.ndtr(values) - shares[1:-1, None]).abs().argmin(1)]
    return torch.cat([values[:1], inner, values[-1:]]).unique()


class BinEmbeddings(nn.Module):
    """(rows, features) -> (rows, features, d_embedding): a line, plus a rise within each bin.

    The rises start at 0, as in the TabM paper's version.
    """

    bins: Tensor  # (4, features, bins): the start, the width, and the least and greatest filling

    def __init__(self, edges: list[Tensor], d_embedding: int) -> None:
        super().__init__()
        bins = torch.zeros(4, len(edges), max(map(len, edges)) - 1)
        bins[1] = 1  # the bins that a feature lacks stay empty
        for feature, own in enumerate(edges):
            starts, widths, least, most = bins[:, feature, : len(own) - 1]
            starts[:], widths[:], most[:] = own[:-1], own.diff(), 1
            least[0], most[-1] = -torch.inf, torch.inf  # the outer bins have no outer edge
        self.register_buffer("bins", bins, persistent=False)
        line = torch.empty(2, len(edges), d_embedding).uniform_(-1, 1) * d_embedding**-0.5
        self.line = nn.Parameter(line)
        self.rises = nn.Parameter(torch.zeros(*bins.shape[1:], d_embedding))

    def forward(self, inputs: Tensor) -> Tensor:
        values, (starts, widths, least, most) = inputs[..., None], self.bins
        filled = ((values - starts) / widths).clamp(least, most)
        rises = torch.einsum("rfb,fbd->rfd", filled, self.rises)
        return rises + values * self.line[0] + self.line[1]


class Embedded(nn.Module):
    """Embeds the first `n_continuous` columns, and passes on the rest as they are."""

    def __init__(self, embeddings: nn.Module, n_continuous: int) -> None:
        super().__init__()
        self.embeddings, self._n_continuous = embeddings, n_continuous

    def forward(self, inputs: Tensor) -> Tensor:
        embedded = self.embeddings(inputs[:, : self._n_continuous]).flatten(1)
        return torch.cat([embedded, inputs[:, self._n_continuous :]], 1)


@torch.no_grad()
def _mixes_rows(module: nn.Module, width: int) -> bool:
    """Whether some rows' outputs change with the rows between them. It spoils the weights."""
    with _seeded(0):
        for parameter in filter(torch.is_floating_point, module.parameters()):
            parameter.add_(torch.randn_like(parameter), alpha=0.1)  # a branch may start at 0
        batch, changed = torch.randn(2, 32, width)
    changed[::2], changed[1::2] = batch[::2], changed[1::2] + 1

    def kept_outputs(rows: Tensor) -> Tensor:
        with _seeded(0):
            return torch.nan_to_num(module.eval()(rows.clone())[::2])

    first, again, other = map(kept_outputs, (batch, batch, changed))
    agrees = partial(torch.allclose, first, rtol=1e-4, atol=1e-6)
    return agrees(again) and not agrees(other)  # nothing shows in outputs that never repeat


class ModuleAdapter(NetworkModel):
    """A user's `torch.nn.Module`. The registry makes a subclass for each, with `wrapped`."""

    wrapped: ClassVar[type]

    def given_settings(self) -> Any:
        return self._validated(self._split_params()[1], "params.training")

    def check(self) -> None:
        super().check()
        settings, schema = self.given_settings(), self.setup.schema
        width = max(1, len(schema.numeric) + len(schema.categorical))  # encoding may add some
        if _mixes_rows(self.layers(settings, width, [], settings.n_outputs(schema)), width):
            raise InputError(
                f"{self.name}'s output for a row depends on the other rows of its batch, so test "
                "rows would help to predict each other. In eval mode, compute nothing across "
                "dimension 0: see to `batch_first`, and to BatchNorm's `track_running_stats`."
            )

    def layers(self, settings: Any, width: int, quantiles: Quantiles, n_outputs: int) -> nn.Module:
        """The module, once it has given the right shape for a few rows."""
        params = self._split_params()[0]
        self._refuse_unknown(params)
        contract = (
            f"It is built as {self.wrapped.__name__}(n_features, n_outputs, **params), and must "
            f"map (rows, n_features) to (rows, n_outputs): here ({_TRIAL_ROWS}, {width}) to "
            f"({_TRIAL_ROWS}, {n_outputs})."
        )
        fault = "cannot be built"
        try:
            module: nn.Module = self.wrapped(width, n_outputs, **params)
            fault = "fails on a batch"
            with torch.no_grad():  # this also gives lazy layers their sizes
                output = module.eval()(torch.zeros(_TRIAL_ROWS, width))
        except Exception as error:
            if is_out_of_memory(error):
                raise
            why = f"{type(error).__name__}: {error}"
            raise InputError(f"{self.name} {fault} ({why}). {contract}") from error
        found = tuple(output.shape) if isinstance(output, torch.Tensor) else type(output).__name__
        if found != (_TRIAL_ROWS, n_outputs):
            raise InputError(f"{self.name} returns {found}, which is the wrong shape. {contract}")
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise InputError(
                f"{self.name} has no parameters to train. Keep its layers in attributes or in an "
                f"nn.ModuleList, and not in a plain list. {contract}"
            )
        return module

    def _refuse_unknown(self, params: dict[str, Any]) -> None:
        accepted = list(inspect.signature(self.wrapped).parameters.values())[2:]
        if any(each.kind is each.VAR_KEYWORD for each in accepted):
            return
        names = [each.name for each in accepted]
        for key in params.keys() - set(names):
            cure = suggestion(key, [*names, "training"])
            if key in NetworkSettings.model_fields:
                cure = f"The trainer's parameters go under `training: {{{key}: ...}}`."
            raise InputError(f"unknown {self.wrapped.__name__} parameter {key!r}. {cure}")

    def finish(self, plan: TrainingPlan) -> Fitted:
        fitted = super().finish(plan)
        return replace(fitted, params=self._split_params()[0] | {"training": fitted.params})

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        try:
            return super().load(folder, setup)
        except DamagedError as error:
            if isinstance(error.__cause__, RuntimeError):  # the file is intact
                raise InputError(
                    f"the saved weights do not fit {cls.name} as it is now. Restore its code, "
                    "or train it again."
                ) from error
            raise
