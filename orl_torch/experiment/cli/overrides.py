"""Command-line overrides: keeping text as text."""

import re

from hydra.core.override_parser.types import Quote, QuotedString

_TEXT = re.compile(
    r"(\+{0,2}(?:log|rewards|features|target|allowed|sheet|env\.path|columns\.\w+))=(.+)", re.DOTALL
)
_LIST = re.compile(
    r"(terminal_states|pretreatment|env\.start|(?:log|sheet|target|columns\.\w+)(?==\[.*\]$))=(.+)"
)
_FOLDER = re.compile(r"(hydra\.(?:run|sweep)\.dir)=((?:(?!\$\{).)+)", re.DOTALL)


def quote_text(arguments: list[str]) -> list[str]:
    """Quote files, columns and labels for Hydra, which would refuse some and read 007 as 7."""
    sweeping = bool({"-m", "--multirun"} & set(arguments))
    return [_quote(argument, sweeping) for argument in arguments]


def _quote(argument: str, sweeping: bool) -> str:
    match = _LIST.fullmatch(argument) or _TEXT.fullmatch(argument) or _FOLDER.fullmatch(argument)
    if match is None or re.match(r"""null$|\[?(['"]).*\1\]?$""", match[2]):
        return argument
    key, value = match[1], re.sub(r"(\\*)\$\{", r"\1\1\\${", match[2])
    if match.re is _LIST:
        items = value[1:-1] if value.startswith("[") else value
        return f"{key}=[{_quoted([item.strip() for item in items.split(',') if item.strip()])}]"
    return f"{key}={_quoted(value.split(',') if sweeping and match.re is _TEXT else [value])}"


def _quoted(parts: list[str]) -> str:
    return ",".join(QuotedString(part, Quote.single).with_quotes() for part in parts)
