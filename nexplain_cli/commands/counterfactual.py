from collections.abc import Iterable

from nexplain_cli.commands.common.flags import command
from nexplain_cli.options.commands import CounterfactualOptions


@command(CounterfactualOptions, "What is the least change that alters the answer?")
def counterfactual(options: CounterfactualOptions) -> int:
    """Find the least change to each row that reaches a class or a value.

    Ranges and scales come from --train, or else from the whole of --input.

    \b
    Examples:
      nexplain counterfactual --weights model.yaml --input rows.csv --rows 3 --to accept --freeze age
      nexplain counterfactual --weights model.yaml --input rows.csv --to '<=900' --max-changes 2
    """
    from nexplain_cli.api.counterfactual import start_counterfactual
    from nexplain_cli.commands.common.output import Output, checked_format
    from nexplain_cli.core.results.counterfactuals import Counterfactuals
    from nexplain_cli.render.files import document_file

    def render() -> Iterable[bytes]:
        if form != "table":
            document = Counterfactuals.document_of(seeking.stream(), lambda: (seeking.settings(), seeking.warnings))
            return document_file(document, form)
        from nexplain_cli.render.tables.decisions import counterfactual_tables

        return counterfactual_tables(seeking.stream(), out.screen())

    form = checked_format(options)
    with start_counterfactual(options) as seeking:
        out = Output(options, seeking.run.files)
        out.write(render)
    return out.exit_status(None, seeking.warnings)
