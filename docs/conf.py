"""Sphinx builds the manual, and runs each task page and vignette to show its output and plots."""

import os
import shutil
from pathlib import Path

import bayesrct

project = "bayesrct"
release = bayesrct.__version__
copyright = "The bayesrct authors"

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "code"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
exclude_patterns = ["_build", "conf.py"]
html_theme = "furo"

nb_custom_formats = {".py": ["jupytext.reads", {"fmt": "py:percent"}]}
nb_execution_mode = "force"
nb_execution_timeout = 900
nb_execution_raise_on_error = True
nb_merge_streams = True
# Every step of a progress bar would show on the page.
os.environ["TQDM_DISABLE"] = "1"

# Sphinx reads only below docs/.
_here = Path(__file__).parent
shutil.copytree(
    _here.parent / "vignettes",
    _here / "vignettes",
    dirs_exist_ok=True,
    ignore=shutil.ignore_patterns("_*"),
)
