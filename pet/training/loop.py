"""The one training loop. It knows no task and no method by name."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.optim import Optimizer

from pet.data.batches import Batch, Examples, shuffled_batches
from pet.errors import Diverged
from pet.hardware.allocator import give_back_memory, reusing_memory
from pet.logs import log
from pet.methods import Method, Phase
from pet.metrics import load_libraries
from pet.models.model import Model
from pet.randomness import stream_seed
from pet.runs.events import Event, Logged, Stepped, Validated
from pet.tasks import Task
from pet.training.evaluation import evaluate
from pet.training.micro_batches import MicroBatches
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
    micro_batches: MicroBatches
    accelerator: Accelerator
    train: Examples
    validation: Examples
    watchers: Sequence[Callable[[Event], None]]
    outcome: Outcome = field(default_factory=Outcome, init=False)
    _clock: float = field(default=0.0, init=False)

    @reusing_memory()
    def fit(self) -> Outcome:
        """Run the method's phases, and leave the chosen weights in the model."""
        if self.micro_batches.auto:
            load_libraries()  # The steps may leave them no memory.
        self._clock = time.perf_counter()
        phases = self.method.phases(self.model, self.recipe.steps, self.recipe.steps_per_epoch)
        for number in count():
            self._draw_from("method", number)
            if (phase := next(phases, None)) is None:
                break
            with self._prepacked():
                self._run(phase)
            if not phase.selectable:
                # Its parameters and their optimizer state may be dense, and must not outlive it.
                del phase
                self.accelerator.free_memory()
                give_back_memory()
        return self.outcome

    def _prepacked(self) -> AbstractContextManager[None]:
        saves_memory = self.micro_batches.auto or self.micro_batches.rows < self.recipe.batch_size
        if saves_memory or self.method.acts_between_steps:
            return nullcontext()
        mean = self.train.tokens.lengths.mean() + self.model.added_tokens
        return self.model.prepacked(round(mean * self.recipe.batch_size))

    def _run(self, phase: Phase) -> None:
        recipe = self.recipe
        trained = {**phase.parameters, **self.model.head_parameters()}
        self.model.requires_grad_(False)
        for parameter in trained.values():
            parameter.requires_grad_(True)
        optimizer = self.accelerator.prepare(make_optimizer(recipe.optimizer, self.model, phase))
        selection = Selection(trained, self.task.config.metric, recipe)
        order = shuffled_batches(len(self.train), recipe.batch_size, recipe.seed)
        batches = self.train.batches(order, self.accelerator.device)
        unread: list[Tensor] = []
        self.outcome.steps = 0
        self.model.train()

        for step in range(1, phase.steps + 1):
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * recipe.lr_factor(step, phase.steps)
            backward = partial(self._backward, phase, step, next(batches), optimizer)
            unread.append(self.micro_batches.attempt(backward))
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

    def _backward(self, phase: Phase, step: int, batch: Batch, optimizer: Optimizer, at_once: int) -> Tensor:
        """Leave the gradient of the batch's mean loss on the parameters, and return that loss."""
        optimizer.zero_grad()  # Of an attempt that ran out of memory.
        self._draw_from("method noise", step)
        self.method.before_step(self.model, phase, step)
        total = torch.zeros((), device=self.accelerator.device)
        for number, part in enumerate(batch.split(at_once)):
            assert part.labels is not None
            self._draw_from("dropout", step, number, self.accelerator.process_index)
            loss = self.task.loss(self.model(part), part.labels) / len(batch.lengths)
            self.accelerator.backward(loss)
            total += loss.detach()
        self._draw_from("penalty", step)
        if (penalty := self.method.penalty(self.model, phase)) is not None:
            self.accelerator.backward(penalty)
        self.outcome.tokens += sum(batch.lengths)
        return total

    def _update(self, phase: Phase, step: int, optimizer: Optimizer) -> None:
        trained = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.accelerator.unscale_gradients(optimizer)
        if phase.updates:
            if self.recipe.max_grad_norm is not None:
                torch.nn.utils.clip_grad_norm_(trained, self.recipe.max_grad_norm)
            optimizer.step()
        elif self.accelerator.scaler:
            self.accelerator.scaler.update()
        if self.accelerator.scaler:
            _clear_if_overflowed([parameter.grad for parameter in trained if parameter.grad is not None])
        self.method.after_step(self.model, phase, step)
        optimizer.zero_grad()

    def _validate(self, step: int, selection: Selection, may_be_chosen: bool) -> None:
        metrics = self.micro_batches.attempt(
            partial(evaluate, self.model, self.task, self.validation)
        ).metrics
        self.model.train()
        if not math.isfinite(metrics["loss"]):
            raise Diverged(step)
        self._notify(Validated(step, metrics, best=may_be_chosen and selection.consider(step, metrics)))
        self._clock = time.perf_counter()

    def _draw_from(self, *stream: str | int) -> None:
        """As `torch.manual_seed`, which takes a millisecond over the devices that are not in use."""
        seed = stream_seed(self.recipe.seed, *stream)
        torch.default_generator.manual_seed(seed)
        if self.accelerator.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _notify(self, event: Event) -> None:
        for watcher in self.watchers:
            watcher(event)

    def _lap(self) -> None:
        now = time.perf_counter()
        self.outcome.seconds += now - self._clock
        self._clock = now


def _clear_if_overflowed(gradients: list[Tensor]) -> None:
    """fp16 skips such a step, but a method would still learn from it. Decided without asking the device."""
    overflowed = ~torch.nn.utils.get_total_norm(gradients, math.inf).isfinite()
    for gradient in gradients:
        gradient.masked_fill_(overflowed, 0)


def _read(losses: list[Tensor], step: int) -> float:
    """Empty `losses`, which end at `step`, and return the last. Names the first step that was not finite."""
    values = torch.stack(losses).tolist()
    losses.clear()
    for its_step, value in enumerate(values, start=step - len(values) + 1):
        if not math.isfinite(value):
            raise Diverged(its_step)
    return values[-1]
