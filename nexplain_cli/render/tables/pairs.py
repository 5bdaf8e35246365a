"""Interactions for the terminal: the strongest pairs of a row, or over all rows."""

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.pairs import pair_rankings
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.errors import counted
from nexplain_cli.render.digits import Digits
from nexplain_cli.render.question import overall_question
from nexplain_cli.render.tables.page import Cell, Page

MOST_TARGETS = 5


def show_pairs(page: Page, totals: Totals, top: int, row: Attributions | None = None) -> None:
    """`row` is the only one in `totals`, if it is given."""
    rankings = [ranking for ranking in pair_rankings(totals) if ranking]
    rounding = 1e-6 if totals.metadata.settings.get("dtype") == "float32" else 1e-13
    for target, ranking in enumerate(rankings[:MOST_TARGETS]):
        entries = [entry for entry in ranking[:top] if entry["share"] > rounding]
        over = "" if row else f" over {counted(totals.row_count, 'row')}"
        page.line()
        page.line(f"Strongest pairs{over} ({ranking[0]['target'][:40]})", "bold")
        if not entries:
            page.line("No two features interact.")
            continue
        asked = overall_question(totals, ranking[0]["target"])
        if not totals.mixed:
            page.key(asked)
        side = asked.side if row else 0
        digits, largest = Digits(entry["mean_abs"] for entry in entries), entries[0]["mean_abs"]
        errors = None if row is None or row.interaction_errors is None else row.interaction_errors[target]
        headers = ["interaction"] if row else ["mean abs", *["mean"] * (not totals.mixed)]
        body: list[list[Cell]] = []
        for entry in entries:
            names = entry["feature"], entry["other"]
            figures = [] if row else [digits.plain(entry["mean_abs"])]
            figures += [] if totals.mixed else [digits.signed(entry["mean"])]
            figures += [] if errors is None else [f"{errors[tuple(map(totals.names.index, names))]:.2g}"]
            bar = page.bar(entry["mean" if row else "mean_abs"], largest, 5 if row else 10, bool(row), side)
            body.append([*(page.name(name, 17) for name in names), *figures, f"{entry['share']:.1%}", bar])
        headers += [*["std err"] * (errors is not None), "share"]
        page.table(["feature", "with", *headers, ""], [body], "bb" + "r" * len(headers) + "b")
        page.line(
            f"Each of the two scores holds this once. All pairs make {sum(each['share'] for each in ranking):.1%} "
            "of the matrix.",
            "dim",
        )
    if len(rankings) > MOST_TARGETS:
        page.line(f"Showing {MOST_TARGETS} of {len(rankings):,} targets. Get all with --format csv.", "dim")
