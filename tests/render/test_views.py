"""Renderers choose by the kind of input in one place, and name options only as their caller writes them."""

import ast
import re
from graphlib import TopologicalSorter

import numpy as np
from helpers import ROOT, SAMPLES, nexplain, sample

import nexplain_cli as nx

PACKAGE = ROOT / "nexplain_cli"
RENDERERS = [*(PACKAGE / "render").rglob("*.py"), *(PACKAGE / "render").rglob("*.html"), PACKAGE / "explore/chart.py"]


def test_only_the_table_of_views_asks_the_kind_of_input():
    asks = re.compile(r"\.(kind|medium|has_parts|has_pixels|series)\b(?! import)")
    assert [path.name for path in RENDERERS if asks.search(path.read_text("utf-8").replace("dtype.kind", ""))] == [
        "views.py"
    ]


def test_no_renderer_names_a_flag():
    assert [path.name for path in RENDERERS if re.search(r"(?<![\w!-])--[a-z]", path.read_text("utf-8"))] == []


def test_neither_results_nor_renderers_import_in_a_circle():
    for package in ("core/results", "render"):
        graph = {}
        for path in (PACKAGE / package).rglob("*.py"):
            nodes = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            graph[name] = {
                each for node in nodes for alias in node.names for each in (node.module, f"{node.module}.{alias.name}")
            }
        assert set(graph) <= set(TopologicalSorter(graph).static_order())


def test_a_hint_can_be_followed_by_whoever_gets_it(plot):
    assert "or get all with --format csv" in nexplain("contrib", *sample("wine")).out
    assert "to_frame() has them all" in nx.contrib(*sample("wine")[1::2])._repr_html_()
    assert "--summary shows their mean" in " ".join(plot("contrib", *sample("digits"), "--rows", "0-7")[2])
    result = nx.contrib(SAMPLES / "digits/model.yaml", np.ones((8, 64)))
    assert "summary=True shows their mean" in result.plot().texts[1].get_text().replace("\n", " ")
    assert "On average over 8 rows" in result.plot(summary=True).texts[1].get_text().replace("\n", " ")
