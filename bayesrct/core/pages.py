"""Write a page as one HTML file that uses nothing outside itself.

Each package keeps its page in templates/.
"""

import base64
import hashlib
import os
import re
from importlib import resources
from pathlib import Path
from typing import Any

from bayesrct.core.errors import InputError


def html_path(path: Any, call: str) -> Path:
    """Check the path to which `call` is to write its page."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{call} takes a path first, not a {type(path).__name__}.")
    target = Path(path).expanduser()
    if target.suffix.casefold() not in (".html", ".htm"):
        raise InputError(
            f"The page's name must end in .html, or no browser would open it; got '{path}'."
        )
    if not target.parent.is_dir():
        raise InputError(
            f"There is no folder '{target.parent}' to write the page in. Make it first."
        )
    return target


def read_template(package: str, name: str) -> str:
    """The text of a file in a package's templates/."""
    return (resources.files(package) / "templates" / name).read_text(encoding="utf-8")


def write_page(target: Path, *, package: str, scripts: list[str], **content: Any) -> None:
    """Fill in page.html, with its styles and scripts inside it, and a policy that lets
    the browser use nothing else.
    """
    import jinja2

    style = read_template("bayesrct.core", "base.css") + read_template(package, "page.css")
    script = "\n".join(read_template(package, name) for name in scripts)
    policy = (
        f"default-src 'none'; style-src {_hash_source(style)}; script-src {_hash_source(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # An expert's file keeps the order of the blank form, which starts with its format.
    environment.policies["json.dumps_kwargs"] = {"sort_keys": False}
    environment.filters["paragraphs"] = _paragraphs
    html = environment.get_template("page.html").render(
        style=style, script=script, policy=policy, **content
    )
    # Encoded first, so that text which can't be leaves an earlier page whole.
    target.write_bytes(html.encode())


def _hash_source(code: str) -> str:
    digest = hashlib.sha256(code.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


def _paragraphs(text: str) -> list[str]:
    return [paragraph for paragraph in re.split(r"\n\s*\n", text) if paragraph]
