from nexplain_cli.commands.common.flags import command
from nexplain_cli.options.commands import InspectOptions


@command(InspectOptions, "What was loaded, and what was assumed?")
def inspect(options: InspectOptions) -> int:
    """Show a model's task, features, outputs and layers, and whatever had to be assumed.

    \b
    Examples:
      nexplain inspect --weights model.yaml
      nexplain inspect --weights model.npz --activation tanh --format json
    """
    from nexplain_cli.api.inspect import description
    from nexplain_cli.commands.common.output import Output, checked_format
    from nexplain_cli.core.results.records import SCHEMA
    from nexplain_cli.render.files import to_json
    from nexplain_cli.render.tables.model import model_table

    form = checked_format(options)
    model, files = description(options)
    out = Output(options, files)
    if form == "json":
        out.write(lambda: [to_json({"schema": SCHEMA, "command": "inspect", **model}) + b"\n"])
    else:
        out.write(lambda: [model_table(model, out.screen())])
    return 0
