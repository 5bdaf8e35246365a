from nexplain_cli.commands.common.flags import command
from nexplain_cli.commands.common.messages import say
from nexplain_cli.options.commands import ConvertOptions


@command(ConvertOptions, "The same model as YAML + npz.")
def convert(options: ConvertOptions) -> int:
    """Write any readable model as a YAML file with an .npz beside it, which need no extra to open.

    With --train, the mean of the training rows is stored as the model's baseline.

    \b
    Examples:
      nexplain convert --weights model.onnx --output model.yaml
      nexplain convert --weights weights.safetensors --activation gelu --output model.yaml
    """
    from nexplain_cli.api.convert import write_converted

    path, arrays_path = write_converted(options)
    say("Note", f"Wrote {path} and {arrays_path}.")
    return 0
