"""The manual's examples run, and its tables agree with conf/."""

import re
import shlex
import sys
from pathlib import Path

import pytest

import pet
from pet.methods import load_method
from tests import keys_page
from tests.samples import (
    config_of,
    losses,
    make_tokenizer,
    read_jsonl,
    tasks_and_dataset,
    validations,
    weights,
    write_jsonl,
)
from tests.studies import write_runs
from tests.tables import tickets, write_csv, write_xlsx

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), flags=re.DOTALL)


def table(page, heading):
    text = (ROOT / "docs" / page).read_text().partition(f"| `{heading}` |")[2].partition("\n\n")[0]
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in text.splitlines()[2:]]


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    for module in ("costs", "robust", "weighted", "shifts"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    names = "task/reviews.yaml task/robust_stsb.yaml task/weighted_rte.yaml peft_method/shifts.yaml".split()
    names += ["costs.py", "robust.py", "weighted.py", "shifts.py"]
    files = dict(zip(names, blocks("extending.md", "yaml") + blocks("extending.md", "python"), strict=True))
    for name, text in files.items():
        (tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mine" / name).write_text(text)
    return ["--config-dir", str(tmp_path / "mine")]


def test_the_guide_from_a_csv_to_predictions(command, model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [sample] = blocks("guide.md", "csv")
    more = [f"{n},{row['text']},{['billing', 'delivery'][n % 2]}\n" for n, row in enumerate(tickets(30))]
    Path("tickets.csv").write_text(sample + "".join(more))
    write_xlsx("new_tickets.xlsx", New=[["id", "message"], [7, "yes w11"], [8, "no w12"]])
    small = [f"model.name={model_folder()}", "data.max_length=32", "hardware=cpu", "wandb.mode=disabled"]
    shorter = ["budget=5%", "task.epochs=1", "max_seeds=3", "hydra/launcher=basic"]
    printed = []
    for line in "".join(blocks("guide.md", "sh")).splitlines():
        _, *arguments = shlex.split(line)
        if "RUN" in arguments:
            arguments[1] = re.findall(r"pet predict (\S+)", printed[1])[0]
        arguments += small if "task=custom" in arguments else []
        arguments += shorter if "experiment=choose" in arguments else []
        printed.append(command(*arguments))
    assert "classification; text 'message'; label 'team'" in printed[0]
    entries = pet.compare("multirun/tickets").contests[0].entries
    compared = {entry.method: (len(entry.runs), len(entry.trials) >= 5) for entry in entries}
    assert compared == dict.fromkeys(["lora", "adapter", "sam"], (3, True))
    assert "Confusion matrix" in Path("multirun/tickets/report.html").read_text()
    assert '"macro_f1"' in printed[2]
    header, *rows = Path("routed.csv").read_text().splitlines()
    assert header == "id,message,prediction,confidence,score_billing,score_delivery"
    assert [re.match(r"(\d),.*,(billing|delivery),", row)[1] for row in rows] == ["7", "8"]


def test_a_task_file_can_build_on_custom(mine, tmp_path):
    train = write_csv(tmp_path / "t.csv", tickets(30))
    (tmp_path / "mine" / "task" / "own.yaml").write_text(
        f"defaults: [custom, _self_]\nname: own\ntrain: {train}"
    )
    assert tasks_and_dataset(*mine, "task=own")[0].config.labels == ["calm", "urgent"]


def test_a_data_set_of_ones_own(run, mine, tmp_path):
    for split in ("train", "test"):
        rows = [{"review": f"w{number} {split}", "stars": number % 5 + 1} for number in range(30)]
        write_jsonl(tmp_path / "data" / "reviews" / f"{split}.jsonl", rows)
    finished = run(*mine, "task=reviews", f"data.dir={tmp_path / 'data'}")
    assert finished.result["rows"] == {"train": 25, "validation": 5, "test": 30}
    assert '"label": "1"' in (finished.path / "predictions" / "test.jsonl").read_text().splitlines()[0]


def test_a_metric_of_ones_own(run, mine):
    finished = run(*mine, "task.metric=costs.per_row")
    rows = read_jsonl(finished.path / "predictions" / "test.jsonl")
    wrong = [
        5 if row["prediction"] == "entailment" else 1 for row in rows if row["prediction"] != row["label"]
    ]
    assert finished.result["metrics"]["test"]["costs.per_row"] == sum(wrong) / len(rows) > 0


def test_a_kind_of_task_of_ones_own(run, refusal, mine):
    # Huber's loss is half the squared error, as far as delta reaches.
    plain, wide = run("task=stsb"), run(*mine, "task=robust_stsb", "task.options.delta=100")
    narrow = run(*mine, "task=robust_stsb")
    assert losses(narrow)[0] < losses(wide)[0] == pytest.approx(losses(plain)[0] / 2)
    assert pet.load(narrow, config_dir=mine[1]).run.tasks[0].options.delta == 1
    assert "task.options.delta=0 is not valid" in refusal(*mine, "task=robust_stsb", "task.options.delta=0")
    assert "Unknown key task.options.dleta" in refusal(*mine, "task=robust_stsb", "task.options.dleta=1")


def test_a_kind_with_a_head_of_its_own(run, command, mine, data_folder, tmp_path):
    own = [*mine, "task=weighted_rte", "model.dropout=0"]
    plain = run(*own, "train.epochs=8", "optimizer.lr=0.02", "optimizer.head_lr=0.02")
    assert (plain.result["packed"], plain.result["parameters"]["head"]) == (True, 33 + 2 * 33)
    assert plain.result["metrics"]["test"]["accuracy"] > 0.8
    predict = ["predict", plain.path, data_folder / "rte" / "test.jsonl", *mine]
    assert command(*predict) == (plain.path / "predictions" / "test.jsonl").read_text()
    assert "no class with this task's head" in command(
        "export", plain.path, tmp_path / "out", *mine, status=2
    )

    for file in (data_folder / "rte").iterdir():
        write_jsonl(
            tmp_path / "tripled" / "rte" / file.name, [row | {"weight": 3} for row in read_jsonl(file)]
        )
    once, tripled = (
        run(*own, "train.max_steps=1", f"data.dir={root}") for root in (data_folder, tmp_path / "tripled")
    )
    assert losses(tripled) == pytest.approx([3 * loss for loss in losses(once)])
    assert validations(tripled)[0]["validation/loss"] > 2.5 * validations(once)[0]["validation/loss"]
    padded = run(
        *own, "train.max_steps=1", "hardware.packing=false", "train.micro_batch_size=3", "study=padded"
    )
    assert losses(padded) == pytest.approx(losses(once), abs=1e-5)
    assert "Verdict" in command("report", plain.path.parent)


def test_the_page_of_keys_is_what_conf_gives_and_has_every_key_of_the_schema():
    page = (ROOT / "docs" / "keys.md").read_text()
    assert page == keys_page.render(), "Run `make docs`."
    expected = {*keys_page.schema_keys()} - {"peft"}
    assert {*re.findall(r"(?m)^\| `([\w.]+)` ", page.partition("## Methods")[0])} == expected


def test_a_method_of_ones_own(run, refusal, command, mine, model_folder, data_folder, tmp_path):
    finished = run(*mine, "peft=shifts", "budget=63")
    [(name, shift)] = weights(finished, "delta").items()
    assert (name, finished.result["packed"]) == ("bert.encoder.layer.1.output.dense.shift", True)
    assert shift.all()
    predict = ["predict", finished.path, data_folder / "rte" / "test.jsonl"]
    assert command(*predict, *mine) == (finished.path / "predictions" / "test.jsonl").read_text()
    assert "--config-dir" in command(*predict, status=2)
    assert "pet.load" in command("export", finished.path, tmp_path / "out", "--merge", *mine, status=2)
    listing = command(*mine, "methods", f"model={model_folder()}", "data.max_length=32")
    assert "Shifts: a trained vector" in listing
    assert "peft.layers=0 is not valid" in refusal(*mine, "peft=shifts", "peft.layers=0")
    with (tmp_path / "mine" / "shifts.py").open("a") as source:
        source.write("# edited\n")
    assert run(*mine, "peft=shifts", "budget=63", "dry_run=true").path != finished.path


def test_the_tables_list_every_task_model_and_method_as_configured():
    tasks, models, methods = (
        table("data.md", "task="),
        table("training.md", "model="),
        table("methods.md", "peft="),
    )
    for group, rows in {"task": tasks, "model": models, "peft_method": methods}.items():
        assert {row[0] for row in rows} == {path.stem for path in (ROOT / "conf" / group).iterdir()}
    for name, classes, metric, further, epochs in tasks:
        task = config_of(f"task={name}").task
        assert (task.metric, "`, `".join(task.metrics), task.epochs) == (
            metric,
            further,
            epochs if epochs == "auto" else int(epochs),
        )
        assert task.labels is None or "BIO" in classes or ", ".join(task.labels) == classes
    assert all(config_of(f"model={name}").model.name == hub for name, hub in models)


@pytest.mark.thorough
def test_the_table_of_methods_agrees_with_pet_methods(command, tmp_path):
    from transformers import RobertaConfig

    RobertaConfig(vocab_size=50265, max_position_embeddings=514, type_vocab_size=1).save_pretrained(tmp_path)
    make_tokenizer(with_types=False).save_pretrained(tmp_path)

    def listed(*settings):
        sizes = command("methods", f"model={tmp_path}", *settings).partition("124,055,040 parameters")[2]
        return {cells[0]: cells for line in sizes.splitlines() if (cells := re.split(r"  +", line))}

    default, budgeted = listed(), listed("budget=0.5%")
    for name, _, _, knob, size, at_budget, lr, export in table("methods.md", "peft="):
        method = load_method(config_of(f"peft={name}").peft)
        assert (knob, float(lr)) == (method.knob or "", method.default_lr)
        assert (size, export) == (default[name][1], default[name][3])
        assert (at_budget or size) == budgeted[name][1]


def test_the_python_for_a_finished_run(run):
    names = {"run": run().path}
    exec(*blocks("shipping.md", "python"), names)
    assert names["model"].labels == ["entailment", "not_entailment"]


def test_the_python_for_a_study(tmp_path):
    printed = []
    for method, score in {"lora": 0.8, "sam": 0.6}.items():
        write_runs(tmp_path, method, [score] * 3)
    exec(*blocks("studies.md", "python"), {"folder": tmp_path, "print": lambda *parts: printed.append(parts)})
    assert (*printed[0][:3], printed[2][0]["sam", "lora"][0]) == ("lora", ["lora"], 0, "worse")


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *ROOT.glob("*/README.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
            path = page.parent / (target or page.name)
            assert path.exists(), f"{page.name}: {target}"
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in anchors, f"{page.name}: {target}#{anchor}"
