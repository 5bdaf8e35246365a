"""The commands that run, describe and convert a model."""

from nexplain_cli.commands.flags import command
from nexplain_cli.commands.output import Output, say
from nexplain_cli.options.commands import ConvertOptions, InspectOptions, PredictOptions


@command(PredictOptions, "What does the model output?")
def predict(options: PredictOptions) -> int:
    """Run the model on some rows. Compare its outputs with your framework's before you trust an explanation.

    \b
    Examples:
      nexplain predict --weights model.onnx --input rows.csv
      nexplain predict --weights model.onnx --input rows.csv --set age=40
    """
    from nexplain_cli.api.predict import Predicting
    from nexplain_cli.api.run import open_run
    from nexplain_cli.core.results.predictions import Predictions

    def table() -> list[bytes]:
        from nexplain_cli.render.tables.predictions import prediction_table

        return [prediction_table(predicting.stream(), run.model.head.threshold, out.screen())]

    with open_run(options, every_head=True) as run:
        predicting, out = Predicting(run), Output(options, run.files)
        out.write_result(table, lambda: Predictions.document_of(predicting.stream(), predicting.closing))
    return out.exit_status(None, predicting.warnings)


@command(InspectOptions, "What was loaded, and what was assumed?")
def inspect(options: InspectOptions) -> int:
    """Show a model's task, features, outputs and layers, and whatever nexplain had to assume about it.

    \b
    Examples:
      nexplain inspect --weights model.onnx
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


@command(ConvertOptions, "Save a model as an editable YAML model file.")
def convert(options: ConvertOptions) -> int:
    """Save a model as a YAML model file, with its weights beside it. With --train, the file also stores the mean of the
    training rows as its baseline.

    \b
    Examples:
      nexplain convert --weights model.onnx --output model.yaml
    """
    from nexplain_cli.api.models import write_converted

    path, arrays_path = write_converted(options)
    say("Note", f"Wrote {path} and {arrays_path}.")
    return 0
