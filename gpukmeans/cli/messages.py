"""Lines for the terminal, in which the user's text stays text."""

import sys
import unicodedata

LONGEST_MESSAGE = 600
# Control and format characters, and line breaks: they move the cursor or reorder the text.
UNSAFE_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def printable(value: object, longest: int = LONGEST_MESSAGE) -> str:
    text = str(value)
    text = text if len(text) <= longest else text[: longest - 3] + "..."
    return "".join(
        ascii(each)[1:-1] if unicodedata.category(each) in UNSAFE_CATEGORIES else each
        for each in text
    )


def complain(message: str) -> None:
    print(f"gpukmeans: {printable(' '.join(message.splitlines()))}", file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
