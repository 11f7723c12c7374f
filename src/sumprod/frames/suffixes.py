"""What the name of a table's file says about its format."""

from pathlib import Path

_PARQUET = (".parquet", ".pq", ".parq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_OTHERS = (".arrow", ".feather", ".json", ".jsonl", ".pkl", ".zip", ".bz2", ".xz", ".zst")


def suffix_of(path: Path) -> str:
    """The suffix in lower case, before any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in _PARQUET


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in _WORKBOOKS


def may_be_csv(path: Path) -> bool:
    """False where CSV under this name would be a file that nothing opens."""
    return suffix_of(path) not in (*_PARQUET, *_WORKBOOKS, *_OTHERS)
