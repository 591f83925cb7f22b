"""Write the experts' page and the funder's, which need the templates to have been
installed with the package.
"""

import tempfile

import bayesrct as rct

question = {
    "outcome": "score",
    "text": "How much will scores change?",
    "edges": [None, 0, 10, None],
}
fit = rct.meta("estimate ~ 1 + (1|school)", rct.datasets.eight_schools(), seed=1)
with tempfile.TemporaryDirectory() as folder:
    questions = rct.elicitation_page(f"{folder}/questions.html", [question])
    report = fit.rct.report(f"{folder}/report.html", cost=500, value=100)
    assert question["text"] in questions.read_text(encoding="utf-8")
    assert "chance that its benefit exceeds its cost" in report.read_text(encoding="utf-8")
print(f"Both pages were written by {rct.__file__}")
