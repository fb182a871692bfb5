"""SQL for cells. It sees only our own column names, never the user's."""

from orl_torch.data.labels import FORMULA

INTEGERS = ("BIGINT", "INTEGER", "SMALLINT", "TINYINT")
NUMERIC = (*INTEGERS, "BOOLEAN", "DOUBLE", "FLOAT")
_TYPES = {"BOOLEAN": "bool", "DOUBLE": "float", "FLOAT": "float32", "BLOB": "bytes"}


def plain(column: str, kind: str) -> str:
    """Bytes as text, and text without the apostrophe that shields it from a spreadsheet."""
    if kind == "BLOB":
        return f"coalesce(try(decode({column})), {column}::VARCHAR)"
    if kind != "VARCHAR":
        return column
    shielded = f"starts_with({column}, $$'$$) AND regexp_matches({column}, $$^'{FORMULA}$$)"
    return f"if({shielded}, {column}[2:], {column})"


def label_type(kind: str) -> str:
    """The name of the Python type for an SQL type, or "str"."""
    return "int" if kind.removeprefix("U") in INTEGERS else _TYPES.get(kind, "str")


def text(column: str) -> str:
    """A cell as trimmed text; NULL if it is empty, or a float column's NaN."""
    trimmed = f"""nullif(trim("{column}"::VARCHAR), '')"""
    return f"""if(typeof("{column}") IN ('FLOAT', 'DOUBLE'), nullif({trimmed}, 'nan'), {trimmed})"""


def is_empty(column: str) -> str:
    is_number = f"""typeof("{column}") IN {NUMERIC}"""
    no_number = f"""coalesce(isnan(TRY_CAST("{column}" AS DOUBLE)), true)"""
    return f"if({is_number}, {no_number}, {text(column)} IS NULL)"


def all_empty(columns: list[str]) -> str:
    """Most rows are settled by their first cell."""
    return f"CASE {' '.join(f'WHEN NOT {is_empty(x)} THEN false' for x in columns)} ELSE true END"


def joined(columns: list[int], as_text: bool) -> str:
    """One column as it is, or several as one label that tells them apart."""
    if len(columns) == 1:
        return text(f"c{columns[0]}") if as_text else f"c{columns[0]}"
    escaped = (rf"replace(replace({text(f'c{i}')}, '\', '\\'), '|', '\|')" for i in columns)
    return " || '|' || ".join(escaped)
