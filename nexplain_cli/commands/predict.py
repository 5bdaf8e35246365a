from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import click

from nexplain_cli.commands import options


@click.command(short_help="What does the model output?")
@options.model
@options.rows
@options.results
@options.strict
@options.config
def predict(**given: Any) -> int:
    """Run the model. Compare this with your framework before you trust an explanation.

    \b
    Examples:
      nexplain predict --weights model.yaml --input rows.csv
      nexplain predict --weights model.yaml --input rows.csv --set age=40 --format csv
    """
    from nexplain_cli.commands.job import Job
    from nexplain_cli.core.diagnostics import Diagnostic, merge_warnings
    from nexplain_cli.core.results.predictions import Predictions
    from nexplain_cli.methods.prediction import predictions
    from nexplain_cli.render.files.predictions import prediction_file

    job = Job(given, every_head=True)
    table = job.open(given["input"])
    warnings: list[Diagnostic] = []

    def predicted() -> Iterator[Predictions]:
        done, expected = 0, job.expected_rows(table)
        for block in predictions(job.model, job.selected(table)):
            job.progress("rows", done := done + len(block.rows), expected)
            warnings[:] = merge_warnings([*warnings, *block.warnings])
            yield block

    def closing() -> dict[str, Any]:
        return {"settings": {**job.model.settings, **job.digests()}, "warnings": list(map(asdict, warnings))}

    def render() -> Iterable[bytes]:
        if job.out.format != "table":
            return prediction_file(predicted(), job.out.format, closing)
        from nexplain_cli.render.tables.predictions import prediction_table

        return [prediction_table(predicted(), job.out.screen())]

    job.out.write(render)
    return job.out.exit_status(None, warnings)
