"""A layer of soft trees."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from qfbench.forest import equations
from qfbench.forest.kernels import LANES
from qfbench.forest.kernels.buffers import Buffers, aligned_zeros
from qfbench.forest.kernels.layout import Form, Update, view_of
from qfbench.forest.kernels.trees_function import Plan, TreesFunction
from qfbench.forest.settings import Kernel, Precision, Selection

# Very deep trees start from fewer rows, so that the start needs less memory than a step.
_LEAST_START_ROWS, _MOST_START_VALUES = 32, 1 << 22


@dataclass(frozen=True)
class Engine:
    """How a module computes. With no `n_threads`, the kernels take as many as torch has."""

    kernel: Kernel = "auto"
    precision: Precision = "float32"
    n_threads: int | None = None

    def fused(self, tensor: Tensor) -> bool:
        """Whether the Numba path takes this input."""
        able = tensor.device.type == "cpu" and tensor.dtype == torch.float32
        if self.kernel == "numba" and not able:
            raise ValueError("the numba kernel takes float32 on the CPU; use kernel 'torch'")
        return able and self.kernel != "torch" and tensor.numel() > 0

    @property
    def threads(self) -> int:
        return self.n_threads or torch.get_num_threads()


@dataclass(frozen=True)
class Shape:
    n_trees: int
    depth: int
    response_dim: int
    selection: Selection = "entmax"
    oblivious: bool = False

    @property
    def n_blocks(self) -> int:
        return math.ceil(self.n_trees / LANES)

    @property
    def n_gates(self) -> int:
        return self.depth if self.oblivious else int(2**self.depth) - 1


class Trees(nn.Module):
    """(rows, features) -> each tree's response (rows, trees, response_dim).

    Parameters are stored as the kernels want them, (blocks, ..., lanes): tree t is lane t % 16 of
    block t // 16, and `by_tree` gives the usual view. Lanes past the last tree count for nothing.

    `columns` (blocks, width) names the features that each block sees; by default, all.
    Inputs may also be (views, rows, features): each view then serves an equal run of blocks.
    """

    columns: Tensor | None

    def __init__(
        self, n_features: int, shape: Shape, engine: Engine, columns: Tensor | None = None
    ) -> None:
        super().__init__()
        self.n_features, self.shape, self.engine = n_features, shape, engine
        self.register_buffer("columns", columns)
        n_blocks, width = shape.n_blocks, n_features if columns is None else columns.shape[1]
        self.weights = _parameter(n_blocks, width, shape.n_gates, LANES)
        self.thresholds = _parameter(n_blocks, shape.n_gates, LANES)
        self.log_temperatures = _parameter(n_blocks, shape.n_gates, LANES) if self.entmax else None
        self.leaves = _parameter(n_blocks, 2**shape.depth, shape.response_dim, LANES)
        #: Set by the optimizer for one step, so that the backward pass updates `weights` in cache.
        self.update: Update | None = None
        self.memory = Buffers()

    @property
    def entmax(self) -> bool:
        return self.shape.selection == "entmax"

    def by_tree(self, blocked: Tensor) -> Tensor:
        """(blocks, ..., lanes) -> (trees, ...)."""
        return blocked.movedim(-1, 1).flatten(0, 1)[: self.shape.n_trees]

    def mixtures(self, blocks: slice = slice(None)) -> Tensor:
        """The matrix A of Eq. 2: (blocks, width, gates, lanes)."""
        weights = self.weights[blocks]
        return equations.entmax15(weights, dim=1) if self.entmax else weights

    def project(self, inputs: Tensor, blocks: slice = slice(None)) -> Tensor:
        """Ax: (blocks, rows, gates, lanes)."""
        half = self.engine.precision == "bf16"
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=half):
            if inputs.ndim == 3:
                n_blocks = self.shape.n_blocks
                seen = inputs[[view_of(b, len(inputs), n_blocks) for b in range(n_blocks)[blocks]]]
                product = torch.einsum("brf,bfgl->brgl", seen, self.mixtures(blocks))
            elif self.columns is None:
                product = torch.einsum("rf,bfgl->brgl", inputs, self.mixtures(blocks))
            else:
                seen = inputs[:, self.columns[blocks]]
                product = torch.einsum("rbf,bfgl->brgl", seen, self.mixtures(blocks))
        return product.to(inputs.dtype)

    def leaf_probabilities(self, inputs: Tensor) -> Tensor:
        """(rows, trees, leaves), by the plain path."""
        logits = equations.gate_logits(
            self.by_tree(self.project(inputs)).transpose(0, 1),
            self.by_tree(self.thresholds),
            None if self.log_temperatures is None else self.by_tree(self.log_temperatures),
        )
        gates = equations.entmoid15(logits) if self.shape.oblivious else logits.sigmoid()
        return equations.leaf_probabilities(gates, self.shape.depth, self.shape.oblivious)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.engine.fused(inputs):
            return self.by_tree(self.blocked(inputs)).transpose(0, 1)
        return equations.responses(self.leaf_probabilities(inputs), self.by_tree(self.leaves))

    def blocked(self, inputs: Tensor) -> Tensor:
        """The responses by the fused path, as (blocks, rows, response_dim, lanes)."""
        # The kernels check no bounds.
        views = inputs[None] if inputs.ndim == 2 else inputs
        if views.shape[2:] != (self.n_features,) or self.shape.n_blocks % len(views):
            raise ValueError(f"expected (rows, {self.n_features}), got {tuple(inputs.shape)}")
        columns = torch.empty(0, 0) if self.columns is None else self.columns
        if len(columns) and not 0 <= columns.min() <= columns.max() < self.n_features:
            raise ValueError(f"the blocks' columns must lie below {self.n_features}")
        plan = Plan(
            Form(columns.numpy().astype(np.uint32), self.entmax, self.shape.oblivious),
            self.memory,
            self.engine.threads,
            bf16=self.engine.precision == "bf16",
            keep_gates=torch.is_grad_enabled(),
            update=self.update,
        )
        temperatures = self.log_temperatures if self.entmax else self.thresholds.detach()[:0]
        parameters = self.weights, self.thresholds, temperatures, self.leaves
        responses: Tensor = TreesFunction.apply(plan, views, *parameters)
        return responses

    @torch.no_grad()
    def randomise(self, leaf_deviation: float, generator: torch.Generator | None) -> None:
        """A start that suits standardised inputs. `start_from` fits it to real ones."""
        if self.entmax:
            self.weights.uniform_(0, 1, generator=generator)
        else:
            self.weights.normal_(0, self.weights.shape[1] ** -0.5, generator=generator)
        self.leaves.normal_(0, leaf_deviation, generator=generator)

    @torch.no_grad()
    def start_from(
        self, inputs: Tensor, spread: float | Literal["range"], generator: torch.Generator | None
    ) -> None:
        """Put each threshold at a random quantile of its gate's projection of `inputs`, and scale.

        Afterwards the logits have the standard deviation `spread`; with "range" they reach 1.
        """
        n_rows = max(_LEAST_START_ROWS, _MOST_START_VALUES // self.thresholds[0].numel())
        inputs = inputs[..., :n_rows, :]
        for block in range(self.shape.n_blocks):
            projections = self.project(inputs, slice(block, block + 1))[0]
            rows = torch.randint(len(projections), (1, *projections.shape[1:]), generator=generator)
            thresholds = projections.gather(0, rows.to(inputs.device))[0]
            if spread == "range":
                temperatures = (projections - thresholds).abs().amax(0)
            else:
                centred = projections - projections.mean(0)
                temperatures = centred.square().mean(0).sqrt() / spread
            temperatures[temperatures < 1e-4] = 1  # the gate sees constant inputs only
            if self.log_temperatures is None:
                self.weights[block] /= temperatures
                thresholds /= temperatures
            else:
                self.log_temperatures[block] = temperatures.log()
            self.thresholds[block] = thresholds


def feature_subsets(
    n_features: int, fraction: float, n_blocks: int, generator: torch.Generator | None
) -> Tensor | None:
    """A random set of features for each block: (blocks, width), or None if that is all of them."""
    width = subset_width(n_features, fraction)
    if width == n_features:
        return None
    order = torch.rand(n_blocks, n_features, generator=generator).argsort(1)
    return order[:, :width].sort(1).values


def subset_width(n_features: int, fraction: float) -> int:
    return max(1, round(n_features * fraction))


def _parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.from_numpy(aligned_zeros(*shape)))
