from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import click

from nexplain_cli.commands.common import options


@click.command(short_help="What is the least change that alters the answer?")
@options.model
@options.rows
@options.goal
@click.option("--target", metavar="NAME|INDEX", help="The output, or the class's probability, that must reach X.")
@options.constraints
@click.option(
    "--count", type=int, default=1, metavar="N", help="Answers that differ in what they change.  [default: 1]"
)
@options.train()
@click.option("--proof-seconds", type=float, metavar="S", help="For each row's proof; 0 skips it.  [default: 5]")
@options.output("table", "csv", "json", "jsonl")
@options.strict
@options.config
def counterfactual(**given: Any) -> int:
    """Find the least change to each row that reaches a class or a value.

    Ranges and scales come from --train, or else from the whole of --input.

    \b
    Examples:
      nexplain counterfactual --weights model.yaml --input rows.csv --rows 3 --to accept --freeze age
      nexplain counterfactual --weights model.yaml --input rows.csv --to '<=900' --max-changes 2
    """
    from nexplain_cli.api.counterfactual import Seeking
    from nexplain_cli.commands.common.job import Job
    from nexplain_cli.render.files.counterfactuals import counterfactual_file

    job = Job(given)
    job.out.require_format("table", "csv", "json", "jsonl")
    run = Seeking(job.context)

    def closing() -> dict[str, Any]:
        return {"settings": run.settings(), "warnings": list(map(asdict, run.warnings))}

    def render() -> Iterable[bytes]:
        if job.out.format != "table":
            return counterfactual_file(run.stream(), job.out.format, closing)
        from nexplain_cli.render.tables.counterfactuals import counterfactual_tables

        return counterfactual_tables(run.stream(), job.out.screen())

    job.out.write(render)
    return job.out.exit_status(None, run.warnings)
