"""Comparing runs of generative models."""

import math

import numpy as np
import pytest
import sacrebleu
from scipy import stats

import pet
from pet.metrics import score
from tests.samples import write_jsonl
from tests.studies import write_run
from tests.texts import written_rows


def write_study(root, metric, skills, count=150):
    rows = {}
    for number, (method, skill) in enumerate(skills.items()):
        rows[method] = written_rows(np.random.default_rng(number), count, skill)
        metrics = dict.fromkeys(["validation", "test"], score([metric], rows[method]) | {"loss": 1.0})
        for seed in range(5):
            folder = write_run(root, method, seed, rows=count, metric=metric, metrics=metrics)
            write_jsonl(folder / "predictions" / "test.jsonl", rows[method])
    return rows


def test_lower_perplexity_wins_by_so_many_per_cent(tmp_path):
    rows = write_study(tmp_path, "perplexity", {"lora": 0.6, "sam": 0.8})
    [contest] = pet.compare(tmp_path).contests
    difference = contest.differences["sam", "lora"]
    worse, better = (score(["perplexity"], each)["perplexity"] for each in rows.values())
    assert (contest.recommended.label, difference.outcome) == ("sam", "better")
    assert difference.mean == pytest.approx(100 * math.log(worse / better))


def test_the_interval_of_bleu_is_that_of_resampling_the_corpus(tmp_path):
    rows = write_study(tmp_path, "bleu", {"lora": 0.7, "sam": 0.72}, count=80)
    generator, gaps = np.random.default_rng(0), []
    for sample in generator.integers(0, 80, (150, 80)):
        first, second = (
            sacrebleu.corpus_bleu([own[n]["prediction"] for n in sample], [[own[n]["label"] for n in sample]])
            for own in rows.values()
        )
        gaps.append(first.score - second.score)
    low, high = pet.compare(tmp_path).contests[0].differences["lora", "sam"].interval
    assert high - low == pytest.approx(2 * stats.norm.isf(0.025 / 2) * np.std(gaps), rel=0.15)


@pytest.mark.thorough
def test_a_sweep_ends_in_a_report_with_the_signature_and_the_hardest_rows(sweep, writing, study):
    settings = ["peft=lora,layernorm", "seed=0,1", "train.select=loss", "train.eval_every=3", "budget=5%"]
    assert "4 runs finished" in sweep(*writing("t5"), *settings).out
    page = (study / "report.html").read_text()
    assert all(part in page for part in ("tok:13a", "Hardest rows", "validation loss"))
    assert "can't be judged" not in page.replace("&#39;", "'")
