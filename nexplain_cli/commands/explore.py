import tempfile
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from nexplain_cli.commands.common import options
from nexplain_cli.commands.common.command_line import as_words

OWN_OPTIONS = {
    "baseline": "feature-importance",
    "seed": "feature-importance",
    "train": "feature-importance example-importance",
}


@click.command(short_help="What changes if I move this input?")
@options.model
@options.input_file()
@options.train()
@options.tables
@options.baseline
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="[default: any free one]")
@click.option("--no-browser", is_flag=True, help="Only print the page's address.")
@options.seed
@options.config
def explore(**given: Any) -> int:
    """Serve a local page with a slider for each feature, or a box for a text, until Ctrl+C.

    \b
    Examples:
      nexplain explore --weights model.yaml --input rows.csv
      nexplain explore --weights model.yaml --input rows.csv --train train.csv --port 8000 --no-browser
    """
    import webbrowser

    from nexplain_cli.api.explore import what_if_server
    from nexplain_cli.commands.common.job import Job
    from nexplain_cli.commands.common.messages import say

    def arguments(found: Collection[str]) -> dict[str, list[str]]:
        # A column that only the training rows have would be refused by a command that does not read them.
        alone = {key: tuple(name for name in given[key] if name in found) for key in ("label", "ignore")}
        alone_given = {**given, **alone, "id": given["id"] if given["id"] in found else None}
        words = {
            "contrib": _arguments(alone_given, "contrib"),
            "feature-importance": _arguments(given, "feature-importance"),
        }
        return words | dict.fromkeys(("example-importance", "counterfactual"), _arguments(given, "example-importance"))

    job = Job(given)
    with what_if_server(job.context, given["port"], arguments) as server, tempfile.TemporaryDirectory() as private:
        job.progress.clear()
        click.echo(server.url)
        say("Note", "The page is ready at the address above. Press Ctrl+C to stop.")
        if not given["no_browser"]:
            # Every user can read a browser's command line, so it gets a private file that leads to the address.
            door = Path(private, "nexplain.html")
            door.write_text(f'<meta http-equiv="refresh" content="0; url={server.url}">')
            threading.Thread(target=webbrowser.open, args=[door.as_uri()], daemon=True).start()
        with suppress(KeyboardInterrupt):
            server.serve_forever()
    return 0


def _arguments(given: Mapping[str, Any], command: str) -> list[str]:
    """The options that were given, as that command would take them."""
    own = {name: value for name, value in given.items() if command in OWN_OPTIONS.get(name, command)}
    return as_words(explore, {**own, "port": None, "no_browser": None})
