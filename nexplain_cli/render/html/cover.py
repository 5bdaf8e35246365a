"""The first lines of a report. No figure stands without what it must be read against."""

from collections.abc import Callable, Iterator, Mapping

from nexplain_cli.core.results.report import PREDICTED, Decisions, Measures, Performance, Report
from nexplain_cli.errors import counted, listed
from nexplain_cli.render.html.wording import MEASURES, measure, share

Facts = Iterator[tuple[str, str]]
FEW_LABELS = 30
UNCHECKED = {"Performance": "performance against labels", "Groups": "differences between groups", "Rules": "rules"}


def facts(report: Report) -> Facts:
    """Yields headings and their sentences."""
    found, decisions = report.performance, report.decisions
    is_pair = report.model["task"] == "classifier" and decisions is not None and len(decisions.counts) == 2
    yield "Rows", _rows(report)
    if decisions:
        yield "Threshold", _threshold(decisions, is_pair, report.model["task"] == "multilabel")
        by_count = sorted(decisions.counts.items(), key=lambda item: -item[1])
        yield "Predicted", listed([f"{name} {n:,} ({share(n / report.row_count)})" for name, n in by_count], 6)
    if found:
        yield from _of_classes(found, is_pair) if decisions else _of_numbers(found.by_output)
    if old := report.old_performance:
        keys = ("auc", "precision", "recall") if decisions else ("mae", "r2")
        own = _leading(old, is_pair)
        measures = "; ".join(f"{MEASURES[key]}: {_extent(own, key) or 'undefined'}" for key in keys)
        yield "The old model, on these rows", measures + f", for {next(iter(own))}" * is_pair


def unchecked(report: Report) -> str:
    """Returns what a cover without warnings does not vouch for."""
    return ", ".join(words for part, words in UNCHECKED.items() if part in report.left_out).capitalize()


def _rows(report: Report) -> str:
    text, hashes = f"{report.row_count:,}", {each.role: each.sha256 for each in report.ingredients}
    if (found := report.performance) is None:
        return text
    if found.rows < report.row_count:
        text += f", of which only the {found.rows:,} with a label count in the measures below"
    if hashes["Data"] and hashes["Data"] == hashes.get("Training rows"):
        text += ". They come from the training file, so new rows may fare worse"
    counts = [(each["rows"] or 0, name) for name, each in found.by_output.items()] if report.decisions else []
    if few := [f"{name} ({count})" for count, name in sorted(counts) if 0 < count < FEW_LABELS]:
        text += f". The measures are rough, since few rows are labelled {listed(few, 3)}"
    return text


def _threshold(decisions: Decisions, is_pair: bool, is_multilabel: bool) -> str:
    if not is_pair and not is_multilabel:
        return "None: the likeliest class is predicted"
    first, second = decisions.counts if is_pair else ("", "a label")
    is_default = decisions.threshold is None
    cut, reaches = ("0.5, as none was set", "is above") if is_default else (f"{decisions.threshold:g}", "reaches")
    return f"{cut}: {second} is predicted where its probability {reaches} this" + f", and {first} elsewhere" * is_pair


def _leading(found: Performance, is_pair: bool) -> Mapping[str, Measures]:
    """Returns the measures of the rarer of two classes, or else of every output."""
    return {name: found.by_output[name] for name in found.calibration} if is_pair else found.by_output


def _of_classes(found: Performance, is_pair: bool) -> Facts:
    classes = _leading(found, is_pair)
    if area := _extent(classes, "auc"):
        yield MEASURES["auc"], f"{area}, where chance gives 0.5 and a perfect ranking 1"
    else:
        yield MEASURES["auc"], "Undefined, since all the rows have the same label"
    yield "Calibration", _calibration(found)
    for key, among, verb in (("precision", "predicted", "predicted"), ("recall", "rows", "labelled")):
        lacking = [name for name, each in classes.items() if not each[among]]
        parts = [_extent(classes, key)] if len(lacking) < len(classes) else []
        if len(classes) == 1 and not lacking:
            ((name, own),) = classes.items()
            parts[0] += f" of the {counted(int(own[among] or 0), 'row')} {verb} {name} "
            parts[0] += "have that label" if key == "precision" else "are found"
        yield MEASURES[key], ". ".join(parts + [f"No row is {verb} {listed(lacking, 5)}"] * bool(lacking))
    if found.overall:
        commonest = max(found.by_output, key=lambda name: found.by_output[name]["rows"] or 0)
        accuracy, constant = (measure(found.overall[key], key) for key in ("accuracy", "commonest_class"))
        yield "Accuracy", f"{accuracy}, where always predicting {commonest} gives {constant}"


def _calibration(found: Performance) -> str:
    name, bands = max(found.calibration.items(), key=lambda item: item[1].error)
    predicted, observed = (share(bands.rows @ each / found.rows) for each in (bands.predicted, bands.observed))
    error, noise = (float(f"{100 * each:.2g}") for each in (bands.error, bands.noise))
    within = f"Within {len(bands.rows)} bands of probability, on average the" if len(bands.rows) > 1 else "The"
    return (
        f"The mean probability of {name}{', the label that is furthest off,' * (len(found.calibration) > 1)} is "
        f"{predicted}, and {observed} of the rows have {'it as their' if name == PREDICTED else 'that'} label. "
        f"{within} two differ by {error:g} percentage points, where chance alone would give about {noise:g}"
    )


def _of_numbers(outputs: Mapping[str, Measures]) -> Facts:
    def beside_naive(own: Measures) -> str:
        if "naive_mae" in own:
            return f", where repeating the last value gives {measure(own['naive_mae'], 'mae')}"
        return f", where always predicting the median gives {measure(own['constant_mae'], 'mae')}"

    yield MEASURES["mae"], _extent(outputs, "mae", beside_naive)
    if explained := _extent(outputs, "r2"):
        yield MEASURES["r2"], f"{explained}, where always predicting the mean gives 0"
    yield MEASURES["mean_error"], f"{_extent(outputs, 'mean_error')}, as the prediction less the label"


def _extent(outputs: Mapping[str, Measures], key: str, more: Callable[[Measures], str] = lambda _: "") -> str:
    """Returns the one output's measure, or the least and the greatest, since a mean would hide the worst."""
    known = sorted((value, name) for name, each in outputs.items() if (value := each[key]) is not None)
    if not known:
        return ""
    if len(outputs) == 1:
        return measure(known[0][0], key) + more(outputs[known[0][1]])
    if len(known) > 1 and known[0][0] == known[-1][0]:
        return f"{measure(known[0][0], key)} for each"
    low, high = (f"{measure(value, key)} ({name[:60]}{more(outputs[name])})" for value, name in (known[0], known[-1]))
    return f"From {low} to {high}" if len(known) > 1 else low
