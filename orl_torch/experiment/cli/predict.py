"""The `orl-predict` command."""

import argparse
import csv
import io
import os
import sys
from contextlib import nullcontext
from pathlib import Path

from orl_torch.checks import InputError, check_count
from orl_torch.data.labels import shield
from orl_torch.data.reading.formats import is_decoded
from orl_torch.data.reading.new_rows import NewRows, open_rows
from orl_torch.data.spellings import header_key, number
from orl_torch.files import csv_writer
from orl_torch.policies import Policy, load_policy


def main() -> None:
    parser = argparse.ArgumentParser(
        "orl-predict", description="Write the rows of a table as CSV, with a run's action for each."
    )
    parser.add_argument("run", type=Path, help="the run's folder")
    parser.add_argument("rows", type=Path, help="a table with the log's state or observations")
    parser.add_argument("-o", "--output", type=Path, help="a new file; by default, standard output")
    parser.add_argument("--step", type=int, help="from 0; by default, the log's step column, or 0")
    parser.add_argument("--task", help="if the run had several")
    parser.add_argument("--design", action="store_true", help="act by design.csv, to collect data")
    parser.add_argument("--seed", type=int, help="for drawn actions; by default they are fresh")
    parser.add_argument("--encoding", help="of the rows; by default it is detected")
    try:
        _predict(parser.parse_args())
    except BrokenPipeError:  # a reader such as `head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        unnamed = isinstance(error, OSError) and error.filename is None
        sys.exit(f"orl-predict: {error}{' (on standard output)' if unnamed else ''}")


def _predict(given: argparse.Namespace) -> None:
    if given.output is not None and given.output.exists():
        raise InputError(f"{given.output} exists: choose another, or remove it")
    if given.encoding is not None and not is_decoded(given.rows):
        raise InputError("--encoding has no effect: it is for text files")
    policy = load_policy(given.run, given.task, design=given.design)
    with open_rows(given.rows, policy.columns, policy.headers, given.encoding) as rows:
        step = _step(rows, policy, given.step)
        drawn = policy.draw(rows.observations(), step, given.seed)
        header, cells = rows.cells()
    actions = [str(policy.action_labels[i]) for i in drawn.tolist()]
    name = "action"
    while name in map(header_key, header):
        name = f"policy_{name}"
    table = [[*header, name], *([*own, x] for own, x in zip(cells, actions, strict=True))]
    texts = (cell for row in table for cell in row)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a redirected table is a file like any other
        sys.stdout.reconfigure(encoding="utf-8")
    to_screen = nullcontext(csv.writer(sys.stdout, lineterminator="\n"))
    with csv_writer(given.output, texts) if given.output else to_screen as writer:
        writer.writerows(map(_as_text, row) for row in table)
    sys.stdout.flush()  # so that a full disk is reported here


def _step(rows: NewRows, policy: Policy, chosen: int | None) -> object:
    if chosen is not None:
        return check_count("--step", chosen, 0)
    if (steps := rows.steps(policy.horizon)) is not None:
        return steps
    if policy.horizon > 1:
        print("orl-predict: each row is taken for a first decision; see --step", file=sys.stderr)
    return 0


def _as_text(cell: str) -> str:
    """A spreadsheet must not run it. A signed number is no formula, and must stay a number."""
    safe = shield(cell)
    harmless = safe == cell or cell == "-" or any(number(cell, x) is not None for x in ".,")
    return cell if harmless else safe
