from collections.abc import Iterable

from nexplain_cli.commands.common.flags import command
from nexplain_cli.options.commands import PredictOptions


@command(PredictOptions, "What does the model output?")
def predict(options: PredictOptions) -> int:
    """Run the model. Compare this with your framework before you trust an explanation.

    \b
    Examples:
      nexplain predict --weights model.yaml --input rows.csv
      nexplain predict --weights model.yaml --input rows.csv --set age=40 --format csv
    """
    from nexplain_cli.api.predict import start_predict
    from nexplain_cli.commands.common.output import Output, checked_format
    from nexplain_cli.core.results.predictions import Predictions
    from nexplain_cli.render.files import document_file

    def render() -> Iterable[bytes]:
        if form != "table":
            document = Predictions.document_of(
                predicting.stream(), lambda: (predicting.settings(), predicting.warnings)
            )
            return document_file(document, form)
        from nexplain_cli.render.tables.predictions import prediction_table

        return [prediction_table(predicting.stream(), out.screen())]

    form = checked_format(options)
    with start_predict(options) as predicting:
        out = Output(options, predicting.run.files)
        out.write(render)
    return out.exit_status(None, predicting.warnings)
