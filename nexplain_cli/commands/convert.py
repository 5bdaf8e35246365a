from itertools import count
from pathlib import Path
from typing import Any

import click

from nexplain_cli.commands import options


@click.command(short_help="The same model as YAML + npz.")
@options.model
@click.option("--output", type=options.FILE, required=True, metavar="FILE", help="The YAML file to write.")
@options.config
def convert(**given: Any) -> int:
    """Write any readable model as a YAML file with an .npz beside it, which need no extra to open.

    \b
    Examples:
      nexplain convert --weights model.onnx --output model.yaml
      nexplain convert --weights weights.safetensors --activation gelu --output model.yaml
    """
    import numpy as np

    from nexplain_cli.commands.destination import refuse_overwriting, writing
    from nexplain_cli.commands.job import Job
    from nexplain_cli.commands.messages import say
    from nexplain_cli.readers.models.yaml.export import export_model

    path: Path = given["output"]
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise click.UsageError("--output names the YAML file, so it must end in .yaml or .yml.")
    job = Job(given, every_head=True)
    refuse_overwriting(path, job.sources)
    arrays_path = _arrays_path(path, job.sources)
    text, arrays = export_model(job.model, arrays_path)
    with writing(path) as file, writing(arrays_path) as arrays_file:
        file.write(text)
        file.flush()
        np.savez(arrays_file, **arrays)  # type: ignore[arg-type]
    say("Note", f"Wrote {path} and {arrays_path}.")
    return 0


def _arrays_path(path: Path, sources: list[Path]) -> Path:
    """Named after the YAML file. An existing .npz is replaced only if an earlier conversion to `path` wrote it."""
    earlier = path.read_bytes().splitlines() if path.is_file() else []
    names = (path.with_name(f"{path.stem}{f'-{n}' if n > 1 else ''}.npz") for n in count(1))
    for name in names:
        is_ours = f"arrays: {name.name}".encode() in earlier and b"format: 1" in earlier[:1]
        if not name.exists() or (is_ours and not any(map(name.samefile, sources))):
            break
    return name
