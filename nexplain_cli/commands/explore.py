"""The command that serves the what-if page."""

import threading
from contextlib import suppress
from pathlib import Path

import click

from nexplain_cli.commands.flags import command
from nexplain_cli.commands.output import say
from nexplain_cli.options.commands import ExploreOptions
from nexplain_cli.render.progress import ProgressDisplay


@command(ExploreOptions, "What happens if I change this input?")
def explore(options: ExploreOptions) -> int:
    """Open a local what-if page, with a slider for each feature or a box for a text. It runs until you press Ctrl+C.

    \b
    Examples:
      nexplain explore --weights model.onnx --input rows.csv --train train.csv
    """
    import tempfile
    import webbrowser

    from nexplain_cli.api.explore import start_explore

    with start_explore(options) as server, tempfile.TemporaryDirectory() as private:
        assert isinstance(options.progress, ProgressDisplay)
        options.progress.clear()
        click.echo(server.url)
        say("Note", "The page is ready at the address above. Press Ctrl+C to stop.")
        if not options.no_browser:
            # Every user can read a browser's command line, so it gets a private file that leads to the address.
            door = Path(private, "nexplain.html")
            door.write_text(f'<meta http-equiv="refresh" content="0; url={server.url}">')
            threading.Thread(target=webbrowser.open, args=[door.as_uri()], daemon=True).start()
        with suppress(KeyboardInterrupt):
            server.serve_forever()
    return 0
