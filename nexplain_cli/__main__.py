"""The program's entry. It imports nothing until it can answer Ctrl+C."""


def main() -> None:
    try:
        import atexit
        import gc
        import os

        # The first search for garbage waits for the imports, which leave none. The one at exit frees nothing useful.
        gc.set_threshold(100_000)
        gc.callbacks.append(lambda *_: gc.set_threshold(10_000))
        atexit.register(gc.freeze)
        # Idle threads of BLAS then spin for about a millisecond, and not for tens of them on a core that is needed.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")
        from nexplain_cli.commands import main as command

        command.main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None


if __name__ == "__main__":
    main()
