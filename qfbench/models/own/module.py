"""A user's `torch.nn.Module` behind the model contract."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import nn

from qfbench.core.errors import DamagedError, InputError, is_out_of_memory, suggestion
from qfbench.core.monitor import Monitor
from qfbench.core.table import Table
from qfbench.models.base import Fitted, Setup
from qfbench.models.defaults import NetworkSettings
from qfbench.models.neural.network import NetworkModel, Quantiles

_TRIAL_ROWS = 3


class ModuleAdapter(NetworkModel):
    wrapped: ClassVar[type]

    def given_settings(self) -> Any:
        return self._validated(self._split_params()[1], "params.training")

    def check(self) -> None:
        super().check()
        settings, schema = self.given_settings(), self.setup.schema
        width = max(1, len(schema.numeric) + len(schema.categorical))  # encoding may add some
        self.layers(settings, width, [], settings.n_outputs(schema))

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

    def fit(self, train: Table, valid: Table | None, monitor: Monitor) -> Fitted:
        fitted = super().fit(train, valid, monitor)
        return replace(fitted, params=self._split_params()[0] | {"training": fitted.params})

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        try:
            return super().load(folder, setup)
        except DamagedError as error:
            if isinstance(error.__cause__, RuntimeError):  # the file is intact
                raise InputError(
                    f"the saved weights do not fit {cls.name} as it is now. Restore its source, "
                    "or train it again."
                ) from error
            raise
