"""Random logs in random dialects. `ORL_INSTANCES` sets how many."""

import csv
import gzip
import json
import os
from contextlib import suppress

import numpy as np
import pytest

import orl_torch as orl

from tables import as_text, content, taken

pytest.importorskip("duckdb")

SEEDS = range(int(os.environ.get("ORL_INSTANCES", "40")))
LABELS = ["7", "007", "low", "a b", "x,y", "p;q", 'say "hi"', "Zoë", "#1", "=1", "T", "two\nlines"]
STEPS = [
    lambda k: k + 1,
    lambda k: f"2024-{k // 2 + 1:02}-{k % 2 * 10 + 13}",
    lambda k: f"{k % 2 * 10 + 13}/{k // 2 + 1}/24",
    lambda k: f"{2023 + k // 4}Q{k % 4 + 1}",
]


def random_log(rng):
    """Its columns, and its content."""
    rows, episodes, step = [], [], STEPS[rng.integers(len(STEPS))]
    for episode in range(rng.integers(1, 8)):
        length, ended = rng.integers(1, 6), bool(rng.integers(2))
        path, actions = (rng.choice(LABELS, n).tolist() for n in (length + 1, length))
        paid, last = (rng.integers(-40, 40, length) / 4).tolist(), length - 1
        episodes.append(
            [
                (path[k], actions[k], path[k + 1], paid[k], ended and k == last)
                for k in range(length)
            ]
        )
        rows += [(f"e{episode}", step(k), *row) for k, row in enumerate(episodes[-1])]
    names = ("episode", "step", "state", "action", "next_state", "reward", "terminated")
    columns = (np.array(column, object) for column in zip(*rows, strict=True))
    return dict(zip(names, columns, strict=True)), sorted(episodes)


def written(table, rng, folder):
    """The file, in one of the ways that people save it."""

    def pick(*options):
        return options[rng.integers(len(options))]

    yes, no = pick(("true", "false"), ("Yes", "No"), ("1", "0"), ("TRUE", ""))
    table = table | {
        "terminated": [yes if x else no for x in table["terminated"]],
        "note": ["ok"] * len(table["step"]),
    }
    table = taken(table, rng.permutation(len(table["step"])))
    case = pick(str.lower, str.upper, lambda name: name.title().replace("_", " "))
    names = {name: case(name) for name in rng.permutation(list(table)).tolist()}
    if (form := pick("csv", "csv", "csv", "csv.gz", "jsonl", "xlsx")) == "xlsx":
        book = pytest.importorskip("openpyxl").Workbook()
        for row in [names.values(), *zip(*(table[x].tolist() for x in names), strict=True)]:
            book.active.append(list(row))
            for cell in book.active[book.active.max_row]:
                cell.data_type = "s" if cell.data_type == "f" else cell.data_type
        book.save(folder / "log.xlsx")
        return folder / "log.xlsx"
    if form == "jsonl":
        rows = zip(*(table[x].tolist() for x in names), strict=True)
        text = "\n".join(json.dumps(dict(zip(names.values(), row, strict=True))) for row in rows)
    else:
        if (separator := pick(",", ";", "\t", "|")) == ";":
            table["reward"] = [str(x).replace(".", ",") for x in table["reward"]]
        dialect = {
            "quoting": pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
            "lineterminator": pick("\n", "\r\n", "\n\n"),
        }
        text = as_text({names[x]: table[x] for x in names}, delimiter=separator, **dialect)
        text = (
            pick("", "The state of each episode\n\n", f"Export{separator * 7}\n")
            + text
            + pick("", separator * 7)
        )
    data = text.encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252"))
    (folder / f"log.{form}").write_bytes(gzip.compress(data) if form.endswith("gz") else data)
    return folder / f"log.{form}"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_log_is_read_back_from_any_dialect(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table, expected = random_log(rng)
    assert content(written(table, rng, tmp_path)) == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_bytes_give_a_log_or_a_message(tmp_path, seed):
    import duckdb

    rng = np.random.default_rng([1, seed])
    table = random_log(rng)[0]
    path, plain = (
        written(table, rng, tmp_path),
        {name: np.array(x.tolist()) for name, x in table.items()},
    )
    if seed % 8 == 0:
        np.savez(path := tmp_path / "log.npz", **plain)
    elif seed % 8 == 1:
        with duckdb.connect() as db:
            db.register("log", plain).table("log").write_parquet(
                str(path := tmp_path / "log.parquet")
            )
    data = bytearray(path.read_bytes())
    for place in rng.integers(len(data), size=rng.integers(1, 4)):
        noise = rng.choice(
            list(b'",\n;\t0e-\x00\xff') if rng.random() < 0.5 else 256, rng.integers(3)
        )
        data[place : place + rng.choice([len(noise), 1, 40, 10**6], p=[0.6, 0.2, 0.1, 0.1])] = (
            bytes(noise.tolist())
        )
    path.write_bytes(data)
    with suppress(orl.InputError):
        assert len(orl.read_log(path)) > 0
