"""The `nexplain` command, and the one place where failures and signals become exit codes."""

import gc
import os
import signal
import sys
import threading
from contextlib import suppress
from types import FrameType

import click

from nexplain_cli import __version__
from nexplain_cli.commands.explaining import (
    contrib,
    counterfactual,
    dependence,
    example_importance,
    explore,
    feature_importance,
)
from nexplain_cli.commands.flags import Commands
from nexplain_cli.commands.judging import check, compare, evaluate, report
from nexplain_cli.commands.models import convert, inspect, predict
from nexplain_cli.commands.output import say
from nexplain_cli.errors import InputError, as_flag, spelling_options
from nexplain_cli.render.destination import guard_standard_streams, remove_partial_files

BAD_INPUT, INTERNAL_FAULT, INTERRUPTED = 2, 3, 130
STOPPING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@click.command(short_help="Set up tab completion.")
@click.argument("shell", type=click.Choice(("bash", "zsh", "fish"), case_sensitive=False))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> int:
    """Print the script that completes commands, options and their values in this shell.

    \b
    Examples:
      eval "$(nexplain completion bash)"
      nexplain completion fish > ~/.config/fish/completions/nexplain.fish
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(ctx.find_root().command, {}, "nexplain", "_NEXPLAIN_COMPLETE").source())
    return 0


SECTIONS = {
    "Explain predictions": [feature_importance, contrib, example_importance, counterfactual, dependence, explore],
    "Review a model": [report, check, compare, evaluate],
    "Get started": [inspect, predict, convert, completion],
}


@click.group(
    cls=Commands,
    sections=SECTIONS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="The exit status is 0 if all is well, 1 if a check failed, 2 for bad usage or input, and 3 for a fault in "
    "nexplain.",
)
@click.version_option(__version__, prog_name="nexplain", message="%(prog)s %(version)s")
def cli() -> None:
    """Explain a neural network from its weight file. Every command takes -h.

    \b
    Examples:
      nexplain feature-importance --weights model.onnx --input rows.csv
    """


def run(arguments: list[str] | None = None) -> int:
    try:
        with spelling_options(as_flag):
            return cli.main(arguments, "nexplain", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.UsageError as error:
        where = error.ctx.command_path if error.ctx else "nexplain"
        say("Error", f"{error.format_message()} See '{where} --help'.")
    except InputError as error:
        say("Error", str(error))
    except MemoryError:
        say("Error", "this needs more memory than is free. Try fewer rows, a cheaper method or a smaller model.")
    except click.Abort:
        return INTERRUPTED
    except Exception as error:
        if os.environ.get("NEXPLAIN_DEBUG"):
            raise
        say("Internal fault", f"{type(error).__name__}: {error}. Set NEXPLAIN_DEBUG=1 to see where, and report it.")
        return INTERNAL_FAULT
    return BAD_INPUT


def main() -> None:
    _stop_on_signals()
    guard_standard_streams()
    try:
        status = run()
    except SystemExit as stop:
        status = int(stop.code or 0)
    except KeyboardInterrupt:
        status = INTERRUPTED
    with suppress(InputError):  # results are flushed as they are written, so this run has failed already
        sys.stdout.flush()
    if threading.active_count() > 1:  # Python would wait for blocks whose results nobody wants
        os._exit(status)
    gc.freeze()  # spares the last collection, a tenth of a short run
    sys.exit(status)


def _stop_on_signals() -> None:
    """A signal then leaves no traceback, and no half-written file."""
    for number in STOPPING:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _stop)


def _stop(number: int, frame: FrameType | None) -> None:
    remove_partial_files()  # here, since a second signal could cut the unwinding short
    if _is_importing(frame):  # libraries swallow an exception there, or report it as a broken install
        os._exit(128 + number)
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    sys.exit(128 + number)


def _is_importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None
