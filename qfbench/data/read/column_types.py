"""What each column holds: the rules that lead from its survey, and the flags, to its type."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from qfbench.core.errors import InputError
from qfbench.core.monitor import Progress
from qfbench.core.table import Task
from qfbench.core.wording import listed
from qfbench.data.read import cells
from qfbench.data.read.input_file import RawTable, quoted
from qfbench.data.read.recipe import ColumnRecipe, Holds
from qfbench.data.read.survey import MOST_TEXTS, ColumnSurvey

#: With this share of numbers (or dates), a column's other cells are errors.
_MOSTLY = 0.8
#: With this share, a column of text gets a warning.
_PARTLY = 0.2
_FEW_VALUES, _FEW_WORDS = 12, 8
_ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|key|idx|no|nr|number|row)|(row.?)?index)|.*[a-z]I[Dd]")
_TIME_NAME = re.compile(r"(?i)(.*[ _.-])?(year|month|week|day|hour|date|time|timestamp|ts|age)s?")
_CALENDAR = re.compile(r"(1[7-9]|20)\d\d((0[1-9]|1[0-2])([0-2]\d|3[01])?)?(\.0)?")  # 2024, 20240131
_FEWEST_IDS, _MOST_REPEATED, _SMALL_TABLE = 20, 0.08, 200
_CODE = re.compile(r"(?![<>≤≥~]).*0.*|[A-Z]")  # of a survey's words, whose digits are 0
#: Dates that pass for numbers, and do not sort as time does: 1312024, 12.2023.
_YEAR_LAST = re.compile(r"\d{1,4}\.?(19|20)\d\d")
#: Where case can carry the meaning: m and M, Co and CO, the genotypes AaBb and AABB.
_CASE_MATTERS = re.compile(r"(?!no)[a-z]{1,2}|(?:([a-z])\1)+")


@dataclass(frozen=True)
class ColumnTyper:
    """The rules: from what the surveys counted, and the user's flags, to each column's type."""

    surveys: Mapping[str, ColumnSurvey]
    table: RawTable  # the main file, which may declare types
    declared_missing: Collection[str]  # --missing
    progress: Progress

    def feature(self, name: str, *, categorical: bool, numeric: bool) -> ColumnRecipe:
        survey = self.surveys[name]
        if numeric:
            if not survey.numbers:
                raise InputError(f"column {name!r} holds no number. Leave out --numeric {name!r}.")
            return self._numbers(name, lenient=True)
        if categorical or (name in self.table.nominal and survey.booleans < survey.filled):
            return self.categories(name)
        return self._with_aliases(self._by_its_cells(name), verbatim=False)

    def categories(self, name: str, share: float = 1.0) -> ColumnRecipe:
        """A column of nothing but numbers or dates has a category for each value, however spelt."""
        holds = _holds(survey := self.surveys[name], share)
        are_versions = name in self.table.strings and survey.integers < survey.filled  # 1.1, 1.10
        are_codes = holds == "numbers" and (survey.has_padded_codes or are_versions)
        if holds == "text" or survey.unit or are_codes:
            return self._text(name)
        return ColumnRecipe(name=name, holds=holds, categorical=True, has_clock=survey.has_clock)

    def time(self, name: str, *, lenient: bool) -> ColumnRecipe:
        survey = self.surveys[name]
        if survey.dates > survey.filled / 2:
            return self._moments(name, "dates")
        may_be_dates = survey.has_padded_codes or all(map(_YEAR_LAST.fullmatch, survey.first_texts))
        if survey.numbers > survey.filled / 2 and (lenient or not may_be_dates):
            return ColumnRecipe(name=name, holds="numbers", unit=survey.unit, lenient=lenient)
        cure = f"pass --numeric {name!r} if it grows with time" if survey.numbers else ""
        raise InputError(
            f"--time needs a column of dates or numbers, and {name!r} is not one. "
            f"Write its dates as 2024-01-31, or {cure or 'choose another column'}."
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
        holds = _holds(survey, _MOSTLY)
        # Two values are classes even where they pass for amounts: "0" and "1+", "5 kg" and "9 kg".
        two_classes = len(survey.first_texts) <= 2 and (survey.unit or survey.words)
        if name in self.table.nominal:
            return self.categories(name)
        if task or two_classes or holds == "booleans" or _has_few_categories(name, survey):
            return self._with_aliases(self.categories(name), verbatim=True)
        if holds in ("dates", "times"):
            raise InputError(
                f"the target {name!r} holds {holds}. Make numbers of them, such as days, "
                "or pass --task multiclass."
            )
        return self._with_aliases(self._by_its_cells(name), verbatim=True)

    def _by_its_cells(self, name: str) -> ColumnRecipe:
        holds = _holds(survey := self.surveys[name], share=1.0)
        if holds == "text" and _has_measurements(survey):  # the cells that do not fit are errors
            holds = _holds(survey, share=0.0)
        elif name not in self.table.strings and not _has_few_categories(name, survey):
            holds = _holds(survey, _MOSTLY)
        if holds == "text":
            self._warn_if_mixed(name)
            return self._text(name)
        if holds != "numbers":
            return self._moments(name, holds)
        if survey.has_padded_codes:
            sign = "leading zeros"
        elif survey.long_integers > survey.filled / 2:
            sign = "integers of 16 digits or more"
        elif name in self.table.strings and survey.integers == survey.filled:
            sign = "the type text"
        else:
            return self._numbers(name)
        self.progress.note(
            f"column {name!r} has {sign}, so it was read as codes; --numeric {name!r} changes that"
        )
        return self.categories(name, share=_MOSTLY)

    def _moments(self, name: str, holds: Holds) -> ColumnRecipe:
        has_clock, zoned = self.surveys[name].has_clock, self.surveys[name].zoned > 0
        return ColumnRecipe(
            name=name, holds=holds, has_clock=has_clock, zoned=zoned, first_year=None
        )

    def _with_aliases(self, column: ColumnRecipe, *, verbatim: bool) -> ColumnRecipe:
        """Among a few categories, Yes is yes. With `verbatim`, 1.0 has not become 1 already."""
        texts = pa.array(self.surveys[column.name].first_texts, pa.string())
        if column.holds != "text" or len(texts) >= MOST_TEXTS:
            return column
        spelt = cells.spell_texts(texts, column.digits).to_pylist()
        given = cells.tidy_texts(texts).to_pylist() if verbatim else spelt
        first: dict[str, str] = {}
        keys = [text.lower() for text in spelt]
        if cells.BOOLEANS.keys() >= set(keys):  # true is 1
            keys = [str(cells.BOOLEANS[key]) for key in keys]
        pairs = zip(given, keys, strict=True)
        for text, key in sorted(pairs, key=lambda pair: (len(pair[0]), pair[0].swapcase())):
            if (usual := first.setdefault(key, text)) != text and not _CASE_MATTERS.fullmatch(key):
                column.aliases[text] = usual
        if column.aliases:
            readings = (f"{quoted(text)} as {quoted(one)}" for text, one in column.aliases.items())
            self.progress.note(f"column {column.name!r}: read {listed(readings)}")
        return column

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
        doubtful = cells.MAYBE_MISSING.intersection(survey.missing_spellings)
        values = []
        for word in sorted(doubtful.difference(self.declared_missing)):
            reading, flag = "a missing value", "--not-missing"
            if self._is_value(word, name):
                reading, flag = "a value", "--missing"
                values.append(word)
            self.progress.note(
                f"column {name!r}: read {word!r} as {reading}; {flag}={word} changes that"
            )
        return ColumnRecipe(
            name=name, holds="text", categorical=True, digits=digits, not_missing=values
        )

    def _is_value(self, word: str, name: str) -> bool:
        """Whether a word like NA or None is a value in a column of text."""
        if (survey := self.surveys[name]).numbers == survey.filled:
            return False
        if survey.empty or name in self.table.strings:
            return True  # the column has another way to say that a value is missing
        among_numbers = self._missing_among_numbers[word]
        if word == "NA":  # R's word for it, or Namibia
            return not among_numbers and survey.capital_codes == survey.filled
        spellings = survey.missing_spellings
        return len(spellings) > 1 or spellings[word] > 5 * among_numbers

    @cached_property
    def _missing_among_numbers(self) -> Counter[str]:
        """How often the columns that are not text spell a missing value in each way."""
        typed = [s for s in self.surveys.values() if _holds(s, _MOSTLY) != "text"]
        return sum((survey.missing_spellings for survey in typed), Counter[str]())

    def _warn_if_mixed(self, name: str) -> None:
        survey = self.surveys[name]
        if survey.units.total() >= _PARTLY * survey.filled > 0:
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


def why_unusable(column: ColumnRecipe, survey: ColumnSurvey) -> str | None:
    """A value that no other row shares tells a model nothing but the order of the file."""
    n_cells, n_repeats, n_distinct = survey.repeats.count()
    is_unique = n_repeats <= _MOST_REPEATED * n_cells and n_distinct >= _MOSTLY * survey.filled
    if n_cells < _FEWEST_IDS or not is_unique:
        return None
    if column.categorical:
        n_sentences = sum(len(text.split()) > 3 for text in survey.first_texts)
        return "free text is not read" if 2 * n_sentences > len(survey.first_texts) else "an id"
    if survey.integers < survey.filled:
        return None
    if _ID_NAME.fullmatch(name := column.name):
        return "an id"
    some = (*survey.first_texts, str(survey.highest))
    is_sorted_and_small = not survey.falls and survey.filled < _SMALL_TABLE
    are_doses = is_sorted_and_small and survey.step > 1
    if are_doses or _TIME_NAME.fullmatch(name) or all(map(_CALENDAR.fullmatch, some)):
        return None
    density = survey.filled / (survey.highest - survey.lowest + 1)
    if is_sorted_and_small and density < 0.5:
        raise InputError(
            f"column {name!r} rises in every row, as an id does, and as a measurement does in a "
            f"sorted table. Pass --drop {name!r} for an id, or --numeric {name!r} to keep it."
        )
    # Measurements may all differ too. But in a narrow range some would coincide by chance.
    by_chance = n_cells * (1 + np.expm1(-density) / density)
    return "an id" if not survey.falls or 3 * n_repeats + 6 < by_chance else None


def _holds(survey: ColumnSurvey, share: float) -> Holds:
    """What a column holds, if `share` of its cells is enough to call it numbers, dates or times."""
    counts: dict[Holds, int] = {"numbers": survey.numbers, "dates": survey.dates}
    counts["times"] = survey.times
    commonest = max(counts, key=counts.__getitem__)
    if counts[commonest] >= max(1.0, share * survey.filled):
        return commonest
    return "booleans" if survey.booleans == survey.filled > 0 else "text"


def _has_few_categories(name: str, survey: ColumnSurvey) -> bool:
    """Such as 1, 2, 3, 4 and 5+. One odd cell is a slip, and the column's name a second header."""
    n_odd = survey.filled - max(survey.numbers, survey.dates, survey.times)
    few = len(survey.first_texts) <= min(_FEW_VALUES, survey.filled / 2)
    return few and n_odd > 1 and name not in survey.first_texts


def _has_measurements(survey: ColumnSurvey) -> bool:
    """Many values and a few words, such as unknown or <5, but no codes, such as V27 or X."""
    few_words = len(survey.words) + len(survey.units) <= _FEW_WORDS
    has_codes = any(map(_CODE.fullmatch, survey.words))
    return len(survey.first_texts) - len(survey.words) > _FEW_VALUES and few_words and not has_codes
