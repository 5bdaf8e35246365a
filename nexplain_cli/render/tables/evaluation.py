"""The result of `evaluate`, for the terminal."""

from nexplain_cli.core.results.evaluation import NESTED, Evaluation
from nexplain_cli.render.tables.page import Column, Page, Screen, width_of
from nexplain_cli.render.text import Digits

MEANINGS = {
    "masking": "How far the target moves when a method's top features go to the baseline. Higher is more faithful.",
    "similarity": "How often the most, and the least, important training rows have the explained row's label.",
    "agreement": "Pearson's correlation of the two models' scores on the same rows.",
    "units": "The mean correlation between two units' absolute maps. Lower means that they look at different things.",
}
WEIGHTED = "weighted: with each map times its unit's value, as in the label-free score."
LEAST = "least: the mean when the least important go first. Lower is more faithful."
CONTROL = "control: the correlation with the scores of an untrained twin. Near 1, they say little about the model."


def meaning_of(evaluation: Evaluation) -> str:
    settings = evaluation.settings
    if evaluation.measure != "masking" or "removal" not in settings:
        return MEANINGS[evaluation.measure]
    return (
        f"How far the target moves when each top {settings['parts']} of a method is {settings['removal']}. "
        "Higher is more faithful."
    )


def evaluation_table(evaluation: Evaluation, screen: Screen) -> bytes:
    page, settings, results = Page(screen), evaluation.settings, evaluation.results
    facts = {key: value for key, value in settings.items() if key not in ("task", "percentages")}
    page.heading(f"Evaluation: {settings['task']} model, {evaluation.measure}", facts)
    page.line(meaning_of(evaluation))
    page.line()
    if evaluation.measure == "masking":
        _show_curves(page, evaluation)
    else:
        headers = [key for key in results[0] if key not in NESTED]
        body = [[_cell(result[key]) for key in headers] for result in results]
        page.table(headers, [body], "".join("b" if isinstance(results[0][key], str) else "r" for key in headers))
    if evaluation.measure == "units":
        page.line(WEIGHTED, "dim")
    for method, reason in evaluation.skipped.items():
        page.line(f"Left out {method}: {reason}", "dim")
    return page.finish()


def _show_curves(page: Page, evaluation: Evaluation) -> None:
    """At 100% every order is the same, so that column becomes one line."""
    results = evaluation.results
    digits = Digits(shift for result in results for shift in result["shifts"])
    means = {"mean": "mean_shift", **({"least": "least_first"} if "removal" in evaluation.settings else {})}
    columns = {"method": [result["method"] for result in results]}
    columns |= {header: [digits.plain(result[key]) for result in results] for header, key in means.items()}
    for n, percent in enumerate(evaluation.settings["percentages"][:-1]):
        columns[f"{percent}%"] = [digits.plain(result["shifts"][n]) for result in results]
    if has_control := any(result["random_weights"] is not None for result in results):
        columns["control"] = [_cell(result["random_weights"]) for result in results]
    # Long numbers would break the methods' names, so the last percentages give way.
    while len(columns) > len(means) + 3 and width_of(columns) - 2 > page.screen.width:
        del columns[list(columns)[-1 - has_control]]
    page.columns(*(Column(key, cells, "l" if key == "method" else "r") for key, cells in columns.items()))
    errors = [result["error"] for result in results if result["error"] is not None]
    noise = f" The means have standard errors of up to {max(errors):.2g}." if errors else ""
    every = f"{evaluation.settings.get('parts', 'feature')} {evaluation.settings.get('removal', 'masked')}"
    page.line(f"With every {every}, it moves by {digits.plain(results[0]['shifts'][-1])}.{noise}", "dim")
    if "least" in means:
        page.line(LEAST, "dim")
    if has_control:
        page.line(CONTROL, "dim")


def _cell(value: str | float | None) -> str:
    return "" if value is None else str(value) if isinstance(value, str | int) else f"{value:.3f}"
