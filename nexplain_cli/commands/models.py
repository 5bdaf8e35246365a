"""The commands that run, describe and convert a model."""

from nexplain_cli.commands.flags import command
from nexplain_cli.commands.output import Output, say
from nexplain_cli.options.commands import ConvertOptions, InspectOptions, PredictOptions


@command(PredictOptions, "What does the model output?")
def predict(options: PredictOptions) -> int:
    """Run the model. Compare this with your framework before you trust an explanation.

    \b
    Examples:
      nexplain predict --weights model.yaml --input rows.csv
      nexplain predict --weights model.yaml --input rows.csv --set age=40 --format csv
    """
    from nexplain_cli.api.predict import start_predict
    from nexplain_cli.core.results.predictions import Predictions

    def table() -> list[bytes]:
        from nexplain_cli.render.tables.predictions import prediction_table

        return [prediction_table(predicting.stream(), predicting.run.model.head.threshold, out.screen())]

    with start_predict(options) as predicting:
        out = Output(options, predicting.run.files)
        out.write_result(table, lambda: Predictions.document_of(predicting.stream(), predicting.closing))
    return out.exit_status(None, predicting.warnings)


@command(InspectOptions, "What was loaded, and what was assumed?")
def inspect(options: InspectOptions) -> int:
    """Show a model's task, features, outputs and layers, and whatever had to be assumed.

    \b
    Examples:
      nexplain inspect --weights model.yaml
      nexplain inspect --weights model.npz --activation tanh --format json
    """
    from nexplain_cli.api.models import description
    from nexplain_cli.core.results.records import SCHEMA
    from nexplain_cli.render.files import to_json
    from nexplain_cli.render.tables.model import model_table

    model, files = description(options)
    out = Output(options, files)
    if options.format == "json":
        out.write(lambda: [to_json({"schema": SCHEMA, "command": "inspect", **model}) + b"\n"])
    else:
        out.write(lambda: [model_table(model, out.screen())])
    return 0


@command(ConvertOptions, "The same model as YAML + npz.")
def convert(options: ConvertOptions) -> int:
    """Write any readable model as a YAML file with an .npz beside it, which need no extra to open.

    With --train, the mean of the training rows is stored as the model's baseline.

    \b
    Examples:
      nexplain convert --weights model.onnx --output model.yaml
      nexplain convert --weights weights.safetensors --activation gelu --output model.yaml
    """
    from nexplain_cli.api.models import write_converted

    path, arrays_path = write_converted(options)
    say("Note", f"Wrote {path} and {arrays_path}.")
    return 0
