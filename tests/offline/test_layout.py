"""`offline` is one pipeline: a name has one definition, and one place asks for the kind of log."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import orl_torch.offline

ROOT = Path(orl_torch.offline.__file__).parent
SOURCES = {str(path.relative_to(ROOT)): path.read_text() for path in ROOT.rglob("*.py")}


def defined(source):
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names = (x for x in ast.walk(node) if isinstance(x, ast.Name))
            yield from (x.id for x in names if isinstance(x.ctx, ast.Store))


def test_no_name_is_defined_twice():
    places = defaultdict(list)
    for path, source in SOURCES.items():
        for name in set(defined(source)) - {"__all__"}:
            places[name].append(path)
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_only_the_choice_of_a_representation_asks_for_the_kind_of_log():
    asks = re.compile(
        r"observations is (not )?None|isinstance\(\w+, (Tabular|Features|\w*HeldOut)\b"
    )
    assert [path for path, source in SOURCES.items() if asks.search(source)] == [
        "nuisance/choice.py"
    ]


def test_there_is_one_backward_loop():
    loops = re.compile(r"for \w+ in reversed\((range|steps)")
    looping = [path for path, source in SOURCES.items() if loops.search(source)]
    assert looping == ["core/backward.py"]
