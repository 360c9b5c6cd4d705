"""The parameters that all three forests have. Imports no torch."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import BaseModel, model_validator

from qfbench.forest.backends import BACKENDS
from qfbench.training.settings import Count, TrainingSettings

if TYPE_CHECKING:
    Kernel = str
else:
    Kernel = Literal["auto", *BACKENDS]
Selection = Literal["entmax", "dense"]
Precision = Literal["float32", "bf16"]

#: What a torch module does not take: its owner trains it, and moves it with `.to`.
TRAINING_ONLY = {
    *TrainingSettings.model_fields,
    *("snapshots", "average_decay", "rank_by_value", "orthogonal_steps", "leaf_pace"),
    *("cooldown", "crosses", "binary_logits"),
}


class _TreeSize(BaseModel):
    """A base of its own, so that these two come first wherever the parameters are listed."""

    n_trees: Count = 1024
    depth: Count = 5


class TreeSettings(TrainingSettings, _TreeSize):
    """What all three models have."""

    #: The settings that may be "auto", which is the same as leaving them out.
    follows_table: ClassVar[tuple[str, ...]] = ()

    precision: Precision = "float32"
    kernel: Kernel = "auto"

    @model_validator(mode="before")
    @classmethod
    def _without_auto(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in given.items() if k not in cls.follows_table or v != "auto"}

    @classmethod
    def of_module(cls, given: dict[str, Any]) -> Self:
        for name in TRAINING_ONLY & given.keys():
            raise TypeError(f"{name} is a matter of training. Give it to an estimator instead.")
        return cls(**given)

    def idle(self) -> dict[str, str]:
        """Each parameter that was changed although another makes it meaningless, and why."""
        return {
            name: why
            for name, why in self._unused().items()
            if getattr(self, name) != type(self).model_fields[name].default
        }

    def _unused(self) -> dict[str, str]:
        return {}
