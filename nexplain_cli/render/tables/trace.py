"""`--trace`: Algorithm 1 layer by layer, as the paper works its example."""

from collections.abc import Sequence

import numpy as np

from nexplain_cli.core.results.attributions import LayerTrace
from nexplain_cli.render.digits import Digits
from nexplain_cli.render.tables.page import Page

UNITS_SHOWN = 12
COLUMN_WIDTH = 9


def show_trace(page: Page, layers: Sequence[LayerTrace], features: Sequence[str]) -> None:
    fit = max(1, (page.screen.width - 32) // (COLUMN_WIDTH + 2))
    # Where not all fit: the features that matter most at the output.
    columns = np.sort(np.argsort(-abs(layers[-1].contributions).sum(axis=0), kind="stable")[:fit])
    for index, layer in enumerate(layers):
        units = range(min(UNITS_SHOWN, len(layer.sums)))
        matrix = layer.contributions[: len(units), columns]
        sums, rates = Digits([*layer.sums[units], *layer.outputs[units]]), Digits(layer.rates[units])
        digits = Digits(matrix.ravel())
        body = [
            [
                str(n),
                sums.plain(layer.sums[n]),
                sums.plain(layer.outputs[n]),
                rates.plain(layer.rates[n]),
                *map(digits.plain, matrix[n]),
            ]
            for n in units
        ]
        page.line()
        page.line(f"Layer {index} ({page.name(layer.layer)}): rate = output / weighted sum; then the contributions")
        headers = ["unit", "sum", "output", "rate", *(page.name(features[n], COLUMN_WIDTH) for n in columns)]
        page.table(headers, [body], "r" * len(headers))
        if len(units) < len(layer.sums) or len(columns) < len(features):
            page.line(
                f"{len(units)} of {len(layer.sums):,} units, {len(columns)} of {len(features):,} features. "
                "Get all with --format json.",
                "dim",
            )
    page.line()
