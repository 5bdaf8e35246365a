"""Lists the benchmarks, or runs one: python -m benchmarks [NAME [ARGUMENT ...]]."""

import ast
import pkgutil
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

FOLDERS = ("speed", "size", "quality")  # Every module in these is a benchmark.


def modules_in(folder: str) -> dict[str, str]:
    found = pkgutil.iter_modules([str(Path(__file__).with_name(folder))])
    return {module.name.replace("_", "-"): f"benchmarks.{folder}.{module.name}" for module in found}


def docstring(module: str) -> str:
    """Reads it from the source, since importing a benchmark needs its peers and takes seconds."""
    return ast.get_docstring(ast.parse(Path(find_spec(module).origin).read_text(encoding="utf-8")))


def main() -> None:
    modules = {name: module for folder in FOLDERS for name, module in modules_in(folder).items()}
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help"):
        print("Usage: python -m benchmarks NAME [ARGUMENT ...]. Add --help after a name to learn more of it.")
        for folder in FOLDERS:
            print(f"\n{docstring(f'benchmarks.{folder}')}")
            for name, module in modules_in(folder).items():
                print(f"  {name:24}{docstring(module).splitlines()[0]}")
    elif name not in modules:
        sys.exit(f"There is no benchmark {name!r}. python -m benchmarks lists them.")
    elif {"-h", "--help"} & set(arguments):
        print(docstring(modules[name]))
    else:
        sys.argv[1:] = arguments
        runpy.run_module(modules[name], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
