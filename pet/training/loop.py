"""The one training loop. It knows no task and no method by name."""

import math
import time
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import count, islice
from statistics import fmean

import torch
from torch import Tensor
from torch.optim import Optimizer

from pet.data.batches import Examples
from pet.errors import Diverged, PetError
from pet.hardware.allocator import give_back_memory, reusing_memory
from pet.methods import Method, Phase
from pet.metrics import is_collapsed, load_libraries
from pet.models.model import Model
from pet.runs.events import Event, Logged, Stepped, Validated
from pet.system import signals
from pet.system.logs import log
from pet.system.randomness import stream_seed
from pet.tasks import Tasks
from pet.training import gradients
from pet.training.batching import RankBatch, steps_of
from pet.training.checkpoints import Checkpoints, Snapshot
from pet.training.evaluation import evaluate
from pet.training.optimizers import make_optimizer
from pet.training.phase_state import PhaseState, prefixed, under
from pet.training.schedule import TrainingSchedule
from pet.training.selection import Selection
from pet.training.strategies import Stepper


@dataclass
class Outcome:
    steps: int = 0  # Of the last phase.
    best_step: int = 0
    tokens: int = 0  # Over all phases.
    seconds: float = 0.0  # Over all phases, without validation and saving.
    resumes: int = 0


@dataclass
class Trainer:
    model: Model
    tasks: Tasks
    method: Method
    schedule: TrainingSchedule
    stepper: Stepper
    checkpoints: Checkpoints
    train: Sequence[Examples]  # Of each task, as is the next.
    validation: Sequence[Examples]
    watchers: Sequence[Callable[[Event], None]]
    outcome: Outcome = field(default_factory=Outcome, init=False)
    _running: PhaseState = field(init=False)
    _unread: list[Tensor] = field(default_factory=list, init=False)  # The latest steps' losses.
    _clock: float = field(default=0.0, init=False)

    def __post_init__(self) -> None:
        self.micro_batches, self.accelerator = self.stepper.micro_batches, self.stepper.accelerator
        self.group = self.stepper.group

    @reusing_memory()
    def fit(self) -> Outcome:
        """Run the method's phases, from any checkpoint on, and leave the chosen weights in the model."""
        if self.micro_batches.auto:
            load_libraries()  # The steps may leave them no memory.
        if saved := self.checkpoints.load():
            self.method.load_state(self.model, under("method", saved.tensors))
        self._clock = time.perf_counter()
        phases = self.method.phases(self.model, self.schedule.steps, self.schedule.steps_per_epoch)
        for number in count(1):
            self._draw_from("method", number - 1)
            if (phase := next(phases, None)) is None:
                break
            # A method that has its state back may leave out phases, but never the last.
            if saved and number < saved.values["phase"] and not phase.selectable:
                continue
            self._running = self._begin(number, phase)
            if saved:
                self._resume(saved)
                saved = None
            with self._prepacked():
                self._run(self._running)
            if not phase.selectable:
                # Its parameters and their optimizer state may be dense, and must not outlive it.
                del phase, self._running
                self.accelerator.free_memory()
                give_back_memory()
        return self.outcome

    def pause(self) -> None:
        """Save a checkpoint if one is due, and stop if asked to. Safe between steps, and after `fit`."""
        running = self._running
        stop, is_due = self.group.all_max(signals.requested(), self.checkpoints.is_due(running.step))
        if (stop or is_due) and not self.checkpoints.has(running.number, running.step):
            self._save(running)
        if stop:
            log.info(f"Saved after step {running.step:,} of the {running.phase.name}.")
            raise signals.Interrupted(stop)

    def _begin(self, number: int, phase: Phase) -> PhaseState:
        head = self.model.always_trained()
        trained = {**phase.parameters, **head}
        self.model.train_only(trained.values())
        self.stepper.begin([*trained.values()], phase.updates)
        changed = [*self.method.parameters(self.model).items(), *(trained if phase.updates else head).items()]
        # While a phase stands in for a weight, that has two names.
        names = {id(parameter): name for name, parameter in changed}
        schedule = self.schedule if phase.selectable else self.schedule.without_regime()
        return PhaseState(
            number,
            phase,
            trained,
            {names[id(parameter)]: parameter for _, parameter in changed},
            schedule,
            schedule.segments[0],
            self.accelerator.prepare(make_optimizer(schedule.optimizer, self.model, phase)),
            Selection(trained, self.tasks.config.metric, schedule),
        )

    def _follow_regime(self, running: PhaseState, step: int) -> None:
        """An optimizer keeps its state through any change but that to another one."""
        if (segment := running.schedule.segment_at(step)) is not running.segment:
            optimizer = self.accelerator.prepare(make_optimizer(segment.optimizer, self.model, running.phase))
            if segment.optimizer.name == running.segment.optimizer.name:
                optimizer.state.update(running.optimizer.state)
            running.optimizer.state.clear()
            running.segment, running.optimizer = segment, optimizer

    def _prepacked(self) -> AbstractContextManager[None]:
        rows = self.stepper.rows_per_pass(self.schedule.batch_size * self.schedule.duplicates)
        if rows is None or self.method.acts_between_steps:
            return nullcontext()
        mean = fmean(examples.tokens.lengths.mean() for examples in self.train) + self.model.prompt_length
        return self.model.prepacked(round(mean * rows))

    def _run(self, running: PhaseState) -> None:
        phase, selection = running.phase, running.selection
        order = islice(steps_of(self.tasks, self.train, self.schedule), running.step, None)
        batches = self.stepper.shares(self.train, order)
        self.model.train()

        # A checkpoint comes between a step and its validation, which is why the loop begins with that.
        while True:
            if self._validates(running) and selection.validated < running.step:
                self._validate(running)
            if running.step == phase.steps or self._is_at_cut(running):
                break
            if selection.should_stop(running.step):
                log.info(
                    f"Stopping early at step {running.step}: validation has not improved (train.patience)."
                )
                break
            self._step(running, batches)
            self.pause()

        selection.restore()
        self.outcome.steps, self.outcome.best_step = running.step, selection.step

    def _step(self, running: PhaseState, batches: Iterator[RankBatch]) -> None:
        self._follow_regime(running, running.step + 1)
        phase, optimizer, step, share = running.phase, running.optimizer, running.step + 1, next(batches)
        for settings in optimizer.param_groups:
            settings["lr"] = settings["peak_lr"] * running.schedule.lr_factor(step, phase.steps)
        total = self.micro_batches.attempt(partial(self._backward, phase, step, share, optimizer))
        self.stepper.all_reduce([*running.trained.values()], total)
        self._update(running, step)
        self._unread.append(total)
        self.outcome.tokens += share.tokens
        running.step = step

        logs = step % self.schedule.log_every == 0 or step == phase.steps
        # Reading a loss makes the host wait for a GPU, so there it is done only when needed.
        reads = logs or self._validates(running) or self.accelerator.device.type == "cpu"
        loss = _read(self._unread, step) if reads else None
        self._lap()
        self._notify(Stepped(phase.name, step, phase.steps, loss, self.outcome.tokens, self.outcome.seconds))
        if logs and phase.selectable and loss is not None:
            self._notify(Logged(step, loss, optimizer.param_groups[0]["lr"]))

    def _backward(self, phase: Phase, step: int, share: RankBatch, optimizer: Optimizer) -> Tensor:
        """Leave this process's part of the gradient of the batch's mean loss, and return its part of that."""
        optimizer.zero_grad()  # Of an attempt that ran out of memory.
        self._draw_from("method noise", step)
        self.method.before_step(self.model, phase, step)
        task = self.tasks[share.batch.part]
        labels = task.count_labels(share.rows)
        total = self.stepper.backward(
            share,
            lambda batch: task.loss(self.model(batch), task.labels_in(batch)) / labels,
            partial(self._draw_from, "dropout", step),
        )
        self._draw_from("penalty", step)
        if self.group.is_main and (penalty := self.method.penalty(self.model, phase)) is not None:
            self.accelerator.backward(penalty)
        return total

    def _update(self, running: PhaseState, step: int) -> None:
        phase, optimizer, schedule = running.phase, running.optimizer, self.schedule
        self.accelerator.unscale_gradients(optimizer)
        if phase.updates:
            gradients.clip(
                running.trained,
                self.model,
                schedule.max_grad_norm,
                schedule.max_grad_norms,
                self.stepper.norm,
            )
            optimizer.step()
        elif self.accelerator.scaler:
            self.accelerator.scaler.update()
        if self.accelerator.scaler:
            gradients.clear_if_overflowed([*running.trained.values()])
        self.method.after_step(self.model, phase, step)
        optimizer.zero_grad()

    def _validates(self, running: PhaseState) -> bool:
        is_time = running.step % self.schedule.eval_every == 0 or running.step == running.phase.steps
        return running.phase.selectable and (is_time or self._is_at_cut(running))

    def _is_at_cut(self, running: PhaseState) -> bool:
        """Whether this is a tuning trial that has come as far as it goes."""
        return running.phase.selectable and running.step == self.schedule.cut

    def _validate(self, running: PhaseState) -> None:
        each = []
        for task, examples in zip(self.tasks, self.validation, strict=True):
            names = task.metrics_while_training(running.selection.metric)
            each.append(evaluate(self.model, task, examples, self.micro_batches, self.pause, True, names))
        metrics = self.group.broadcast(self.tasks.in_one([found.metrics for found in each]))
        if self.schedule.cut is not None:
            metrics["collapsed"] = float(all(is_collapsed(found.predictions) for found in each))
        self.model.train()
        if not math.isfinite(metrics["loss"]):
            raise Diverged(running.step)
        is_best = running.selection.consider(
            running.step, metrics, running.step >= running.phase.final_size_from
        )
        self._notify(Validated(running.step, metrics, is_best))
        self._clock = time.perf_counter()

    def _save(self, running: PhaseState) -> None:
        if self._unread:
            _read(self._unread, running.step)  # No checkpoint may hold a run that has diverged.
            self._lap()
        values, tensors = running.state()
        scaler = self.accelerator.scaler
        values |= {
            # In a pipeline, each process has those of its own stage.
            "optimizer": dict(ChainMap(*self.group.all_gather(values["optimizer"]))),
            "outcome": asdict(self.outcome),
            "scaler": scaler.state_dict() if scaler else None,
            "micro_batch_size": self.micro_batches.rows,
        }
        self.checkpoints.save(values, tensors | prefixed("method", self.method.state(self.model)))
        self._clock = time.perf_counter()

    def _resume(self, saved: Snapshot) -> None:
        values = saved.values
        if values["name"] != self._running.phase.name:
            raise PetError(f"peft={self.method.name} did not come back to its phase '{values['name']}'.")
        if self.method.may_forget:
            log.warning(f"peft={self.method.name} has `after_step` and no `state`: what it noted is lost.")
        self._follow_regime(self._running, values["step"])
        self._running.load(values, saved.tensors)
        self.outcome = Outcome(**values["outcome"])
        self.outcome.resumes += 1
        if self.accelerator.scaler:
            self.accelerator.scaler.load_state_dict(values["scaler"])
        if self.micro_batches.auto:
            self.micro_batches.rows = values["micro_batch_size"]
        self._clock = time.perf_counter()

    def _draw_from(self, *stream: str | int) -> None:
        """As `torch.manual_seed`, which takes a millisecond over the devices that are not in use."""
        seed = stream_seed(self.schedule.seed, *stream)
        torch.default_generator.manual_seed(seed)
        if self.accelerator.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        elif self.accelerator.device.type == "mps":
            torch.mps.manual_seed(seed)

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
