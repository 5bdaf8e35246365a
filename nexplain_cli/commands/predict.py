from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import click

from nexplain_cli.commands.common import options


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
    from nexplain_cli.api.predict import Predicting
    from nexplain_cli.commands.common.job import Job
    from nexplain_cli.render.files.predictions import prediction_file

    job = Job(given)
    run = Predicting(job.context)

    def closing() -> dict[str, Any]:
        return {"settings": run.settings(), "warnings": list(map(asdict, run.warnings))}

    def render() -> Iterable[bytes]:
        if job.out.format != "table":
            return prediction_file(run.stream(), job.out.format, closing)
        from nexplain_cli.render.tables.predictions import prediction_table

        return [prediction_table(run.stream(), job.out.screen())]

    job.out.write(render)
    return job.out.exit_status(None, run.warnings)
