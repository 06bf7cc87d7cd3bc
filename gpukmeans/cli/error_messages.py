"""The library's errors and warnings, with the command's options and the file's row numbers."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpukmeans.cli.files.source import Source
from gpukmeans.runtime.errors import Message, UnparsableValueWarning

TERMS = {
    "data": "The file",
    "of_data": "",
    "matrix": "The matrix",
    "categorical": "--categorical",
    "numeric": "--numeric",
    "missing_advice": " Drop those rows, or give a table, which may have missing values.",
    "point": "--decimal .",
    "comma": "--decimal ,",
    "dayfirst": "--dayfirst",
    "monthfirst": "--monthfirst",
}


def require_no_decisions(problems: list[str], guesses: Sequence[Warning], source: Source) -> None:
    """Name every column that needs an option, where the library would read it as categories."""
    unread = [each for each in guesses if isinstance(each, UnparsableValueWarning)]
    if problems := problems + [_formatted(each, source) for each in unread]:
        error = ValueError(problems[0])
        for problem in problems[1:]:
            error.add_note(problem)
        raise error


@contextmanager
def in_file_terms(source: Source) -> Iterator[list[str]]:
    """Yield a list that holds the warnings once the context has ended."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        # Matrices have no names, but their columns were picked by those of the model.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        try:
            yield notes
        except (ValueError, TypeError, UserWarning) as error:
            reworded = ValueError(_formatted(error, source))
            reworded.__notes__ = getattr(error, "__notes__", [])
            raise reworded from error
    notes += dict.fromkeys(_formatted(each.message, source) for each in caught)


def _formatted(problem: Exception | str, source: Source) -> str:
    message = next(iter(getattr(problem, "args", ())), None)
    if not isinstance(message, Message):
        return str(problem)
    fields = message.fields | TERMS
    if "row" in fields and source.row_numbers is not None:
        fields["row"] = source.row_numbers[fields["row"]]
    if "parameter" in fields:
        fields["parameter"] = "--" + fields["parameter"].replace("_", "-")
    if isinstance(problem, UnparsableValueWarning):
        fields["categorical"] += " or --ignore"
    return str(Message(message.template, **fields))
