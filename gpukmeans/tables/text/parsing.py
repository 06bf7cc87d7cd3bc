"""Reading a whole column as numbers or times. Its cells together settle what one leaves open."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from gpukmeans.numerics.types import HostArray
from gpukmeans.tables import cells, times
from gpukmeans.tables.cells import Coded, Notation, Numbers
from gpukmeans.tables.text import amounts, dates, shapes
from gpukmeans.tables.text.amounts import Amount
from gpukmeans.tables.text.dates import Layout
from gpukmeans.tables.text.shapes import Shape

SAMPLED_VALUES = 1000
DATE_KINDS = ("date", "datetime")
SERIAL_REACH = 10 * 365 * times.DAY  # beyond the column's dates
SHARES = ("%", "‰")  # a bare number beside "5%" could be meant as 0.05 or as 5


@dataclass(frozen=True)
class Conventions:
    """What is known from outside the column."""

    decimal: str | None = None
    dayfirst: bool | None = None
    # Only called for a column that cannot settle its own mark, since it reads the others.
    mark_of_table: Callable[[], str | None] = lambda: None


class Fitted(NamedTuple):
    kind: str
    notation: Notation


class Form(NamedTuple):
    kind: str = "numeric"
    zone: str | None = None
    unit: str = ""


class Ambiguity(NamedTuple):
    cause: Literal["decimal", "order", "other order"]  # the last is against `dayfirst`
    indices: HostArray  # of the values that show it


@dataclass(frozen=True)
class Parsed:
    """The arrays have an entry for each distinct value of `cells`."""

    cells: Coded
    numbers: HostArray
    is_unparsable: HostArray  # or of another kind or unit than the column
    kind: str
    zone: str | None
    notation: Notation
    ambiguity: Ambiguity | None

    @property
    def is_complete(self) -> bool:
        return self.ambiguity is None and not self.is_unparsable.any()

    def per_row(self, missing_words: tuple[str, ...] = ()) -> Numbers:
        values = np.append(np.where(self.is_unparsable, np.nan, self.numbers), np.nan)
        return Numbers(values[self.cells.codes], self.kind, self.zone, missing_words, self.notation)


@dataclass(frozen=True)
class MarkEvidence:
    """What some cells say of the decimal mark. Each entry is a column's name and a cell."""

    proofs: dict[str, tuple[Hashable, str]]  # by mark
    ambiguous: list[tuple[Hashable, str]]  # such as "1,234"

    @classmethod
    def of(cls, columns: Mapping[Hashable, Iterable[str]]) -> "MarkEvidence":
        found = cls({}, [])
        for name, texts in columns.items():
            for text in texts:
                amount = amounts.match(text)
                if amount is None or dates.match(text):
                    continue
                if len(amount.marks) == 1:
                    found.proofs.setdefault(amount.marks, (name, text))
                elif set(".,") & set(amount.numeral(text)):
                    found.ambiguous.append((name, text))
        return found

    @property
    def mark(self) -> str | None:
        return next(iter(self.proofs)) if len(self.proofs) == 1 else None

    @property
    def customary_mark(self) -> str | None:
        """Without proof, "$1,200" is still no dollar and twenty cents."""
        with_commas = (amounts.match(text) for _, text in self.ambiguous if "," in text)
        is_point = any(each and each.unit in amounts.POINT_CURRENCIES for each in with_commas)
        return "." if is_point and not self.proofs else None


def parse(
    coded: Coded, conventions: Conventions, fitted: Fitted | None = None, words: Iterable[str] = ()
) -> Parsed:
    """`fitted` tells how a fit read the same column, and `words` count as missing."""
    coded = cells.without_placeholders(coded, tuple(words))
    values = texts = coded.values
    if set(map(type, values)) != {str}:
        texts = [value if isinstance(value, str) else "" for value in values]
    as_dates: list[tuple[Shape, Layout]] = []
    as_amounts: list[tuple[Shape, Amount]] = []
    others: list[int] = []
    for shape in shapes.group(texts):
        layout = dates.match(shape.example)
        # Python's own reading of ISO 8601 keeps the offset as the column's time zone.
        if layout and not (layout.zone and times.to_seconds(shape.example)):
            as_dates.append((shape, layout))
        elif not layout and (amount := amounts.match(shape.example)):
            as_amounts.append((shape, amount))
        else:
            others += shape.indices.tolist()

    numbers, forms = np.full(len(values), np.nan), list[tuple[Form, Any]]()
    earlier = fitted.notation if fitted else Notation()
    mark, open_mark = _decimal_mark(as_amounts, conventions, earlier.decimal)
    has_magnitudes = fitted or any(each.power and not each.may_be_code for _, each in as_amounts)
    for shape, amount in as_amounts:
        # Spreadsheets and programs write plain numbers with a point, whatever the locale.
        own_mark = mark if mark and mark in amount.marks else "."
        is_plain = own_mark == mark or mark is None or "," not in shape.example
        if own_mark in amount.marks and is_plain and (has_magnitudes or not amount.may_be_code):
            numbers[shape.indices] = amounts.read(shape, amount, own_mark, texts)
            forms.append((Form(unit=amount.unit), shape.indices))
    order, open_order = _order(as_dates, conventions.dayfirst, earlier.order)
    for shape, layout in as_dates:
        numbers[shape.indices] = dates.read(shape, layout, order)
    is_duration = (fitted and fitted.kind == "duration") or any(
        layout.kind == "duration" or (numbers[shape.indices] >= times.DAY).any()
        for shape, layout in as_dates
        if "year" not in layout.spans
    )
    for shape, layout in as_dates:
        kind = "duration" if layout.kind == "time" and (is_duration or order == "ms") else None
        forms.append((Form(kind or layout.kind, layout.zone), shape.indices))
    forms += _read_singly(values, others, numbers)
    forms = _with_serials(forms, numbers, bool(fitted and fitted.kind in DATE_KINDS))

    usual, is_usual = _usual_form(forms, numbers, earlier.unit if fitted else None)
    is_numeric = usual.kind == "numeric"
    notation = Notation(mark, usual.unit) if is_numeric else Notation(order=order)
    ambiguity = open_mark if is_numeric else open_order
    return Parsed(coded, numbers, ~is_usual, usual.kind, usual.zone, notation, ambiguity)


def is_numeral(text: str) -> bool:
    """Whether a person would take this one cell for a number or a time."""
    unit = _unit_of(text)
    return unit is not None and (not unit or amounts.is_common_unit(unit))


def looks_numeric(values: list[Any]) -> bool:
    """Whether a person would take most of these distinct values for numbers or times."""
    sample = [
        v for v in values[:: len(values) // SAMPLED_VALUES + 1] if v not in cells.PLACEHOLDERS
    ]
    texts = [value for value in sample if isinstance(value, str)]
    units = Counter("" for v in sample if not isinstance(v, str) and cells.to_number(v))
    masked = (text.encode(errors="replace").translate(shapes.MASK) for text in texts)
    examples: dict[bytes, str] = {}
    for text, count in Counter(map(examples.setdefault, masked, texts)).items():
        if (unit := _unit_of(text)) is not None:
            units["" if amounts.is_common_unit(unit) else unit] += count
    return 2 * (units.pop("", 0) + max(units.values(), default=0)) > len(sample)


def examples(values: list[Any]) -> list[str]:
    """Return a cell of each shape, which say all that the column can say of its marks."""
    return [shape.example for shape in shapes.group([v for v in values if isinstance(v, str)])]


def _unit_of(text: str) -> str | None:
    if cells.to_number(text) or dates.match(text):
        return ""
    amount = amounts.match(text)
    return None if amount is None else amount.unit


def _decimal_mark(
    found: list[tuple[Shape, Amount]], conventions: Conventions, fitted: str | None
) -> tuple[str | None, Ambiguity | None]:
    if conventions.decimal:
        return conventions.decimal, None
    evidence = MarkEvidence.of({None: (shape.example for shape, _ in found)})
    if evidence.proofs or not evidence.ambiguous:
        return evidence.mark, None
    if mark := conventions.mark_of_table() or fitted or evidence.customary_mark:
        return mark, None
    unsure = {text for _, text in evidence.ambiguous if not is_plainly_a_point(text)}
    indices = [shape.indices for shape, _ in found if shape.example in unsure]
    return (None, Ambiguity("decimal", np.concatenate(indices))) if indices else (".", None)


def is_plainly_a_point(text: str) -> bool:
    """Whether an ambiguous cell has a decimal point by default: "1.200" has, "1.200 €" has not."""
    amount = amounts.match(text)
    is_money = amount and amounts.is_currency(amount.unit) and not amount.power
    is_foreign = is_money and amount and amount.unit not in amounts.POINT_CURRENCIES
    return "," not in text and not is_foreign


def _order(
    found: list[tuple[Shape, Layout]], dayfirst: bool | None, fitted: str | None
) -> tuple[str | None, Ambiguity | None]:
    """Take the order under which more cells are dates. The fit's order breaks a tie."""
    unordered = [(shape, layout) for shape, layout in found if layout.needs_order]
    if not unordered:
        # Race times run from "59:30" to "1:02:10".
        short = [dates.read(shape, each, None) for shape, each in found if each.has_two_parts]
        has_seconds = any("second" in layout.spans for _, layout in found)
        are_minutes = has_seconds and any((seconds >= times.DAY).any() for seconds in short)
        return "ms" if are_minutes or fitted == "ms" else None, None
    dmy, mdy = (
        np.concatenate([dates.read(shape, layout, order) for shape, layout in unordered])
        for order in ("dmy", "mdy")
    )
    indices = np.concatenate([shape.indices for shape, _ in unordered])
    lead = int(np.isnan(mdy).sum()) - int(np.isnan(dmy).sum())
    proven = None if lead == 0 else "dmy" if lead > 0 else "mdy"
    if dayfirst is not None:
        given, seconds = ("dmy", dmy) if dayfirst else ("mdy", mdy)
        if proven in (None, given):
            return given, None
        return proven, Ambiguity("other order", indices[np.isnan(seconds)])
    differs = np.abs(dmy - mdy) > 0
    if proven or fitted or not differs.any() or np.isnan(dmy).any():
        return proven or fitted, None
    return None, Ambiguity("order", indices[differs])


def _read_singly(
    values: list[Any], indices: list[int], numbers: HostArray
) -> list[tuple[Form, Any]]:
    """Fill in the objects, and the rarer spellings that Python itself reads."""
    members: dict[tuple[str, str | None], list[int]] = {}
    for index in indices:
        if found := cells.to_number(values[index]):
            numbers[index] = found[0]
            members.setdefault(found[1:], []).append(index)
    return [(Form(*form), np.array(each)) for form, each in members.items()]


def _with_serials(
    forms: list[tuple[Form, HostArray]], numbers: HostArray, held_dates: bool
) -> list[tuple[Form, HostArray]]:
    """Turn numbers into dates where a spreadsheet's cells lost their format, as 44269 did."""
    bare = [indices for form, indices in forms if form == Form()]
    dated = [numbers[indices] for form, indices in forms if form in map(Form, DATE_KINDS)]
    if not bare or not (dated or held_dates):
        return forms
    if (found := times.from_serials(numbers[indices := np.concatenate(bare)])) is None:
        return forms
    seconds, kind = found
    if not held_dates:
        low, high = (end.reduce(np.concatenate(dated)) for end in (np.fmin, np.fmax))
        if not low - SERIAL_REACH <= seconds.min() <= seconds.max() <= high + SERIAL_REACH:
            return forms
    numbers[indices] = seconds
    return [*(each for each in forms if each[0] != Form()), (Form(kind), indices)]


def _usual_form(
    forms: list[tuple[Form, HostArray]], numbers: HostArray, fitted_unit: str | None
) -> tuple[Form, HostArray]:
    """Return the form of most values, and which values go with it."""
    is_usual, is_read = np.zeros(len(numbers), np.bool_), ~np.isnan(numbers)
    counts = Counter[Form]()
    for form, indices in forms:
        counts[form] += int(is_read[indices].sum())
    kinds, units = Counter[str](), Counter[str]()
    for form, count in (+counts).items():
        kinds[times.kind_name(form.kind, form.zone)] += count
        units[form.unit] += count
    if not kinds:
        return Form(), is_usual
    kind_name = max(sorted(kinds), key=kinds.__getitem__)
    alike = {form for form in +counts if times.kind_name(form.kind, form.zone) == kind_name}
    n_bare = units.pop("", 0)
    unit = max(sorted(units), key=units.__getitem__, default="")
    if fitted_unit or not (
        amounts.is_currency(unit) or (fitted_unit is None and units[unit] >= n_bare)
    ):
        unit = fitted_unit or ""
    takes_bare = unit not in SHARES and (fitted_unit or amounts.is_common_unit(unit))
    for form, indices in forms:
        if form in alike and (form.unit == unit or not form.unit):
            fits = form.unit == unit or takes_bare or form.kind != "numeric"
            is_usual[indices] = is_read[indices] if fits else numbers[indices] == 0
    kind = max(form.kind for form in alike)  # "datetime" if there are dates too
    zones = {form.zone for form in alike}
    return Form(kind, zones.pop() if len(zones) == 1 else "UTC", unit), is_usual
