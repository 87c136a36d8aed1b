import math
import re

import pandas as pd

from rcf_jax.reports import comparison

LABEL = "=<script>a_b|50% & \\x\n"


def test_every_format_names_the_protocol_and_escapes_labels(tmp_path):
    start, end = ("set", "some protocol"), (5, 1.5, "cpu")
    rows = [
        (*start, "plain", "hr@10", 0.5, 0.01, 0.7, "plain", math.nan, math.nan, *end),
        (*start, LABEL, "hr@10", 0.25, 0.02, math.nan, "plain", -0.25, 0.001, *end),
    ]
    results = pd.DataFrame(rows, columns=comparison.COLUMNS)
    groups = [(*start, LABEL, "hr@10", LABEL, x, 20, 0.5, 0.1, 0.2, 0.03) for x in (LABEL, "b")]
    fairness = pd.DataFrame(groups, columns=comparison.FAIRNESS_COLUMNS)
    comparison.write(comparison.Report(LABEL, LABEL, results, [LABEL], fairness), tmp_path)
    texts = [(tmp_path / name).read_text(encoding="utf-8") for name in comparison.FILES]
    assert all("some protocol" in text for text in texts)
    _, markdown, latex, html, _ = texts
    assert pd.read_csv(tmp_path / "results.csv")["variant"].tolist() == ["plain", f"'{LABEL}"]
    assert pd.read_csv(tmp_path / "fairness.csv")["group"].tolist() == [f"'{LABEL}", "b"]
    assert "| gap (p) |  | 0.2000 (0.030) |" in markdown and "<script" not in markdown.replace(
        "\\<", ""
    )
    assert "| plain | 0.5000 ± 0.0100 • | 0.7000 | 1.5 s |" in markdown
    assert r"| =\<script\>a\_b\|50% \& \\x  | 0.2500 ± 0.0200 ↓ |" in markdown
    assert r"a\_b\textbar{}50\% \& \textbackslash{}x  & 0.2500 $\pm$" in latex and latex.isascii()
    assert "&lt;script&gt;" in html and not re.search("<script|src=|href=", html)
