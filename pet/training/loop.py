"""The one training loop. It knows no task and no method by name."""

import math
import time
from collections import ChainMap
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from itertools import count, islice
from statistics import fmean

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.optim import Optimizer

from pet.data.batches import Batch, Examples
from pet.errors import Diverged, PetError
from pet.hardware.allocator import give_back_memory, reusing_memory
from pet.methods import Method, Phase
from pet.metrics import is_collapsed, load_libraries
from pet.runs.events import Event, Logged, Stepped, Validated
from pet.system import signals
from pet.system.logs import log
from pet.system.randomness import stream_seed
from pet.tasks import Tasks
from pet.training import gradients
from pet.training.batching import RankBatch, steps_of
from pet.training.checkpoints import Checkpoints, Snapshot
from pet.training.evaluation import evaluate, samples
from pet.training.optimizers import make_optimizer
from pet.training.phase_state import PhaseState, prefixed, under
from pet.training.schedule import TrainingSchedule
from pet.training.selection import Selection
from pet.training.strategies import Strategy


@dataclass
class Outcome:
    steps: int = 0  # This counts the last phase alone.
    best_step: int = 0
    tokens: int = 0  # This and the next cover all phases.
    seconds: float = 0.0  # Validation and saving are not counted.
    resumes: int = 0


@dataclass
class Trainer:
    tasks: Tasks
    method: Method
    schedule: TrainingSchedule
    strategy: Strategy
    accelerator: Accelerator
    checkpoints: Checkpoints
    train: Sequence[Examples]  # This and the next have an entry for each task.
    validation: Sequence[Examples]

    def __post_init__(self) -> None:
        self.model, self.group = self.strategy.model, self.strategy.group
        self.micro_batches, self.outcome = self.strategy.micro_batches, Outcome()
        if self.micro_batches.auto:
            load_libraries()  # The steps may leave them no memory.
        self._saved = self.checkpoints.load()
        if self._saved:
            self.method.load_state(self.model, under("method", self._saved.tensors))
        self._phases = self.method.phases(self.model, self.schedule.steps, self.schedule.steps_per_epoch)
        self._numbers = count(1)
        self._in_phase = False
        self._unread: list[Tensor] = []  # These are the latest steps' losses.

    def run(self, until: int | None = None) -> Generator[Event, None, None]:
        """Train from any checkpoint on, yield what happens, and leave the chosen weights in the model.

        With `until`, stop after that step of the last phase. A later call goes on as if it had not.
        """
        with reusing_memory():
            self._clock = time.perf_counter()
            while self._in_phase or self._begin_next_phase():
                with self._prepacked():
                    yield from self._train_phase(self._state, until)
                if self._in_phase:
                    return
                if not self._state.phase.selectable:
                    del self._state  # Its parameters and their optimizer state may be dense.
                    self.accelerator.free_memory()
                    give_back_memory()

    def validate(self) -> Iterator[Event]:
        """Validate the present weights, unless that has been done."""
        if self._state.selection.validated < self._state.step:
            yield self._validate(self._state)
            if self.schedule.cut is None:
                yield from samples(self.strategy, self.tasks[0], self.validation[0], self._state.step)
                self.model.train()
                self._clock = time.perf_counter()

    def pause(self) -> None:
        """Save a checkpoint if one is due, and stop if asked to. Call this between steps, or after `run`."""
        state = self._state
        stop, is_due = self.group.all_max(signals.requested(), self.checkpoints.is_due(state.step))
        if (stop or is_due) and not self.checkpoints.has(state.number, state.step):
            self._save(state)
        if stop:
            log.info(f"Saved after step {state.step:,} of the {state.phase.name}.")
            raise signals.Interrupted(stop)

    def _begin_next_phase(self) -> bool:
        for number in self._numbers:
            self._draw_from("method", number - 1)
            if (phase := next(self._phases, None)) is None:
                return False
            # A method that has its state back may leave out phases, but never the last.
            if not (self._saved and number < self._saved.values["phase"] and not phase.selectable):
                break
        assert phase
        self._state, self._in_phase = self._begin(number, phase), True
        if self._saved:
            self._resume(self._saved)
            self._saved = None
        return True

    def _begin(self, number: int, phase: Phase) -> PhaseState:
        head = self.model.always_trained()
        trained = {**phase.parameters, **head}
        self.model.train_only(trained.values())
        self.strategy.begin_phase([*trained.values()], phase.updates)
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
            Selection(trained, self.tasks.config.metric, self.tasks[0].scales, schedule),
            gradients.clipping_groups(trained, self.model, schedule.max_grad_norm, schedule.max_grad_norms),
        )

    def _follow_regime(self, state: PhaseState, step: int) -> None:
        """Switch to the step's optimizer, which keeps its state through any change but that of its kind."""
        if (segment := state.schedule.segment_at(step)) is not state.segment:
            optimizer = self.accelerator.prepare(make_optimizer(segment.optimizer, self.model, state.phase))
            if segment.optimizer.name == state.segment.optimizer.name:
                optimizer.state.update(state.optimizer.state)
            state.optimizer.state.clear()
            state.segment, state.optimizer = segment, optimizer

    def _prepacked(self) -> AbstractContextManager[None]:
        rows = self.strategy.rows_per_pass(self.schedule.sampling.rows_per_step)
        if rows is None or not self.method.keeps_weights_frozen:
            return nullcontext()
        mean = fmean(examples.tokens.lengths.mean() for examples in self.train)
        return self.model.prepacked(round((mean + self.model.passes.prompt_length) * rows))

    def _train_phase(self, state: PhaseState, until: int | None) -> Iterator[Event]:
        steps = islice(steps_of(self.tasks, self.train, self.schedule.sampling), state.step, None)
        batches = self.strategy.batches(self.train, steps)
        self.model.train()
        # A checkpoint comes between a step and its validation, which is why the loop begins with that.
        while True:
            if self._validates(state):
                yield from self.validate()
            if state.step == state.phase.steps:
                break
            if state.selection.should_stop(state.step):
                log.info(
                    f"Stopping early at step {state.step}: validation has not improved (train.patience)."
                )
                break
            if state.phase.selectable and until is not None and state.step >= until:
                self._read_losses(state.step)
                self.outcome.steps = state.step
                return
            yield from self._step(state, next(batches))
            self.pause()
        state.selection.restore()
        self.outcome.steps, self.outcome.best_step = state.step, state.selection.step
        self._in_phase = False

    def _step(self, state: PhaseState, batch: RankBatch) -> Iterator[Event]:
        self._follow_regime(state, step := state.step + 1)
        phase, optimizer = state.phase, state.optimizer
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * state.schedule.lr_factor(step, phase.steps)
        total = self.micro_batches.attempt(partial(self._backward, phase, step, batch, optimizer))
        self.strategy.all_reduce([*state.trained.values()], total)
        self._update(state, step)
        self._unread.append(total)
        self.outcome.tokens += batch.tokens
        state.step = step

        logs = step % self.schedule.log_every == 0 or step == phase.steps
        # Reading a loss makes the host wait for a GPU, so there it is done only when needed.
        reads = logs or self._validates(state) or self.accelerator.device.type == "cpu"
        loss = self._read_losses(step) if reads else None
        self._lap()
        last = min(phase.steps, self.schedule.cut) if phase.selectable and self.schedule.cut else phase.steps
        yield Stepped(phase.name, step, last, loss, self.outcome.tokens, self.outcome.seconds)
        if logs and phase.selectable and loss is not None:
            yield Logged(step, loss, optimizer.param_groups[0]["lr"])

    def _backward(self, phase: Phase, step: int, batch: RankBatch, optimizer: Optimizer) -> Tensor:
        """Leave this process's part of the gradient of the batch's mean loss, and return its part of that."""
        optimizer.zero_grad()  # An attempt that ran out of memory may have left some.
        self._draw_from("method noise", step)
        self.method.before_step(self.model, phase, step)
        task, labels = self.tasks[batch.batch.task_index], max(1, batch.labels)

        def loss(rows: Batch) -> Tensor:
            return task.training_loss(self.model, rows) / labels

        seed = partial(self._draw_from, "dropout", step)
        total = self.strategy.backward(batch, loss, seed, self.accelerator.backward)
        self._draw_from("penalty", step)
        if self.group.is_main and (penalty := self.method.penalty(self.model, phase)) is not None:
            self.accelerator.backward(penalty)
        return total

    def _update(self, state: PhaseState, step: int) -> None:
        self.accelerator.unscale_gradients(state.optimizer)
        if state.phase.updates:
            for parameters, max_norm in state.clipping:
                gradients.clip(parameters, max_norm, self.strategy.norm(parameters))
            state.optimizer.step()
        elif self.accelerator.scaler:
            self.accelerator.scaler.update()
        if self.accelerator.scaler:
            gradients.clear_if_overflowed([*state.trained.values()])
        self.method.after_step(self.model, state.phase, step)
        state.optimizer.zero_grad()

    def _validates(self, state: PhaseState) -> bool:
        return state.phase.selectable and (
            state.step % self.schedule.eval_every == 0 or state.step == state.phase.steps
        )

    def _validate(self, state: PhaseState) -> Validated:
        each = [
            evaluate(
                self.strategy,
                task,
                rows,
                task.metrics_while_training(state.selection.metric),
                self.pause,
                True,
            )
            for task, rows in zip(self.tasks, self.validation, strict=True)
        ]
        metrics = self.group.broadcast(self.tasks.in_one([found.metrics for found in each]))
        self.model.train()
        if not math.isfinite(metrics["loss"]):
            raise Diverged(state.step)
        is_best = state.selection.consider(state.step, metrics, state.step >= state.phase.final_size_from)
        collapsed = all(is_collapsed(found.predictions) for found in each)
        self._clock = time.perf_counter()
        return Validated(state.step, metrics, is_best, collapsed)

    def _save(self, state: PhaseState) -> None:
        if self._read_losses(state.step) is not None:  # No checkpoint may hold a run that has diverged.
            self._lap()
        values, tensors = state.state()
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
        if values["name"] != self._state.phase.name:
            raise PetError(f"peft={self.method.name} did not come back to its phase '{values['name']}'.")
        if not self.method.resumes_exactly:
            log.warning(f"peft={self.method.name} has `after_step` and no `state`: what it noted is lost.")
        self._follow_regime(self._state, values["step"])
        self._state.load(values, saved.tensors)
        self.outcome = Outcome(**values["outcome"])
        self.outcome.resumes += 1
        if self.accelerator.scaler:
            self.accelerator.scaler.load_state_dict(values["scaler"])
        if self.micro_batches.auto:
            self.micro_batches.rows = values["micro_batch_size"]
        self._clock = time.perf_counter()

    def _draw_from(self, *stream: str | int) -> None:
        """Seed a stream. `torch.manual_seed` would spend a millisecond on unused devices."""
        seed = stream_seed(self.schedule.sampling.seed, *stream)
        torch.default_generator.manual_seed(seed)
        if self.accelerator.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        elif self.accelerator.device.type == "mps":
            torch.mps.manual_seed(seed)

    def _read_losses(self, step: int) -> float | None:
        """Return the last of the unread losses, which end at `step`, or name the first that is not finite."""
        values = torch.stack(self._unread).tolist() if self._unread else []
        self._unread.clear()
        for its_step, value in enumerate(values, start=step - len(values) + 1):
            if not math.isfinite(value):
                raise Diverged(its_step)
        return values[-1] if values else None

    def _lap(self) -> None:
        now = time.perf_counter()
        self.outcome.seconds += now - self._clock
        self._clock = now
