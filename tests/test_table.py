from html.parser import HTMLParser

import numpy as np
import pytest
from markdown_it import MarkdownIt

import bayesrct as rct
from tests.trials import households

LABELS = ["$5 or $10", "a_b_c", "<b>x</b>", "50% & up", "a|*b*"]


@pytest.fixture(scope="module")
def fit():
    return rct.fit("y ~ treat + (treat | site)", households().assign(site=lambda d: np.array(LABELS)[d.site]), seed=1)


def shown_text(page):
    found, parser = [], HTMLParser()
    parser.handle_data = found.append
    parser.feed(page)
    return found


@pytest.mark.parametrize(
    "render", [lambda t: t.to_html(), lambda t: MarkdownIt("js-default", {"html": True}).render(t.to_markdown())]
)
def test_labels_come_back_from_html_and_markdown_as_they_were_written(fit, render):
    summary = shown_text(render(fit.rct.summary()[["mean", "sd"]].round(2)))
    probabilities = shown_text(render(rct.as_table(fit.rct.prob_exceeds([0, 1], of="sites"))))
    for label in LABELS:
        assert f"site effect[{label}]" in summary
        assert label in probabilities


def test_latex_escapes_labels_and_keeps_its_columns(fit):
    latex = fit.rct.summary().to_latex()
    for escaped in (r"\$5 or \$10", r"a\_b\_c", r"\textless{}b\textgreater{}", r"50\% \& up", r"ols\_se"):
        assert escaped in latex
    assert len({line.replace(r"\&", "").count("&") for line in latex.splitlines() if line.endswith(r"\\")}) == 1
    assert r"control\_mean" in rct.as_table(fit.rct.pooling()).to_latex()
