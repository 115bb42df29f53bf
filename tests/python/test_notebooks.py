"""Code from a notebook's cells, in a real kernel."""

import json
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.samples import make_tokenizer

EXAMPLE = Path(__file__).parents[2] / "examples" / "tickets.ipynb"
DEFINITIONS = """
from dataclasses import dataclass
import numpy as np
import sklearn.metrics
import pet
from pet.methods.lora import LoRA

COSTS, labels = np.array([1.0, 5.0]), object()

def weight(label):
    return COSTS[int(label in {"entailment", "other"})]

def cost(labels, predictions):
    return sklearn.metrics.zero_one_loss(labels, predictions, sample_weight=[*map(weight, labels)])

@dataclass(kw_only=True)
class SmallLoRA(LoRA):
    r: int = 2
"""
CHANGES = """
def identity():
    return pet.run(*job, {"peft": SmallLoRA, "dry_run": True}, "task.metric=__main__.cost").path

first = identity()
get_ipython().run_cell("# Again.\\n" + In[2])
assert identity() == first
COSTS = COSTS + 1
second = identity()
get_ipython().run_cell("def weight(label):\\n    return 2")
third = identity()
get_ipython().run_cell("class SmallLoRA(LoRA):\\n    r = 2\\n    def unused(self): pass")
assert len({first, second, third, identity()}) == 4

get_ipython().run_cell("def weight(label):\\n    return labels")
try:
    identity()
except pet.UserError as error:
    print(error)
"""


def outputs_of(notebook, folder, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(folder / "ipython"))
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(folder / "jupyter"))
    monkeypatch.setenv("WANDB_MODE", "disabled")
    NotebookClient(notebook, kernel_name="python3", resources={"metadata": {"path": str(folder)}}).execute()
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


@pytest.mark.thorough
def test_an_identity_follows_the_code_and_the_run_outlives_the_kernel(job, command, tmp_path, monkeypatch):
    running = "print(pet.run(*job, {'peft': SmallLoRA, 'task.metric': cost}).path)"
    cells = [*map(nbformat.v4.new_code_cell, [f"job = {job!r}", DEFINITIONS, running, CHANGES])]
    *_, ran, changed = outputs_of(nbformat.v4.new_notebook(cells=cells), tmp_path, monkeypatch)
    assert "cost uses the variable labels" in "".join(each.get("text", "") for each in changed)
    run = Path("".join(each.text for each in ran if each.name == "stdout").strip())
    result = json.loads((run / "result.json").read_text())
    assert (result["method"], result["spec"]["method"]["r"]) == ("small_lora", 2)
    assert "--config-dir" in command("evaluate", run, status=2)
    monkeypatch.syspath_prepend(tmp_path)  # This restores the path afterwards.
    again = json.loads(command("evaluate", run, "--config-dir", tmp_path / "runs" / "code"))
    assert again == pytest.approx(result["metrics"]["test"])


@pytest.mark.thorough
def test_the_example_goes_from_a_data_frame_to_a_prediction(model_folder, tmp_path, monkeypatch):
    notebook = nbformat.read(EXAMPLE, as_version=4)
    model = model_folder(vocab_size=300)
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(sorted({*re.findall(r"\w+|[.,:]", notebook.cells[1].source)}))
    tokenizer.save_pretrained(model)
    for cell in notebook.cells:
        small = f'"model": "{model}", "data.max_length": 32, "hardware": "cpu"'
        cell.source = cell.source.replace('"model": "minilm"', small).replace("range(3)", "range(2)")
    shown = [
        each[-1].data for each in outputs_of(notebook, tmp_path, monkeypatch) if each and "data" in each[-1]
    ]
    assert any(
        re.search(r"(?s)<strong>custom with .*<td[^>]*>shifts", each.get("text/html", "")) for each in shown
    )
    assert "confidence" in shown[-1]["text/plain"]
