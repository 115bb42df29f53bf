import pytest

import pet
from pet.methods import load_method
from tests.samples import METHODS, QUERY_AND_VALUE, config_of, plan_of, quickly

WITH_KNOB = [name for name in METHODS if load_method(config_of(f"peft={name}").peft).knob]


def planned(run, *settings):
    return run(*settings, "dry_run=true").result


@pytest.mark.parametrize("method", quickly(WITH_KNOB, quick=["lora", "adapter", "sam", "prefix"]))
def test_the_knob_is_the_largest_that_fits(run, job, method):
    settings = [f"peft={method}", *(["peft.encoder_width=16"] if method == "p_tuning" else [])]
    limit = 1000 if method == "prompt" else 600 if method in ("compacter", "oft") else 2000
    result, knob = planned(run, *settings, f"budget={limit}"), plan_of(*job, *settings).method.knob
    size, value = result["parameters"]["trainable"], result["spec"]["method"][knob]
    assert result["budgets"] == [
        {"asked": str(limit), "limit": limit, "share_used": size / limit, "fit": "fits"}
    ]
    if knob == "density":
        assert size == limit
    else:
        larger = {"oft": 2 * value, "compacter": value + 4}.get(method, value + 1)
        assert size <= limit < planned(run, *settings, f"peft.{knob}={larger}")["parameters"]["trainable"]
    assert plan_of(*job, *settings, f"peft.{knob}={value}").identity == result["identity"]


@pytest.mark.parametrize(
    ("settings", "fit", "options"),
    [
        ("peft=bitfit budget=1%", "no_knob", {}),
        ("peft=lora budget=10", "over", {"r": 1, "alpha": 2}),
        ("peft=lora budget=100% peft.targets=value", "at_ceiling", {"r": 32, "alpha": 64}),
        ("peft=lora budget=3328 peft.alpha=8", "fits", {"r": 4, "alpha": 4}),
        ("peft=lora budget=3328 peft.rslora=true", "fits", {"r": 4, "alpha": 16}),
        ("peft=vera budget=100%", "at_ceiling", {"r": 1024}),
        ("peft=adapter budget=100%", "at_ceiling", {"width": 32}),
        ("peft=random budget=100%", "at_ceiling", {"density": 1}),
        # Of 66 positions, the text keeps its 32 and the start token takes one.
        ("peft=prompt budget=100%", "at_ceiling", {"tokens": 33}),
        ("peft=p_tuning budget=100%", "over", {"tokens": 1}),
    ],
)
def test_a_method_that_cannot_meet_the_budget_takes_its_nearest_size_and_is_marked(
    run, settings, fit, options
):
    result = planned(run, *settings.split())
    assert result["budgets"][0]["fit"] == fit
    assert options.items() <= result["spec"]["method"].items()


def test_virtual_tokens_stop_at_100(run, model_folder):
    roomy = f"model={model_folder(max_position_embeddings=300)}"
    assert planned(run, roomy, "peft=prompt", "budget=100%")["spec"]["method"]["tokens"] == 100


def test_a_share_is_of_the_backbone_without_the_head(run, capsys):
    result = planned(run, "peft=sam", "budget=0.5%")
    assert result["parameters"]["trainable"] == result["parameters"]["backbone"] // 200 == 94
    assert "0.5% is 94 parameters; 100% used" in capsys.readouterr().out


def test_budgets_that_lead_to_one_size_share_a_run_that_records_each(run):
    first = run("peft.r=4", QUERY_AND_VALUE)
    finished = [run(f"budget={budget}", QUERY_AND_VALUE) for budget in ("1024", "6%", "6.0%")]
    assert {again.path for again in finished} == {first.path}
    assert [record["asked"] for record in finished[-1].result["budgets"]] == ["1024", "6%"]
    assert finished[-1].result["cost"] == first.result["cost"]


def test_a_budgeted_run_repeats_from_its_folder(run):
    finished = run("peft=adapter", "budget=5%")
    assert pet.run("--config-path", str(finished.path), "dry_run=true").path == finished.path


@pytest.mark.parametrize("value", ["0.005", "0", "-3", "0%", "101%", "half", "1.5", "nan", "true", "[1]"])
def test_a_budget_that_is_no_share_or_count_is_refused(refusal, value):
    assert "is not valid" in refusal(f"budget={value}")


@pytest.mark.parametrize(
    "settings", ["peft.r=8", "peft=sam peft.density=0.005", "peft=prompt peft.tokens=20"]
)
def test_a_budget_and_the_knob_are_refused_together_even_at_the_default(refusal, settings):
    assert "both set the size" in refusal("budget=1%", *settings.split())


def test_a_knob_without_a_ceiling_is_a_mistake_with_a_hint(refusal, monkeypatch):
    monkeypatch.delattr("pet.methods.adapter.Adapter.ceiling")
    assert "Give the class a `ceiling`." in refusal("peft=adapter", "budget=2000")
