"""The one training loop. It knows no task and no method by name."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count

import torch
from accelerate import Accelerator
from torch import Tensor

from pet.data.batches import Examples, chunks, shuffled_batches
from pet.errors import Diverged
from pet.logs import log
from pet.methods import Method, Phase
from pet.models.model import Model
from pet.randomness import stream_seed
from pet.runs.events import Event, Logged, Stepped, Validated
from pet.tasks import Task
from pet.training.evaluation import evaluate
from pet.training.optimizers import make_optimizer
from pet.training.recipe import Recipe
from pet.training.selection import Selection


@dataclass
class Outcome:
    steps: int = 0  # Of the last phase.
    best_step: int = 0
    tokens: int = 0  # Over all phases.
    seconds: float = 0.0  # Over all phases, without validation.


@dataclass
class Trainer:
    model: Model
    task: Task
    method: Method
    recipe: Recipe
    accelerator: Accelerator
    train: Examples
    validation: Examples
    watchers: Sequence[Callable[[Event], None]]
    outcome: Outcome = field(default_factory=Outcome, init=False)
    _clock: float = field(default=0.0, init=False)

    def fit(self) -> Outcome:
        """Run the method's phases, and leave the chosen weights in the model."""
        self._clock = time.perf_counter()
        phases = self.method.phases(self.model, self.recipe.steps, self.recipe.steps_per_epoch)
        for number in count():
            torch.manual_seed(stream_seed(self.recipe.seed, "method", number))
            if (phase := next(phases, None)) is None:
                break
            self._run(phase)
            if not phase.selectable:
                # Its parameters and their optimizer state may be dense, and must not outlive it.
                del phase
                self.accelerator.free_memory()
        return self.outcome

    def _run(self, phase: Phase) -> None:
        recipe = self.recipe
        trained = {**phase.parameters, **self.model.head_parameters()}
        self.model.requires_grad_(False)
        for parameter in trained.values():
            parameter.requires_grad_(True)
        optimizer = self.accelerator.prepare(make_optimizer(recipe.optimizer, self.model, phase))
        selection = Selection(trained, self.task.config.metric, recipe)
        batches = shuffled_batches(len(self.train), recipe.batch_size, recipe.seed)
        unread: list[Tensor] = []
        self.outcome.steps = 0

        for step in range(1, phase.steps + 1):
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * recipe.lr_factor(step, phase.steps)
            unread.append(self._backward(phase, step, next(batches)))
            self._update(phase, step, optimizer)
            self.outcome.steps = step

            logs = step % recipe.log_every == 0 or step == phase.steps
            validates = phase.selectable and (step % recipe.eval_every == 0 or step == phase.steps)
            # Reading a loss makes the host wait for a GPU, so there it is done only when needed.
            loss = _read(unread, step) if logs or validates or self.accelerator.device.type == "cpu" else None
            self._lap()
            self._notify(
                Stepped(phase.name, step, phase.steps, loss, self.outcome.tokens, self.outcome.seconds)
            )
            if logs and phase.selectable and loss is not None:
                self._notify(Logged(step, loss, optimizer.param_groups[0]["lr"]))
            if validates:
                self._validate(step, selection, step >= phase.final_size_from)
                if step < phase.steps and selection.should_stop(step):
                    log.info(f"Stopping early at step {step}: validation has not improved (train.patience).")
                    break

        selection.restore()
        self.outcome.best_step = selection.step

    def _backward(self, phase: Phase, step: int, positions: Sequence[int]) -> Tensor:
        """Leave the gradient of the batch's mean loss on the parameters, and return that loss."""
        self.model.train()
        torch.manual_seed(stream_seed(self.recipe.seed, "method noise", step))
        self.method.before_step(self.model, phase, step)
        rank = self.accelerator.process_index
        total = torch.zeros((), device=self.accelerator.device)
        for number, part in enumerate(chunks(positions, self.recipe.micro_batch_size)):
            batch = self.train.batch(part, self.accelerator.device)
            assert batch.labels is not None
            torch.manual_seed(stream_seed(self.recipe.seed, "dropout", step, number, rank))
            loss = self.task.loss(self.model(batch), batch.labels) / len(positions)
            self.accelerator.backward(loss)
            total += loss.detach()
            self.outcome.tokens += sum(batch.lengths)
        torch.manual_seed(stream_seed(self.recipe.seed, "penalty", step))
        if (penalty := self.method.penalty(self.model, phase)) is not None:
            self.accelerator.backward(penalty)
        return total

    def _update(self, phase: Phase, step: int, optimizer: torch.optim.Optimizer) -> None:
        scaler = self.accelerator.scaler
        scale = scaler and scaler.get_scale()
        self.accelerator.unscale_gradients(optimizer)
        if phase.updates:
            if self.recipe.max_grad_norm is not None:
                trained = [parameter for group in optimizer.param_groups for parameter in group["params"]]
                torch.nn.utils.clip_grad_norm_(trained, self.recipe.max_grad_norm)
            optimizer.step()
        elif scaler:
            scaler.update()
        if scaler and scaler.get_scale() < scale:
            # The step overflowed in fp16 and was skipped. Its gradient would poison a method's statistics.
            optimizer.zero_grad(set_to_none=False)
        self.method.after_step(self.model, phase, step)
        optimizer.zero_grad()

    def _validate(self, step: int, selection: Selection, may_be_chosen: bool) -> None:
        metrics = evaluate(self.model, self.task, self.validation, self.recipe.micro_batch_size).metrics
        if not math.isfinite(metrics["loss"]):
            raise Diverged(step)
        self._notify(Validated(step, metrics, best=may_be_chosen and selection.consider(step, metrics)))
        self._clock = time.perf_counter()

    def _notify(self, event: Event) -> None:
        for watcher in self.watchers:
            watcher(event)

    def _lap(self) -> None:
        now = time.perf_counter()
        self.outcome.seconds += now - self._clock
        self._clock = now


def _read(losses: list[Tensor], step: int) -> float:
    """Empty `losses`, which end at `step`, and return the last. Names the first step that was not finite."""
    values = torch.stack(losses).tolist()
    losses.clear()
    for its_step, value in enumerate(values, start=step - len(values) + 1):
        if not math.isfinite(value):
            raise Diverged(its_step)
    return values[-1]
