import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import click

from nexplain_cli.commands.common.flags import as_words, command
from nexplain_cli.commands.common.messages import say
from nexplain_cli.options.commands import (
    ContribOptions,
    CounterfactualOptions,
    ExampleImportanceOptions,
    ExploreOptions,
    FeatureImportanceOptions,
)


@command(ExploreOptions, "What changes if I move this input?")
def explore(options: ExploreOptions) -> int:
    """Serve a local page with a slider for each feature, or a box for a text, until Ctrl+C.

    \b
    Examples:
      nexplain explore --weights model.yaml --input rows.csv
      nexplain explore --weights model.yaml --input rows.csv --train train.csv --port 8000 --no-browser
    """
    import tempfile
    import webbrowser

    from nexplain_cli.api.explore import start_explore
    from nexplain_cli.render.progress import ProgressDisplay

    def arguments(found: Collection[str]) -> dict[str, list[str]]:
        # A column that only the training rows have would be refused by a command that does not read them.
        alone = {key: tuple(name for name in getattr(options, key) if name in found) for key in ("label", "ignore")}
        each = (
            ContribOptions.of(options, **alone, id=options.id if options.id in found else None, seed=0),
            FeatureImportanceOptions.of(options),
            ExampleImportanceOptions.of(options, seed=0),
            CounterfactualOptions.of(options),
        )
        return {own.command: as_words(own)[2:] for own in each}

    with start_explore(options, arguments) as server, tempfile.TemporaryDirectory() as private:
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
