"""The library's warnings and errors, in the words of the command line and the file."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from gpukmeans.cli.files.source import Source

# The library would go on, with a column of numbers as categories.
DOUBTFUL_NUMBERS = r"(?s)Column .* is not read as numbers"
PHRASES = {
    "or list it in `categorical`": "or list it in --categorical or --ignore",
    "`categorical`": "--categorical",
    "`numeric`": "--numeric",
    "max_memory": "--max-memory",
    "Input X ": "The matrix ",
    "X has no usable": "The file has no usable",
    " of X ": " ",
    ". X may have": ". The file may have",
}


@contextmanager
def in_file_terms(source: Source) -> Iterator[list[str]]:
    """Yield a list that holds the warnings once the context has ended."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        warnings.filterwarnings("error", DOUBTFUL_NUMBERS)
        # Matrices have no names, but their columns were picked by those of the model.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        try:
            yield notes
        except (ValueError, TypeError, UserWarning) as error:
            raise ValueError(_reworded(str(error), source)) from error
    notes += dict.fromkeys(_reworded(str(each.message), source) for each in caught)


def _reworded(message: str, source: Source) -> str:
    for old, new in PHRASES.items():
        message = message.replace(old, new)
    if (numbers := source.row_numbers) is None:
        return message
    return re.sub(
        r"(?<= at row )\d+(?=\.( [A-Z][^']*)?$)", lambda at: str(numbers[int(at[0])]), message
    )
