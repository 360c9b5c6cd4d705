"""A search space: for each parameter, a list of choices or a range."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, PlainValidator, model_validator

from qfbench.core.validation import validated


class Range(BaseModel):
    """From `low` to `high`, both included. Whole numbers if both are written as such."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.low >= self.high:
            raise ValueError(
                f"the range from {self.low:g} to {self.high:g} is empty. Put low below high."
            )
        if self.log and self.low <= 0:
            raise ValueError(f"a log range must begin above 0, not at {self.low:g}.")
        return self


class WholeRange(Range):
    low: int
    high: int


def _dimension(value: Any) -> Range | list[Any]:
    if isinstance(value, dict):
        whole = all(isinstance(value.get(end), int) for end in ("low", "high"))
        return validated(WholeRange if whole else Range, value, "bad range")
    if not isinstance(value, list) or not value:
        raise ValueError(
            f"{value!r} leaves nothing to search. Give choices, as in [4, 5, 6], or a range, "
            "as in {low: 1e-4, high: 1e-2, log: true}."
        )
    return value


Space = dict[str, Annotated[Range | list[Any], PlainValidator(_dimension)]]


def parse_space(value: dict[str, Any]) -> Space:
    return {key: _dimension(dimension) for key, dimension in value.items()}
