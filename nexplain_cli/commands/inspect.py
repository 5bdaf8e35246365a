from typing import Any

import click

from nexplain_cli.commands.common import options


@click.command(short_help="What was loaded, and what was assumed?")
@options.model
@options.output("table", "json")
@options.config
def inspect(**given: Any) -> int:
    """Show a model's task, features, outputs and layers, and whatever had to be assumed.

    \b
    Examples:
      nexplain inspect --weights model.yaml
      nexplain inspect --weights model.npz --activation tanh --format json
    """
    from nexplain_cli.api.inspect import description
    from nexplain_cli.commands.common.job import Job
    from nexplain_cli.render.files.encoding import SCHEMA, to_json
    from nexplain_cli.render.tables.model import model_table

    job = Job(given)
    job.out.require_format("table", "json")
    model = description(job.context)
    if job.out.format == "json":
        job.out.write(lambda: [to_json({"schema": SCHEMA, "command": "inspect", **model}) + b"\n"])
    else:
        job.out.write(lambda: [model_table(model, job.out.screen())])
    return 0
