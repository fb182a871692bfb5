"""Runs each page from top to bottom. A block that starts with a file name is saved as that file."""

import inspect
import re
import shlex
import sys
from pathlib import Path

import pytest

import orl_torch as orl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|yaml|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_code_runs(page, tmp_path, monkeypatch):
    pytest.importorskip("hydra")
    from orl_torch.experiment.cli import main, predict

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = {}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if file := re.match(r"# (\w+\.(?:py|yaml))\n", code):
            Path(file[1]).write_text(code, "utf-8")
        elif language == "python":
            exec(code, names)
        for command in re.findall(r"^\$ (orl .*)", code, re.MULTILINE):
            before = set(Path().rglob("results.json"))
            monkeypatch.setattr(sys, "argv", shlex.split(command))
            main()
            assert set(Path().rglob("results.json")) > before
        for command in re.findall(r"^\$ (orl-predict .*)", code, re.MULTILINE):
            monkeypatch.setattr(sys, "argv", shlex.split(command))
            predict.main()


def test_a_readers_feature_map_gets_its_curves(tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    test_the_code_runs(ROOT / "docs/models.md", tmp_path, monkeypatch)
    events = EventAccumulator("runs/mine").Reload()
    held_out = [point.value for point in events.Scalars("training/held_out_nll")]
    assert min(held_out) < held_out[0]
    assert [point.step for point in events.Scalars("fit/mean_tv")] == [100, 200]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                heading.lower().replace(" ", "-").replace("'", "") for heading in headings
            ]


def test_everything_public_has_a_docstring():
    spaces = orl, orl.envs, orl.estimators, orl.learners, orl.risk, orl.theory
    public = [
        x for space in spaces for name in space.__all__ if callable(x := getattr(space, name))
    ]
    members = (
        getattr(kind, name)
        for kind in filter(inspect.isclass, public)
        for name, member in vars(kind).items()
        if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property))
    )
    assert [x for x in (*public, *members) if not inspect.getdoc(x)] == []
