"""The public result of `report`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from pathlib import Path

from nexplain_cli.api.results.result import Origin
from nexplain_cli.core.results import report as core
from nexplain_cli.errors import InputError, import_extra
from nexplain_cli.options.kinds import FILE
from nexplain_cli.render.destination import refuse_overwriting, writing


@dataclass(frozen=True, eq=False, repr=False)
class Report(core.Report):
    """It is true if every rule passed and every explanation adds up."""

    origin: Origin = Origin()  # noqa: RUF009

    def __bool__(self) -> bool:
        return self.passed

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page."""
        render = page_renderer(path := FILE.accept("path", path))
        refuse_overwriting(Path(path), self.origin.files)
        page = render(self)
        with writing(Path(path)) as file:
            file.write(page)

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles and the notebook's stay apart."""
        page = escape(page_renderer(None)(self).decode())
        return f'<iframe sandbox title="Model report" style="width:100%;height:48em;border:0" srcdoc="{page}"></iframe>'


def page_renderer(path: Path | None) -> Callable[[core.Report], bytes]:
    """Refuses a missing extra, or a name that promises another format."""
    if path is not None and path.suffix.lower() not in ("", ".html", ".htm"):
        raise InputError(f"{path}: the report is a web page, so name it .html. For a PDF, print it from a browser.")
    for module in ("jinja2", "matplotlib"):
        import_extra(module, "report")
    from nexplain_cli.render.html.page import report_page

    return report_page
