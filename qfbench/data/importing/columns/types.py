"""From what the survey counted, and the user's flags, to the type of each column."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from qfbench.core.errors import InputError
from qfbench.core.progress import Progress
from qfbench.data.files.lines import quoted
from qfbench.data.importing.cells.basics import MAYBE_MISSING
from qfbench.data.importing.columns.survey import ColumnSurvey
from qfbench.data.importing.recipe import ColumnRecipe, Holds
from qfbench.task.table import Task

# With this share of numbers (or dates), the other cells are errors.
_MOSTLY = 0.8
# With this share, the column is text, but the user gets a warning.
_PARTLY = 0.2


@dataclass(frozen=True)
class ColumnTyper:
    surveys: Mapping[str, ColumnSurvey]
    nominal: Collection[str]  # the columns that the file itself declares as categories
    declared_missing: Collection[str]  # --missing
    progress: Progress

    def feature(self, name: str, *, categorical: bool, numeric: bool) -> ColumnRecipe:
        survey = self.surveys[name]
        if numeric:
            if not survey.numbers:
                raise InputError(f"column {name!r} holds no number. Leave out --numeric {name!r}.")
            return self._numbers(name, lenient=True)
        if categorical or (name in self.nominal and survey.booleans < survey.filled):
            return self.categories(name)
        return self._by_its_cells(name)

    def categories(self, name: str, share: float = 1.0) -> ColumnRecipe:
        """A column of nothing but numbers or dates has a category for each value, however spelt."""
        holds = _holds(survey := self.surveys[name], share)
        if holds == "text" or survey.unit or (holds == "numbers" and survey.has_padded_codes):
            return self._text(name)
        return ColumnRecipe(name=name, holds=holds, categorical=True, has_clock=survey.has_clock)

    def time(self, name: str, *, lenient: bool) -> ColumnRecipe:
        survey = self.surveys[name]
        if survey.numbers > survey.filled / 2:
            return ColumnRecipe(name=name, holds="numbers", unit=survey.unit, lenient=lenient)
        if survey.dates > survey.filled / 2:
            return ColumnRecipe(name=name, holds="dates")
        raise InputError(
            f"--time needs a column of dates or numbers, and {name!r} is not one. "
            "Write its dates as 2024-01-31, or choose another column."
        )

    def weight(self, name: str) -> ColumnRecipe:
        if not (survey := self.surveys[name]).numbers:
            raise InputError(
                f"--weight needs a column of numbers, and {name!r} holds none. Choose another."
            )
        return ColumnRecipe(name=name, holds="numbers", unit=survey.unit)

    def target(self, name: str, task: Task | None) -> ColumnRecipe:
        """Categorical for classes. Numbers may yet turn out to be two classes."""
        survey = self.surveys[name]
        if task == "regression":
            if survey.booleans == survey.filled:
                return ColumnRecipe(name=name, holds="booleans")
            if not survey.numbers:
                raise InputError(
                    f"--task regression needs numbers, and the target {name!r} holds text such "
                    f"as {quoted(min(survey.first_texts))}. Leave out --task, or choose another "
                    "--target."
                )
            return self._numbers(name)
        # Two labels are classes even where they pass for amounts: "0" and "1+", "5 kg" and "9 kg".
        n_texts = len(survey.first_texts)
        two_labels = (n_texts == 2 and survey.numbers < survey.filled) or (
            n_texts <= 2 and survey.unit
        )
        holds = _holds(survey, _MOSTLY)
        if task or name in self.nominal or two_labels or holds == "booleans":
            return self.categories(name)
        if holds in ("dates", "times"):
            raise InputError(
                f"the target {name!r} holds {holds}. Make numbers of them, such as days, "
                "or pass --task multiclass."
            )
        return self._by_its_cells(name)

    def _by_its_cells(self, name: str) -> ColumnRecipe:
        holds = _holds(survey := self.surveys[name], _MOSTLY)
        if holds == "text":
            self._warn_if_mixed(name)
            return self._text(name)
        if holds != "numbers":
            return ColumnRecipe(name=name, holds=holds, has_clock=survey.has_clock)
        if survey.has_padded_codes:
            self._note_codes(name, "leading zeros")
            return self._text(name)
        if survey.long_integers > survey.filled / 2:
            self._note_codes(name, "integers of 16 digits or more")
            return self.categories(name, share=_MOSTLY)
        return self._numbers(name)

    def _numbers(self, name: str, *, lenient: bool = False) -> ColumnRecipe:
        unit = self.surveys[name].unit
        if unit:
            reading = "5% as 0.05" if unit == "%" else f"numbers in {unit}"
            self.progress.note(f"column {name!r}: read {reading}")
        return ColumnRecipe(name=name, holds="numbers", unit=unit, lenient=lenient)

    def _text(self, name: str) -> ColumnRecipe:
        survey = self.surveys[name]
        widths = survey.integer_widths
        digits = min(widths) if survey.zero_led and len(widths) == 1 else 0
        doubtful = MAYBE_MISSING.intersection(survey.missing_spellings)
        values = []
        for word in sorted(doubtful.difference(self.declared_missing)):
            reading, flag = "a missing value", "--not-missing"
            if self._is_value(word, survey):
                reading, flag = "a value", "--missing"
                values.append(word)
            self.progress.note(
                f"column {name!r}: read {word!r} as {reading}; {flag}={word} changes that"
            )
        return ColumnRecipe(
            name=name, holds="text", categorical=True, digits=digits, not_gaps=values
        )

    def _is_value(self, word: str, survey: ColumnSurvey) -> bool:
        """Whether a word like NA or None is a value in a column of text."""
        if word in self._missing_among_numbers or survey.numbers == survey.filled:
            return False
        return word != "NA" or survey.empty > 0 or survey.capital_codes == survey.filled

    @cached_property
    def _missing_among_numbers(self) -> set[str]:
        """How the file spells a missing value in its columns that are not text."""
        typed = [s for s in self.surveys.values() if _holds(s, _MOSTLY) != "text"]
        return {spelling for survey in typed for spelling in survey.missing_spellings}

    def _note_codes(self, name: str, sign: str) -> None:
        self.progress.note(
            f"column {name!r} has {sign}, so it was read as codes; --numeric {name!r} changes that"
        )

    def _warn_if_mixed(self, name: str) -> None:
        survey = self.surveys[name]
        numbers = sum(survey.units.values())
        if numbers >= _PARTLY * survey.filled > 0:
            what = "numbers with different units" if len(survey.units) > 1 else "numbers and text"
            self.progress.warn(
                f"column {name!r} holds {what}, and was read as categories. "
                f"--numeric {name!r} reads its numbers, and the rest as missing values."
            )
        elif survey.dates >= _PARTLY * survey.filled > 0:
            self.progress.warn(
                f"column {name!r} holds dates and text, and was read as categories. "
                "Write its dates as 2024-01-31, and name missing values with --missing."
            )


def _holds(survey: ColumnSurvey, share: float) -> Holds:
    """What a column holds, if `share` of its cells is enough to call it numbers or dates."""
    enough = max(1.0, share * survey.filled)
    if survey.numbers >= enough:
        return "numbers"
    if survey.dates >= enough:
        return "dates"
    if survey.times == survey.filled > 0:
        return "times"
    return "booleans" if survey.booleans == survey.filled > 0 else "text"
