"""From what the survey counted, and the user's flags, to the type of each column."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from qfbench.core.errors import InputError
from qfbench.data.importing.cells.basics import MAYBE_MISSING
from qfbench.data.importing.columns.survey import ColumnSurvey
from qfbench.data.importing.formats.raw import Remarks, quoted
from qfbench.data.importing.recipe import ColumnRecipe, Holds
from qfbench.task.table import Task

# With this share of numbers (or dates), the other cells are faults, and the user is asked.
_MOSTLY = 0.8
# With this share, the column is text, but the user hears of it.
_PARTLY = 0.2


@dataclass(frozen=True)
class ColumnTyper:
    surveys: Mapping[str, ColumnSurvey]
    declared_gaps: Collection[str]
    remarks: Remarks

    def column(
        self, name: str, *, categorical: bool = False, numeric: bool = False
    ) -> ColumnRecipe:
        survey = self.surveys[name]
        if numeric:
            if not survey.numbers:
                raise InputError(f"column {name!r} holds no number. Leave out --numeric {name!r}.")
            return self._numbers(name, lenient=True)
        holds = _holds(survey, share=1.0 if categorical else _MOSTLY)
        if holds == "numbers" and survey.zero_led and not survey.decimals.total():
            if not categorical:
                self._note_codes(name, "leading zeros")
            return self._text(name)
        if holds == "numbers" and not categorical and 2 * survey.long_integers > survey.filled:
            self._note_codes(name, "integers of 16 digits or more")
            categorical = True
        if holds == "text" or (categorical and survey.unit):
            if not categorical:
                self._warn_if_mixed(name)
            return self._text(name)
        if holds == "numbers" and not categorical:
            return self._numbers(name)
        return ColumnRecipe(
            name=name, holds=holds, categorical=categorical, has_clock=survey.has_clock
        )

    def target(self, name: str, task: Task | None, *, nominal: bool) -> ColumnRecipe:
        """Categorical for classes. Numbers may yet turn out to be two classes."""
        survey = self.surveys[name]
        if task == "regression":
            if survey.booleans == survey.filled:
                return ColumnRecipe(name=name, holds="booleans")
            if not survey.numbers:
                raise InputError(
                    f"--task regression needs numbers, and the target {name!r} holds text such "
                    f"as {quoted(min(survey.words))}. Leave out --task, or choose another --target."
                )
            return self._numbers(name)
        is_words = survey.numbers < survey.filled and len(survey.words) == 2
        few_with_unit = bool(survey.unit) and len(survey.words) <= 2
        holds = _holds(survey, _MOSTLY)
        if task or nominal or is_words or few_with_unit or holds == "booleans":
            return self.column(name, categorical=True)
        if holds in ("dates", "times"):
            raise InputError(
                f"the target {name!r} holds {holds}. Make numbers of them, such as days, "
                "or pass --task multiclass."
            )
        return self.column(name)

    def _numbers(self, name: str, *, lenient: bool = False) -> ColumnRecipe:
        unit = self.surveys[name].unit
        if unit:
            reading = "5% as 0.05" if unit == "%" else f"numbers in {unit}"
            self.remarks.note(f"column {name!r}: read {reading}")
        return ColumnRecipe(name=name, holds="numbers", unit=unit, lenient=lenient)

    def _text(self, name: str) -> ColumnRecipe:
        survey = self.surveys[name]
        widths = survey.integer_widths
        digits = min(widths) if survey.zero_led and len(widths) == 1 else 0
        doubtful = sorted(MAYBE_MISSING.intersection(survey.spelt_gaps) - set(self.declared_gaps))
        meant = [spelling for spelling in doubtful if self._is_meant(spelling, survey)]
        for spelling in doubtful:
            reading, flag = ("a value", "--gap") if spelling in meant else ("a gap", "--not-gap")
            self.remarks.note(
                f"column {name!r}: read {spelling!r} as {reading}; {flag}={spelling} changes that"
            )
        return ColumnRecipe(
            name=name, holds="text", categorical=True, digits=digits, not_gaps=meant
        )

    def _is_meant(self, spelling: str, survey: ColumnSurvey) -> bool:
        """Whether a word like NA or None is a value in a column of text."""
        if spelling in self._gaps_among_numbers or survey.numbers == survey.filled:
            return False
        return spelling != "NA" or survey.empty > 0 or survey.capital_codes == survey.filled

    @cached_property
    def _gaps_among_numbers(self) -> set[str]:
        """The file's writer is seen to spell a gap in these ways."""
        typed = [s for s in self.surveys.values() if s.filled and _holds(s, _MOSTLY) != "text"]
        return {spelling for survey in typed for spelling in survey.spelt_gaps}

    def _note_codes(self, name: str, sign: str) -> None:
        self.remarks.note(
            f"column {name!r} has {sign}, so it was read as codes; --numeric {name!r} changes that"
        )

    def _warn_if_mixed(self, name: str) -> None:
        survey = self.surveys[name]
        numbers = sum(survey.units.values())
        if numbers >= _PARTLY * survey.filled > 0:
            what = "numbers with different units" if len(survey.units) > 1 else "numbers and text"
            self.remarks.warn(
                f"column {name!r} holds {what}, and was read as categories. "
                f"--numeric {name!r} reads its numbers, and the rest as gaps."
            )
        elif survey.dates >= _PARTLY * survey.filled > 0:
            self.remarks.warn(
                f"column {name!r} holds dates and text, and was read as categories. "
                "Write its dates as 2024-01-31, and name what stands for a gap with --gap."
            )


def _holds(survey: ColumnSurvey, share: float) -> Holds:
    enough = max(1.0, share * survey.filled)
    if survey.numbers >= enough:
        return "numbers"
    if survey.dates >= enough:
        return "dates"
    if survey.times == survey.filled > 0:
        return "times"
    return "booleans" if survey.booleans == survey.filled > 0 else "text"
