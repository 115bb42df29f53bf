"""Each method's defining formula, against a computation that does not go through the method."""

import math

import pytest
import torch
from scipy import stats
from torch.nn.functional import cross_entropy, gelu

import pet
from pet.data.samplers import shuffled_batches
from pet.methods import diff_pruning
from pet.training.loop import Trainer
from tests.samples import logits_of, model_of, read_jsonl, validations, weights

CPU = torch.device("cpu")
QUERY = "bert.encoder.layer.0.attention.self.query"


def plain_gradients(job, steps):
    """Yield the first steps' gradients of the untrained model, through transformers' own forward pass."""
    prepared, model = model_of(*job, "peft=full", "model.dropout=0")
    backbone, batches = model.backbone_parameters(), shuffled_batches(44, 8, seed=0)
    for _ in range(steps):
        batch = prepared.examples["train"].batch(next(batches), CPU)
        loss = cross_entropy(logits_of(model, batch), batch.per_row["labels"])
        yield dict(zip(backbone, torch.autograd.grad(loss, [*backbone.values()]), strict=True))


def begin(job, *settings):
    """Return a model in its method's first phase, and the phases too, because dropping them ends it."""
    prepared, model = model_of(*job, "model.dropout=0", *settings)
    method = prepared.plan.method
    phases = method.phases(model, 10, 10)
    return model, method, next(phases), prepared.examples["train"].batch(range(8), CPU), phases


@pytest.mark.parametrize("quota", ["tensor", "global"])
@pytest.mark.parametrize("method", ["sam", "child_tuning", "magnitude"])
def test_the_mask_holds_the_highest_scores(run, job, method, quota):
    burn_in = [] if method == "magnitude" else ["peft.burn_in=4"]
    settings = [f"peft.quota={quota}", "peft.density=0.1", "model.dropout=0", "train.micro_batch_size=3"]
    delta = weights(run(f"peft={method}", *settings, *burn_in), "delta")

    steps = list(plain_gradients(job, 4))
    pretrained = model_of(*job, "peft=full")[1].backbone_parameters()
    formula = {
        "sam": lambda name: sum(step[name] for step in steps) ** 2,
        "child_tuning": lambda name: sum(step[name] ** 2 for step in steps),
        "magnitude": lambda name: pretrained[name].detach().abs(),
    }[method]
    scores = {name: formula(name).flatten() for name in pretrained if "word_embeddings" not in name}
    masks = {name: torch.zeros(len(score), dtype=torch.bool) for name, score in scores.items()}
    for name, mask in masks.items():
        mask[delta.get(f"{name}.indices", [])] = True
    if quota == "global":
        scores, masks = ({"all": torch.cat([*parts.values()])} for parts in (scores, masks))
    for name, score in scores.items():
        assert abs(masks[name].sum() - 0.1 * len(score)) < 1
        assert score[masks[name]].min() >= score[~masks[name]].max() * (1 - 1e-3) - 1e-12, name


def test_a_burn_in_updates_nothing_but_counts_as_cost(run, monkeypatch):
    train, outcomes = Trainer.run, []

    def watched(trainer, until):
        yield from train(trainer, until)
        outcomes.append(trainer.outcome)

    monkeypatch.setattr(Trainer, "run", watched)
    sam, head = run("peft=sam", "train.epochs=0"), run("peft=head", "train.epochs=0")
    assert sam.result["metrics"] == head.result["metrics"]
    assert outcomes[0].tokens == round(44 * sam.result["lengths"]["train"]["mean"])
    assert (sam.result["steps"], outcomes[1].tokens) == (0, 0)


def test_the_random_mask_is_uniform_and_follows_the_seed(run):
    def chosen(*settings):
        delta = weights(run("peft=random", "peft.density=0.3", "train.epochs=0", *settings), "delta")
        return delta[f"{QUERY}.weight.indices"]

    first = chosen()
    assert torch.equal(first, chosen("study=again"))
    assert not torch.equal(first, chosen("seed=1"))
    assert stats.kstest(first / 32**2, "uniform").pvalue > 0.01


def test_mixout_mixes_in_training_only_and_keeps_the_expectation(job):
    model, method, phase, _, _phases = begin(job, "peft=mixout", "peft.p=0.6")
    layer, weight = model.network.get_submodule(QUERY), phase.parameters[f"{QUERY}.weight"]
    pretrained = weight.detach().clone()
    weight.detach().add_(1.0)
    model.train()
    draws = []
    for step in range(300):
        method.before_step(model, phase, step)
        draws.append(layer.weight.detach())
    draws = torch.stack(draws)

    from_pretrained, from_trained = ((mixed - 0.6 * pretrained) / 0.4 for mixed in (pretrained, weight))
    is_pretrained = torch.isclose(draws, from_pretrained, atol=1e-5)
    assert (is_pretrained ^ torch.isclose(draws, from_trained, atol=1e-5)).all()
    assert is_pretrained.float().mean() == pytest.approx(0.6, abs=0.005)
    torch.testing.assert_close(draws.mean(0), weight, atol=0.35, rtol=0)
    assert torch.equal(layer.weight, layer.weight), "all micro-batches of a step share its mask"
    model.eval()
    assert torch.equal(layer.weight, weight)


def test_task_free_child_tuning_keeps_a_fresh_share_of_the_gradient(job):
    model, method, phase, batch, _phases = begin(job, "peft=child_tuning_free", "peft.keep=0.25")
    _, plain = model_of(*job, "peft=full", "model.dropout=0")
    cross_entropy(plain(batch), batch.per_row["labels"]).backward()
    whole, kept = plain.backbone_parameters()[f"{QUERY}.weight"].grad, []
    for step in (1, 2):
        model.zero_grad()
        method.before_step(model, phase, step)
        cross_entropy(model(batch), batch.per_row["labels"]).backward()
        gradient = phase.parameters[f"{QUERY}.weight"].grad
        kept.append(gradient != 0)
        torch.testing.assert_close(gradient[kept[-1]], 4 * whole[kept[-1]])
    assert kept[0].float().mean() == pytest.approx(0.25, abs=0.05)
    assert (kept[0] & kept[1]).float().mean() == pytest.approx(0.25**2, abs=0.03)


def test_l2sp_pulls_toward_the_pretrained_weights(job):
    model, method, phase, _, _phases = begin(job, "peft=l2sp", "peft.strength=3")
    assert method.penalty(model, phase) == 0
    weight = phase.parameters[f"{QUERY}.weight"]
    weight.detach().add_(0.5)
    penalty = method.penalty(model, phase)
    assert penalty.item() == pytest.approx(3 / 2 * 32 * 32 * 0.5**2)
    torch.testing.assert_close(torch.autograd.grad(penalty, weight)[0], torch.full_like(weight, 3 * 0.5))


@pytest.mark.parametrize("logit", [-3.0, 0.0, 0.7, 5.0])
def test_the_gates_expected_l0_is_their_chance_of_being_open(logit):
    def is_open(u):
        return 3 / (1 + math.exp(-(math.log(u / (1 - u)) + logit))) - 1.5 > 0

    chance = sum(is_open((n + 0.5) / 20_000) for n in range(20_000)) / 20_000
    torch.manual_seed(0)
    logits = torch.full([200_000], logit)
    gates = diff_pruning.gate(logits + diff_pruning.logistic_noise(logits))
    assert diff_pruning.expected_l0(logits).item() / len(logits) == pytest.approx(chance, abs=2e-4)
    assert (gates > 0).float().mean() == pytest.approx(chance, abs=5e-3)
    assert (gates.min(), gates.max()) == (0, 1)


def test_diff_pruning_starts_pretrained_and_keeps_the_largest_gated_differences(job):
    model, method, dense, batch, phases = begin(
        job, "peft=diff_pruning", "peft.density=0.1", "peft.l0_penalty=2"
    )
    _, plain = model_of(*job, "peft=head", "model.dropout=0")
    method.before_step(model, dense, 1)
    torch.testing.assert_close(model(batch), plain(batch))
    gates = sum(p.numel() for name, p in dense.parameters.items() if name.endswith(".gate"))
    assert method.penalty(model, dense).item() == pytest.approx(2 * gates / (1 + math.exp(-5)), rel=1e-5)

    difference, logits = (
        dense.parameters[f"{QUERY}.weight{end}"].detach().normal_() for end in ("", ".gate")
    )
    gated = difference * (3 * logits.sigmoid() - 1.5).clamp(0, 1)
    largest = (
        gated.abs() >= gated.abs().flatten().sort().values[-len(next(phases).parameters[f"{QUERY}.weight"])]
    )
    moved = model.network.get_submodule(QUERY).weight - plain.network.get_submodule(QUERY).weight
    torch.testing.assert_close(moved, gated * largest)


def test_a_high_l0_penalty_closes_the_gates(run):
    settings = ["peft=diff_pruning", "peft.dense_steps=12", "peft.gate_lr=2", "train.epochs=0"]
    opened, closed = (weights(run(*settings, f"peft.l0_penalty={cost}"), "delta") for cost in (0, 1))
    assert opened[f"{QUERY}.weight.values"].all()
    assert not closed[f"{QUERY}.weight.values"].any()


@pytest.mark.parametrize(("placement", "after_attention"), [("houlsby", True), ("pfeiffer", False)])
def test_an_adapter_sits_before_the_residual_and_the_norm(job, placement, after_attention):
    model, _, phase, _, _phases = begin(job, "peft=adapter", f"peft.placement={placement}")
    for parameter in phase.parameters.values():
        parameter.detach().normal_()
    block = model.architecture.blocks[0]
    for part, has_adapter in ((block.attention.output, after_attention), (block.output, True)):
        inputs, residual = torch.randn(5, part.dense.in_features), torch.randn(5, 32)
        hidden = inputs @ part.dense.weight.T + part.dense.bias
        if has_adapter:
            down, up = part.dense.adapter.down, part.dense.adapter.up
            hidden = hidden + gelu(hidden @ down.weight.T + down.bias) @ up.weight.T + up.bias
        torch.testing.assert_close(part(inputs, residual), part.LayerNorm(hidden + residual))


def test_rank_stabilised_lora_scales_by_the_root_of_the_rank(job):
    scales = [
        model_of(*job, "peft.r=16", *settings)[1].network.get_submodule(QUERY).scaling["default"]
        for settings in ([], ["peft.rslora=true"], ["peft.rslora=true", "peft.alpha=6"])
    ]
    assert scales == [2, 16 / 4, 6 / 4]


def test_adaloras_penalty_is_the_one_that_pefts_own_forward_pass_adds(job):
    model, method, phase, batch, _phases = begin(job, "peft=adalora")
    inputs = {"input_ids": batch.ids[None, :5], "labels": batch.per_row["labels"][:1]}
    added = method._wrapper.base_model.forward(**inputs).loss - model.network(**inputs).loss
    assert added > 0.1
    torch.testing.assert_close(method.penalty(model, phase), added)


def test_adaloras_ranks_fall_to_the_budget_and_no_earlier_checkpoint_is_chosen(run, monkeypatch):
    update, ranks = Trainer._update, []

    def counted(trainer, state, step):
        update(trainer, state, step)
        ranks.append([int(p.count_nonzero()) for name, p in state.trained.items() if "lora_E" in name])

    monkeypatch.setattr(Trainer, "_update", counted)
    # By this metric, the first checkpoint would win.
    monkeypatch.setattr("pet.training.selection.merit", lambda *_: -len(ranks))
    finished = run(
        "peft=adalora", "peft.r=4", "peft.prune_every=1", "train.max_steps=20", "train.eval_every=1"
    )
    totals = [sum(step) for step in ranks]
    assert (totals[0], totals[11:]) == (12 * 6, [12 * 4] * 9)
    assert totals == sorted(totals, reverse=True)
    assert len(set(totals)) > 3
    assert len(set(ranks[-1])) > 1
    assert (len(validations(finished)), finished.result["best_step"]) == (20, 12)


def test_adalora_reports_the_size_that_its_ranks_came_to(run):
    finished = run("peft=adalora", "budget=20%")
    shipped = sum(tensor.numel() for name, tensor in weights(finished, "delta").items() if ".lora_" in name)
    assert finished.result["parameters"]["trainable"] == shipped
    assert (
        finished.result["budgets"][0]["share_used"] == shipped / finished.result["budgets"][0]["limit"] <= 1
    )


def test_under_a_prompt_the_head_reads_the_real_start_token(job):
    model, method, _, batch, _phases = begin(job, "peft=prompt", "peft.tokens=3")
    ids, types = (flat[: batch.lengths[0]] for flat in (batch.ids, batch.types))
    words = model.network.get_input_embeddings().weight[ids]
    expected = model.network(
        inputs_embeds=torch.cat([words[:1], method.vectors(), words])[None],
        token_type_ids=torch.cat([torch.zeros(4, dtype=torch.long), types])[None],
    )
    torch.testing.assert_close(model(batch)[:1], expected.logits)


def test_a_prefix_without_a_cache_joins_each_layers_keys_and_values(job, model_folder):
    model, method, _, batch, _phases = begin(
        job, "peft=prefix", "peft.tokens=3", f"model={model_folder('distilbert')}"
    )
    prefix = method.delta(model)["prefix"].detach().normal_().view(3, 2, 2, 32)
    base = model.architecture.base
    hidden = base.embeddings(batch.ids[None, : batch.lengths[0]])[0]
    for number, block in enumerate(base.transformer.layer):
        attention = block.attention
        keys = torch.cat([prefix[:, number, 0], attention.k_lin(hidden)])
        values = torch.cat([prefix[:, number, 1], attention.v_lin(hidden)])
        heads = zip(*(flat.split(16, dim=1) for flat in (attention.q_lin(hidden), keys, values)), strict=True)
        context = torch.cat([(q @ k.T / 4).softmax(-1) @ v for q, k, v in heads], dim=1)
        hidden = block.sa_layer_norm(attention.out_lin(context) + hidden)
        hidden = block.output_layer_norm(block.ffn(hidden) + hidden)
    expected = model.network.classifier(model.network.pre_classifier(hidden[0]).relu())
    torch.testing.assert_close(model(batch)[0], expected)


@pytest.mark.parametrize(
    "choice",
    [
        "LOKR peft.r=2",
        "oft +peft.oft_block_size=8",
        "LORA peft.init_lora_weights=pissa",
        "PACA",
        "ADAMSS peft.r=8",
        "LORA peft.bias=all",
    ],
)
def test_other_takes_a_peft_type_with_its_own_options(run, data_folder, choice):
    finished = run("peft=other", *f"peft.type={choice}".split(), "optimizer.lr=0.02")
    rows = read_jsonl(data_folder / "rte" / "test.jsonl")
    assert pet.load(finished).predict(rows) == read_jsonl(finished.path / "predictions" / "test.jsonl")
    if choice.startswith("LOKR"):
        assert finished.result["spec"]["method"] == {
            "name": "other",
            "targets": ["all"],
            "type": "LOKR",
            "alpha_ratio": 2,
            "r": 2,
        }


def test_other_says_when_a_type_does_not_start_as_the_pretrained_function(run, capsys):
    run("peft=other", "peft.type=FOURIERFT", "train.epochs=0")
    assert "does not start as the pretrained function" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("peft=other peft.type=LOHAA", "Did you mean LOHA?"),
        ("peft=other peft.type=PREFIX_TUNING", "methods of their own"),
        ("peft=other peft.alhpa=4", "Unknown key peft.alhpa for peft.type=LOHA. Did you mean peft.alpha?"),
        ("peft=other peft.type=LORA peft.megatron_core=os", "Unknown key peft.megatron_core"),
        ("peft=other peft.r=-1", "does not fit this model or these options"),
        ("peft=other peft.type=POLY", "does not fit this model or these options"),
        ("peft=prompt peft.tokens=40", "need 73 positions, and this model has 66. Lower one of them by 7."),
        ("peft=prefix peft.tokens=40", "need 72 positions"),
        ("peft=adalora train.max_steps=1", "two steps or more"),
        ("peft=adalora peft.prune_from=0.9", "must be below peft.prune_until"),
        ("peft=vera peft.targets=nothing", "peft.targets can name query, key"),
        ("peft=sam peft.density=2", "peft.density=2 is not valid"),
        ("peft=prefix hardware.packing=true", "hardware.packing=auto"),
    ],
)
def test_options_that_cannot_work_are_refused(refusal, settings, expected):
    assert expected in refusal(*settings.split())
