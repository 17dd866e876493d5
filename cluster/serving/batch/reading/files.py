"""Opens an input file, and hands its lines to the reader of its format."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from elenco.actors.errors import DefinitionError
from elenco.cluster.serving.batch.reading import jsonl, table
from elenco.cluster.serving.batch.reading.rows import MAX_CHARACTERS, BadRow, Row

_READERS = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json", ""), jsonl.read),  # a pipe has no suffix
    **dict.fromkeys((".csv", ".tsv", ".txt"), table.read),
}
_REMEDY = "Save it as JSON Lines (.jsonl) in UTF-8, or from a spreadsheet as CSV UTF-8 (.csv)."


def read(file: Path, field: str | None) -> Iterator[Row | BadRow]:
    """The file's rows. Raises `DefinitionError` for what is wrong with the file as a whole."""
    try:
        if (reader := _READERS.get(file.suffix.lower())) is None:
            raise DefinitionError(f"{file.suffix} files cannot be read. {_REMEDY}")
        with file.open("rb") as raw:
            if b"\0" in raw.peek()[:16]:
                raise DefinitionError(f"it is not UTF-8 text, but perhaps UTF-16 or a workbook. {_REMEDY}")
            # Bytes that are not UTF-8 are kept, so that they spoil only their own row.
            with io.TextIOWrapper(raw, encoding="utf-8-sig", errors="surrogateescape") as text:
                yield from reader(enumerate(_lines(text), 1), field)
    except OSError as error:
        raise DefinitionError(f"{error.strerror}. Give a .jsonl or .csv file.", place=str(file)) from None
    except DefinitionError as error:
        place = f"{file}, {error.place}" if error.place else str(file)
        raise DefinitionError(error.message, place=place) from None


def is_table(file: Path) -> bool:
    """Whether the file is read as CSV."""
    return _READERS.get(file.suffix.lower()) is table.read


def _lines(text: TextIO) -> Iterator[str]:
    """Of a line past the limit, only enough is kept to show that."""
    while line := text.readline(MAX_CHARACTERS + 1):
        yield line.removeprefix("\ufeff") if len(line) <= MAX_CHARACTERS else line  # `cat` leaves a BOM
        while line and not line.endswith("\n"):
            line = text.readline(MAX_CHARACTERS)
