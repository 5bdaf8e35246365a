import click


@click.command(short_help="Set up tab completion.")
@click.argument("shell", type=click.Choice(("bash", "zsh", "fish"), case_sensitive=False))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> int:
    """Print the script that completes commands, options and their values in this shell.

    \b
    Examples:
      nexplain completion bash > ~/.local/share/bash-completion/completions/nexplain
      nexplain completion fish > ~/.config/fish/completions/nexplain.fish
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(ctx.find_root().command, {}, "nexplain", "_NEXPLAIN_COMPLETE").source())
    return 0
