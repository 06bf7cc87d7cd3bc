"""Messages for the terminal, with control characters escaped."""

import sys
import unicodedata

MAX_MESSAGE_LENGTH = 600
# Control and format characters, and line breaks: they move the cursor or reorder the text.
UNSAFE_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def printable(value: object, max_length: int = MAX_MESSAGE_LENGTH) -> str:
    text = str(value)
    text = text if len(text) <= max_length else text[: max_length - 3] + "..."
    return "".join(
        ascii(each)[1:-1] if unicodedata.category(each) in UNSAFE_CATEGORIES else each
        for each in text
    )


def to_stderr(message: str) -> None:
    print(f"gpukmeans: {printable(' '.join(message.splitlines()))}", file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
