"""How each kind of input is shown. Renderers choose by the kind here, and nowhere else.

Plots are imported where they are drawn, since Matplotlib is an extra.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.metadata import Metadata
from nexplain_cli.core.results.predictions import Predictions
from nexplain_cli.core.results.records import Record
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import counted, listed
from nexplain_cli.media.image import grid_of
from nexplain_cli.render import explorer, shap
from nexplain_cli.render.images import as_image, has_boxes
from nexplain_cli.render.lines import FEATURES_SHOWN, MOST_WATERFALLS, first_rows, largest_first, singly
from nexplain_cli.render.spans import Span, leading_drops, scored_texts
from nexplain_cli.render.tables.answers import show_answer, show_sources
from nexplain_cli.render.tables.explanation import show_features, show_map, show_parts, show_words
from nexplain_cli.render.tables.page import Page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from nexplain_cli.render.plots.examples import Panels

Examples = Callable[[], Array | None]  # It reads the values of a row's nearest training rows.
MOST_MAPS = 12


@dataclass
class Views:
    """The views of a table, which also serve a kind of input that has none of its own."""

    schema: Schema
    by_part: bool = False  # The scores are those of each row's own parts, and not of features.

    top = FEATURES_SHOWN  # The terminal lists this many of a row's scores by default.
    prints_inputs = False  # A row is shown as its own text.
    lists_likeliest = False  # Predictions show a row's likeliest classes, in place of a column for each.
    most_examples = (3, 20)  # A plot has this many rows, and examples for each.
    # These say what the report has.
    swarms = True
    has_leaders = True
    splits_gaps = True
    draws_nearest = False

    def show_scores(self, page: Page, row: Attributions, top: int) -> None:
        """Shows one row at the terminal."""
        if self.by_part:
            show_parts(page, row, top, self.show_input)
        else:
            show_features(page, row, top)

    def show_input(self, page: Page, row: Attributions) -> None:
        """Shows one explanation in place, above the table of its parts."""
        if has_boxes(row):
            show_map(page, row)

    def figure(self, kept: Attributions, totals: Totals, top: int, summary: bool, about: str) -> "Figure":
        """Returns the plot of a run, of which `kept` holds some rows."""
        from nexplain_cli.render.plots import features, outputs

        one_target = totals.count == totals.row_count
        if _output_count(totals) > features.MOST_TARGETS and totals.names:
            return outputs.outputs_by_feature(kept, totals, top, about)
        if self.by_part or summary or (totals.row_count > 1 and not one_target):
            return features.ranked_bars(totals, top, about)
        if not one_target:
            return features.side_by_side(kept, top, about)
        if totals.row_count <= MOST_WATERFALLS:
            return features.waterfalls(singly(kept), totals, top, about)
        return features.beeswarm(kept, totals, top, about)

    def examples(self, panels: "Panels") -> "Figure":
        from nexplain_cli.render.plots.examples import tables

        return tables(panels)

    def spans(self, row: Attributions) -> dict[str, list[Span]]:
        """Returns one explanation by part as lines of scored text, for a notebook."""
        names, scores = row.names(), row.scores[0]
        largest = largest_first(abs(scores[: len(names)]), 3)[0]
        spans = ((Span(f"{names[n]}: {scores[n]:+.3g}", scores[n]), Span(" ", None)) for n in largest)
        return {"": [span for pair in spans for span in pair]}

    def unit_maps(self, totals: Totals) -> dict[str, Any]:
        """Returns the entries of an evaluation that hold the mean maps of the first units."""
        return {"maps": totals.mean_sizes()[:MOST_MAPS].tolist(), "features": list(totals.names)}

    def for_shap(self, result: Attributions, targets: int) -> Any:
        return (shap.of_parts if self.by_part else shap.of_features)(result, targets)

    def reads(self, model: Record) -> tuple[str, str]:
        """Returns the report's heading and words for the input, from the model's description."""
        return f"Reads {counted(len(model['features']), 'feature')}", listed(model["features"], 30)

    def page(self, row: Attributions, examples: Examples) -> dict[str, Any]:
        """Returns the entries of the page's answer that draw the row and its scores."""
        return {"waterfall": (explorer.part_lines if self.by_part else explorer.feature_lines)(row), "pictures": None}


def _output_count(totals: Totals) -> int:
    """Returns how many plain outputs are explained. Unlike classes, none is likelier than another, so all are drawn."""
    return len(totals.targets) if totals.metadata.quantity == "output" else 0


class SeriesViews(Views):
    swarms, draws_nearest = False, True

    def figure(self, kept: Attributions, totals: Totals, top: int, summary: bool, about: str) -> "Figure":
        from nexplain_cli.render.plots.outputs import outputs_by_feature, outputs_over_time
        from nexplain_cli.render.plots.series import MOST_ROWS, mean_over_time, over_time

        # A result by part that was loaded from a file has no steps to draw, and a layer's cells are not steps.
        if (series := self.schema.series) and not self.schema.groups and totals.metadata.scored != "patch":
            if _output_count(totals) > 1 and (summary or totals.count > MOST_ROWS):
                if self.by_part:
                    return outputs_by_feature(kept, totals, top, about)
                return outputs_over_time(kept, totals, series, about)
            if not summary and totals.row_count <= MOST_ROWS:
                return over_time(kept, totals, series, about)
            if not self.by_part:
                return mean_over_time(totals, series, about)
        return super().figure(kept, totals, top, summary, about)

    def examples(self, panels: "Panels") -> "Figure":
        from nexplain_cli.render.plots.examples import signals

        return signals(panels, self.schema.series) if self.schema.series else super().examples(panels)

    def reads(self, model: Record) -> tuple[str, str]:
        steps = counted(model["steps"], "step") if model["steps"] else "any number of steps"
        return "Reads", f"{steps} of {listed(model['variables'], 30)}"


class TextViews(Views):
    prints_inputs, swarms = True, False
    has_leaders = False  # The commonest words would lead.

    def show_input(self, page: Page, row: Attributions) -> None:
        show_words(page, row)

    def figure(self, kept: Attributions, totals: Totals, top: int, summary: bool, about: str) -> "Figure":
        from nexplain_cli.render.plots.words import MOST_TEXTS, coloured_texts

        if summary or totals.rows_explained > MOST_TEXTS:
            return super().figure(kept, totals, top, summary, about)
        return coloured_texts(kept.take(slice(MOST_TEXTS)), totals, about)

    def examples(self, panels: "Panels") -> "Figure":
        from nexplain_cli.render.plots.examples import texts

        return texts(panels)

    def spans(self, row: Attributions) -> dict[str, list[Span]]:
        return scored_texts(row)

    def unit_maps(self, totals: Totals) -> dict[str, Any]:
        return {}  # Texts have no common map.

    def for_shap(self, result: Attributions, targets: int) -> Any:
        return shap.of_texts(result, targets)

    def reads(self, model: Record) -> tuple[str, str]:
        return "Reads", f"text, of up to {model['text']['max_tokens']:,} tokens" if "text" in model else "text"

    def page(self, row: Attributions, examples: Examples) -> dict[str, Any]:
        drops = [each._asdict() for each in leading_drops(row)]
        return super().page(row, examples) | {"passages": explorer.passages(row), "drops": drops}


class AnswerViews(TextViews):
    """The views of a language model's answers."""

    top = 0  # Those that the answer rests on, however many they are.

    def show_scores(self, page: Page, row: Attributions, top: int) -> None:
        show_answer(page, row)
        if row.metadata.traces_sources:
            show_sources(page, row, top)
        else:
            super().show_scores(page, row, top or FEATURES_SHOWN)


class PixelViews(Views):
    """The views of a table whose rows are images."""

    most_examples = (6, 10)
    swarms, has_leaders, splits_gaps, draws_nearest = False, False, False, True

    def figure(self, kept: Attributions, totals: Totals, top: int, summary: bool, about: str) -> "Figure":
        from nexplain_cli.render.plots.images import MOST_IMAGES, heat_maps, mean_heat_maps, patch_maps

        by_patch, schema = self._has_patches(kept), self.schema
        if not by_patch and (self.by_part or len(schema.reported) != len(schema.columns)):
            return super().figure(kept, totals, top, summary, about)
        if not summary:
            rows = singly(kept.take(slice(MOST_IMAGES))) if totals.metadata.ragged else first_rows(kept, MOST_IMAGES)
            return (patch_maps if by_patch else heat_maps)(rows, totals, about)
        if by_patch:
            return mean_heat_maps(totals, lambda sizes: sizes.reshape(grid_of(totals.names)), about)
        return mean_heat_maps(totals, lambda sizes: as_image(sizes, schema).sum(axis=2), about)

    def _has_patches(self, result: Attributions) -> bool:
        return has_boxes(result) and result.inputs.size > 0  # A result that was loaded from a file has no pixels.

    def examples(self, panels: "Panels") -> "Figure":
        from nexplain_cli.render.plots.examples import gallery

        return gallery(panels)

    def unit_maps(self, totals: Totals) -> dict[str, Any]:
        sizes = totals.mean_sizes()[:MOST_MAPS]
        if self.by_part:
            return {"maps": sizes.reshape(-1, *grid_of(totals.names)).tolist()}
        if sizes.shape[1] != self.schema.width:  # Groups have no one place.
            return super().unit_maps(totals)
        return {"maps": [as_image(each, self.schema).sum(axis=2).tolist() for each in sizes]}

    def for_shap(self, result: Attributions, targets: int) -> Any:
        return shap.of_pictures(result, targets) if self._has_patches(result) else super().for_shap(result, targets)

    def page(self, row: Attributions, examples: Examples) -> dict[str, Any]:
        return super().page(row, examples) | {"pictures": explorer.pictures(row, examples())}


class ImageViews(PixelViews):
    lists_likeliest = True

    def reads(self, model: Record) -> tuple[str, str]:
        return "Reads", f"images, as {' × '.join(map(str, model['input_shape']))} values"

    def page(self, row: Attributions, examples: Examples) -> dict[str, Any]:
        return Views.page(self, row, examples) | {"photographs": explorer.photographs(row, examples())}


class HeadViews(Views):
    """The views of scores for a transformer's heads, whatever it reads."""

    def figure(self, kept: Attributions, totals: Totals, top: int, summary: bool, about: str) -> "Figure":
        from nexplain_cli.render.plots.heads import head_maps

        return head_maps(kept, totals, summary, about)


VIEWS = {"table": Views, "pixels": PixelViews, "series": SeriesViews, "text": TextViews, "image": ImageViews}


def views_for(schema: Schema, by_part: bool = False) -> Views:
    name = "pixels" if schema.kind == "table" and schema.image else schema.kind
    return VIEWS.get(name, Views)(schema, by_part)


def views_of(metadata: Metadata) -> Views:
    if metadata.of_answers and "at" not in metadata.settings:
        return AnswerViews(metadata.schema, by_part=True)
    return (HeadViews if metadata.by_head else views_for)(metadata.schema, metadata.has_parts)


def views_of_predictions(block: Predictions) -> type[Views]:
    return VIEWS.get(block.kind, Views)
