"""A decoder's loss in chunks, against the loss of all its logits."""

import pytest
import torch

from pet.models import word_loss
from tests.samples import model_of

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("architecture", "keys", "is_chunked"),
    [
        ("llama", ["peft=lora", "task.label_smoothing=0.2"], True),
        ("gemma2", ["peft=prompt"], True),
        ("llama", ["peft=full"], False),
        ("llama", ["peft=lora", "model.added_tokens=[extra]"], False),
    ],
)
def test_chunks_change_no_loss_and_no_gradient(job, writing, monkeypatch, architecture, keys, is_chunked):
    monkeypatch.setattr(word_loss, "_TOKENS", (5, 5))
    prepared, model = model_of(*job, *writing(architecture), *keys, "model.dropout=0")
    batch, task = prepared.examples["train"].batch(range(8), CPU), prepared.plan.tasks[0]
    trained = [*(prepared.plan.method.parameters(model) | model.always_trained()).values()]
    model.train().train_only(trained)
    whole, sizes = task.batch_loss(model(batch), batch), []
    model.architecture.output_layer.register_forward_hook(lambda *seen: sizes.append(len(seen[2])))
    losses = task.training_loss(model, batch), whole
    assert (max(sizes) <= 5, sum(sizes)) == (is_chunked, sum(batch.targets))
    results = [(loss, torch.autograd.grad(loss / 7, trained)) for loss in losses]
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)
