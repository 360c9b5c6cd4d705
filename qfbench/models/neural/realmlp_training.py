"""pytabkit's own training of RealMLP, validated by our metric and fitted into our time."""

import logging
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pytorch_lightning as lightning
import torch
from pytabkit.models.alg_interfaces.base import InterfaceResources, SplitIdxs
from pytabkit.models.data.data import DictDataset
from pytabkit.models.training.lightning_modules import TabNNModule
from pytorch_lightning.plugins.environments import LightningEnvironment

from qfbench.task.stopping import Stopper

# Until this share of the time has gone, a slow start would pass for a shortage of time.
_LEAST_SHARE_OF_TIME = 0.05


class RealMlpModule(TabNNModule):
    """The first `n_train` rows of `rows` train, and the rest validate."""

    def __init__(
        self, config: dict[str, Any], rows: DictDataset, n_train: int, seed: int, device: str
    ) -> None:
        super().__init__(**config, use_best_epoch=False)  # we keep the best ourselves
        self._device_name = device
        numbers = torch.arange(rows.n_samples)[None]
        own_seed = int(np.random.RandomState(seed).randint(2**31 - 1))  # as pytabkit derives it
        split = SplitIdxs(numbers[:, :n_train], numbers[:, n_train:], None, seed, [own_seed], 0)
        resources = InterfaceResources(torch.get_num_threads(), [] if device == "cpu" else [device])
        self.compile_model(rows.to(device), [split], resources)

    def tensors(self) -> dict[str, torch.Tensor]:
        """All that was fitted: the network's weights, and the statistics of its inputs."""
        both = torch.nn.ModuleDict({"inputs": self.creator.static_model, "network": self.model})
        return dict(both.state_dict())

    def restore(self, tensors: Callable[[str], torch.Tensor]) -> None:
        for name, tensor in self.tensors().items():
            tensor.copy_(tensors(name))

    def learn(self, stopper: Stopper, scores: Callable[[torch.Tensor], list[float]]) -> None:
        """A step is an epoch. `scores` takes the outputs for the validation rows."""
        self._stopper, self._scores = stopper, scores
        self._seconds, self._started = stopper.monitor.seconds_left(), time.monotonic()
        self._best: dict[str, torch.Tensor] = {}
        gpu = torch.device(self._device_name)
        logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
        with warnings.catch_warnings(action="ignore"):  # Lightning's advice on its own set-up
            trainer = lightning.Trainer(
                accelerator=gpu.type,
                devices=1 if gpu.type == "cpu" else [gpu.index or 0],
                callbacks=self.create_callbacks(),
                max_epochs=stopper.most_steps,
                num_sanity_val_steps=0,
                barebones=True,
                plugins=[LightningEnvironment()],  # never SLURM's
            )
            trainer.fit(self, self.train_dl, self.val_dl)
        stopper.finish()
        self.to(self._device_name).restore(self._best.__getitem__)

    def to(self, *arguments: Any, **options: Any) -> "RealMlpModule":
        super().to(*arguments, **options)  # which returns nothing
        return self

    def on_train_batch_end(self, *_: Any) -> None:
        """Its rates end at 0. Where time is short, the schedule follows the clock to get there."""
        if self._seconds:
            share = (time.monotonic() - self._started) / self._seconds
            if share > _LEAST_SHARE_OF_TIME:
                by_clock = min(share, 1) * self.progress.max_epochs
                self.progress.epoch_float = max(self.progress.epoch_float, by_clock)
        if self._stopper.monitor.out_of_time() or self._stopper.monitor.interrupted():
            self.trainer.should_stop = True  # it validates first

    def on_validation_epoch_end(self) -> None:
        self.model.train()
        self.progress.epoch += 1
        outputs = self._postprocess_ens_pred(torch.cat(self.val_preds, -2))[0]
        self.trainer.should_stop |= not self._stopper.goes_on(*self._scores(outputs))
        if self._stopper.kept_step == self._stopper.state.step:
            self._best = {name: tensor.clone() for name, tensor in self.tensors().items()}

    def outputs(self, rows: DictDataset) -> torch.Tensor:
        """(rows, outputs)."""
        batches = self.get_predict_dataloader(rows.to(self._device_name))
        return torch.cat([self.predict_step(batch, 0)[0] for batch in batches])
