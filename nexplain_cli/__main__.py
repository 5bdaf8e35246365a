"""The program's entry. It imports nothing until it can answer Ctrl+C."""


def main() -> None:
    try:
        import atexit
        import gc

        gc.set_threshold(10_000)  # at the default, searching the new modules for garbage is a fifteenth of a short run
        atexit.register(gc.freeze)  # and the search at exit frees nothing that the system would not
        from nexplain_cli.commands import main as command

        command.main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None


if __name__ == "__main__":
    main()
