"""Rendering the HTML pages. Each is one file, with its photos and styles inside."""

from base64 import b64encode
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from capsteer.evaluate.report.gallery import Gallery


def render(template: str, gallery: Gallery, path: Path, /, **values: object) -> None:
    """Write the page of a template in this folder. Its photos come from the gallery."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"base64": lambda data: b64encode(data).decode()}
    environment.globals["thumbnail"] = cache(gallery.thumbnail)
    page = environment.get_template(template).render(values)
    path.write_text(page, encoding="utf-8", errors="replace")  # a folder's name may be no UTF-8
