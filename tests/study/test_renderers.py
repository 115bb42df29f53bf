"""The files that `pet report` writes."""

import csv
import html
import json
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

import pet
from pet.cli.main import main
from pet.study.renderers.plots import pareto_front
from tests.studies import write_failure, write_run, write_runs, write_varied_study

ODD = r"=1+1<b>&$x^2$_%#{}\|*a*`é中[1]"
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    write_varied_study(folder, ODD)
    (folder / "cut short").mkdir()
    (folder / "cut short" / "history.jsonl").touch()
    assert main(["report", str(folder)]) == 0
    return folder


def test_the_terminal_ends_with_the_verdict_and_the_page_and_needs_no_torch(tmp_path):
    write_runs(tmp_path, "lora", [0.8, 0.81, 0.82])
    write_runs(tmp_path, "sam", [0.6] * 3)
    script = "import sys; sys.modules['torch'] = None; from pet.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "report", tmp_path, "baseline=sam", "--margin", "2"]
    lines = [" ".join(line.split()) for line in subprocess.check_output(command, text=True).splitlines()]
    low, high = pet.compare(tmp_path).contests[0].entries[0].interval
    assert f"lora 3 81.0 81.0 1.0 {low:.1f} to {high:.1f} 1,000 0.001 60 s 900 MB 1.0 MB" in lines
    assert "Take lora: it is better than every other method." in lines
    assert lines[-3].startswith("pet predict ")
    assert lines[-1] == f"Report: {tmp_path / 'report.html'}"
    assert "within 2 of zero" in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["none"], "There is no folder"),
        (["."], "holds no run"),
        ([".", "margin=-1"], "margin=-1.0 is not valid"),
    ],
)
def test_mistakes(command, tmp_path, monkeypatch, arguments, expected):
    monkeypatch.chdir(tmp_path)
    assert expected in command("report", *arguments, status=2)


def test_a_study_of_failures_or_of_one_bare_run_still_gets_every_file(command, tmp_path):
    write_failure(tmp_path / "failed")
    write_run(tmp_path / "bare", trainable=0, spec={}, environment={}, cost={}, command=[], curve=[])
    for name, expected in {"failed": "The loss became NaN", "bare": "nothing to compare"}.items():
        assert expected in command("report", tmp_path / name)
        assert all(expected in (tmp_path / name / f"report.{form}").read_text() for form in ("md", "html"))


def test_the_csv_has_a_row_for_each_run_and_no_formula(study):
    with (study / "results.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len(list(study.glob("*/result.json")))
    assert sum(row["reported"] == "True" for row in rows) == 30
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    for row in rows:
        result = json.loads((study / row["folder"] / "result.json").read_text())
        assert (row["status"], row["method"].lstrip("'")) == (result["status"], result["method"])
        assert (
            row["test"] == row["test/accuracy"] == str(result["metrics"].get("test", {}).get("accuracy", ""))
        )


def test_the_users_text_stays_text_in_markdown(study):
    rendered = MarkdownIt().enable("table").render((study / "report.md").read_text())
    assert f"<td>{html.escape(ODD)}</td>" in rendered
    assert "<b>" not in rendered
    assert "<em>" not in rendered


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(study, tmp_path):
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", study / "report.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert "Missing character" not in (tmp_path / "report.log").read_text(errors="replace")


def test_the_latex_is_ascii_with_the_users_text_escaped(study):
    text = (study / "report.tex").read_text(encoding="ascii")
    assert r"\&\$x\textasciicircum{}2\$\_\%\#\{\}\textbackslash{}" in text
    assert text.count(r"\toprule") == text.count(r"\bottomrule") == 14


def test_every_figure_is_a_pdf_and_an_svg_beside_a_table_to_input(study):
    pdfs, svgs = ({path.stem for path in (study / "figures").glob(f"*.{end}")} for end in ("pdf", "svg"))
    assert pdfs == svgs > {"rte-with-1-1-b-x-2-a-1-differences"}
    assert len(pdfs) == (study / "report.html").read_text().count("<svg")
    curves = ElementTree.parse(study / "figures" / "rte-with-1-1-b-x-2-a-1-curves.svg")
    assert {ODD, "head"} < {text.text for text in curves.iterfind(".//{*}text")}
    assert not any(b"/Type3" in path.read_bytes() for path in (study / "figures").glob("*.pdf"))
    _, opening, *rows = (study / "figures" / "table.tex").read_text(encoding="ascii").splitlines()
    heads = [
        next(e for e in contest.entries if e.label == "head").test for contest in pet.compare(study).contests
    ]
    assert opening == r"\begin{tabular}{lrr}"
    assert "head & " + " & ".join(rf"{mean:.1f} $\pm$ {sd:.1f}" for mean, sd in heads) + r" \\" in rows


def test_figures_replace_only_pets_own_files_and_draw_the_baselines(command, tmp_path):
    scores = {split: {"accuracy": 0.75} for split in ("validation", "test")}
    write_run(tmp_path, curve=[], baselines={"tfidf": {"name": "TF-IDF", "rows": 9, "metrics": scores}})
    command("report", tmp_path)
    pdf, svg = (tmp_path / "figures" / f"rte-with-base-seeds.{end}" for end in ("pdf", "svg"))
    without = {path.stem for path in tmp_path.glob("figures/*.svg") if "TF-IDF" not in path.read_text()}
    assert without == {"rte-with-base-calibration", "rte-with-base-coverage"}
    svg.write_text("mine")
    before = pdf.read_bytes()
    write_run(tmp_path, seed=1, curve=[])
    command("report", tmp_path)
    assert (svg.read_text(), pdf.read_bytes() == before) == ("mine", False)


def test_the_page_has_every_part_in_order_and_refers_to_nothing_outside(study):
    page = (study / "report.html").read_text()
    parts = [
        "Verdict",
        "points against the choice",
        "cut short",
        "Every seed",
        "Learning curves",
        "Score against size",
        "Score against time",
    ]
    parts += ["Score against learning rate", "Spread against density", "Is the difference real?"]
    parts += ["seed=0,1,2</pre>", "Across tasks", "Stability under", "Spread against score", "Failed runs"]
    places = [page.index(part) for part in parts]
    assert places == sorted(places)
    assert not re.search(r"https?:|<script|<b>|@import", page)
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:href="|src="|url\()([^")]*)', page)
    )


MEASURE = """<iframe src="report.html" style="width: {width}px; border: 0" onload="
const page = contentDocument;
const boxes = [...page.querySelectorAll('.plots svg')].map(e => e.getBoundingClientRect());
const outside = [...page.querySelectorAll('svg text')].filter(text => {{
  const a = text.getBoundingClientRect(), b = text.closest('svg').getBoundingClientRect();
  return a.left < b.left - 1 || a.right > b.right + 1 || a.top < b.top - 1 || a.bottom > b.bottom + 1;
}});
document.title = JSON.stringify({{
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  columns: new Set(boxes.map(box => box.left)).size,
  narrowest: Math.min(...boxes.map(box => box.width)),
  cut: outside.map(text => text.textContent),
  method: [...page.querySelectorAll('.matrix th')].some(cell => cell.textContent.includes('<b>')),
}})"></iframe>"""


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
@pytest.mark.parametrize(("width", "columns"), [(1280, 2), (375, 1)])
def test_the_page_fits_a_wide_and_a_narrow_window(study, tmp_path, width, columns):
    shutil.copy(study / "report.html", tmp_path)
    (tmp_path / "frame.html").write_text(MEASURE.format(width=width))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync "
    flags += "disable-component-update allow-file-access-from-files dump-dom"
    if os.geteuid() == 0:
        flags += " no-sandbox"
    command = [BROWSER, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run([*command, (tmp_path / "frame.html").as_uri()], capture_output=True, timeout=120)
    found = json.loads(html.unescape(re.search("<title>(.*?)</title>", shown.stdout.decode())[1]))
    assert found.pop("narrowest") > 320
    assert found == {"overflow": 0, "columns": columns, "cut": [], "method": True}


def test_the_pareto_front():
    assert pareto_front([(3, 8), (1, 5), (2, 5), (1, 4), (4, 7), (5, 9)]) == [(1, 5), (3, 8), (5, 9)]
