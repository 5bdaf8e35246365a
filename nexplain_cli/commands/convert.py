from typing import Any

import click

from nexplain_cli.commands.common import options


@click.command(short_help="The same model as YAML + npz.")
@options.model
@click.option("--output", type=options.FILE, required=True, metavar="FILE", help="The YAML file to write.")
@options.train()
@options.tables
@options.config
def convert(**given: Any) -> int:
    """Write any readable model as a YAML file with an .npz beside it, which need no extra to open.

    With --train, the mean of the training rows is stored as the model's baseline.

    \b
    Examples:
      nexplain convert --weights model.onnx --output model.yaml
      nexplain convert --weights weights.safetensors --activation gelu --output model.yaml
    """
    from nexplain_cli.api.convert import SUFFIXES, write_converted
    from nexplain_cli.commands.common.job import Job
    from nexplain_cli.commands.common.messages import say

    if given["output"].suffix.lower() not in SUFFIXES:
        raise click.UsageError("--output names the YAML file, so it must end in .yaml or .yml.")
    path, arrays_path = write_converted(Job(given).context, given["output"])
    say("Note", f"Wrote {path} and {arrays_path}.")
    return 0
