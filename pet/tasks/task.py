"""The interface of a kind of task: how rows are read and encoded, the head, the loss, and predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from numpy.typing import ArrayLike

from pet.config.sources import source_fingerprints
from pet.config.task import TaskConfig, column_names
from pet.config.typed import Options, as_plain, build
from pet.data.cells import Cells
from pet.data.rows import Row
from pet.data.tokenizing import tokenize
from pet.data.tokens import Encoding
from pet.errors import UserError, did_you_mean
from pet.metrics import Scale
from pet.metrics.own import is_own, needs_trust, source_fingerprint
from pet.models.heads import TaskHead

if TYPE_CHECKING:
    from torch import Tensor

    from pet.data.batches import Batch
    from pet.models.model import Model

LinearModel = Callable[[Any], ArrayLike]
"""A linear model is an affine map from features to [rows, outputs] logits."""


@dataclass(frozen=True)
class KindOptions(Options):
    """These are the flat `task.*` keys of one kind. At its default, each does nothing."""

    # Keys that only shape the rows stay out of a run's identity, which has the rows' fingerprints. So do
    # those that change neither the training nor a score.
    outside_identity: ClassVar[Collection[str]] = ()

    @classmethod
    def of(cls, config: TaskConfig) -> Self:
        own = {field.name for field in fields(cls)}
        return build(cls, {key: value for key, value in config.settings.items() if key in own}, "task.")

    def spec(self) -> dict[str, Any]:
        """Return its part of a run's identity."""
        outside = {key for cls in type(self).mro() for key in vars(cls).get("outside_identity", ())}
        idle, own = as_plain(type(self)()), as_plain(self)
        return {key: value for key, value in own.items() if key not in outside and value != idle[key]}


class Inference(NamedTuple):
    """This is what a task makes of one batch outside training."""

    outputs: Tensor | Sequence[Any]  # `prediction` gets one for each row.
    loss: Tensor | float = 0.0  # This is the sum over the batch's labels.
    sizes: Sequence[int] = ()  # If the outputs are those of target tokens, each row gets so many.

    def on_host(self) -> Inference:
        outputs = [*self.outputs] if isinstance(self.outputs, Sequence) else self.outputs.cpu()
        return Inference(outputs, float(self.loss), self.sizes)

    def by_row(self) -> Iterable[Any]:
        return (
            self.outputs.split([*self.sizes])
            if self.sizes and not isinstance(self.outputs, Sequence)
            else self.outputs
        )


class Task(ABC):
    # Under task.metric=auto, the first is the main metric, and the others are reported too.
    usual_metrics: ClassVar[Sequence[str]] = ["loss"]
    # These are the dataclasses of its keys under `task.options`, and of its flat ones.
    options_class: ClassVar[type[Options] | None] = None
    settings_class: ClassVar[type[KindOptions]] = KindOptions
    # A report shows `blind_logits` and `linear_model` under these names.
    baseline_names: ClassVar[Sequence[str]] = ["majority class", "TF-IDF + logistic regression"]
    # A long run scales the logits of its probe down, as far as this. That must change no prediction.
    least_probe_scale: ClassVar[float] = 1.0
    # If it can be read from text without a header, these name the tab-separated parts of a line.
    plain_columns: ClassVar[Sequence[str]] = []
    takes_label_columns: ClassVar[bool] = False
    table_columns: Sequence[str] = ()  # A table of predictions gets these keys of a line too.

    def __init__(self, config: TaskConfig) -> None:
        self.config = config
        self.settings: Any = self.settings_class.of(config)
        if config.options and not self.options_class:
            raise UserError(
                f"task.options means nothing to task.kind={config.kind_name}. Drop or change one."
            )
        self.options: Any = self.options_class and build(self.options_class, config.options, "task.options.")
        # `fit` and `calibrate` put plain values here, which are saved with the head.
        self.fitted: dict[str, Any] = {}
        self.scales: dict[str, Scale] = {}  # A job finds that of a main metric that is the user's own.
        # The loss is always reported, and is no function of prediction rows.
        self.metrics = [name for name in dict.fromkeys([config.metric, *config.metrics]) if name != "loss"]
        allowed = [*self.possible_metrics(), "loss"]
        for name in self.metrics:
            if name not in allowed and not is_own(name):
                raise UserError(
                    f"task={config.name} has no metric '{name}'.{did_you_mean(name, allowed)} "
                    f"task.metric and task.metrics can name {', '.join(allowed)}, "
                    "or a function of your own as module.function."
                )
        if len(column_names(config.label)) > 1 and not self.takes_label_columns:
            raise UserError("Only task.kind=multilabel has several label columns. Set that, or name one.")

    @property
    def cache_key(self) -> Any:
        return type(self).__name__, source_fingerprints(self), self.metric_sources(), self.config, self.fitted

    def metric_sources(self) -> dict[str, str]:
        """Import the user's own metrics, and return the fingerprints of their files."""
        return {name: source_fingerprint(name) for name in self.metrics if needs_trust(name)}

    def before_training(self) -> Self:
        """Return a copy without what `fit` and `calibrate` have found, for a baseline to find its own."""
        task = type(self)(self.config)
        task.scales = self.scales
        return task

    @abstractmethod
    def possible_metrics(self) -> list[str]:
        """List the names in `pet.metrics` that suit this task's predictions."""

    @classmethod
    def metrics_for(cls, config: TaskConfig) -> Sequence[str]:
        """Return the usual metrics, where they depend on the config."""
        return cls.usual_metrics

    @property
    def scored_classes(self) -> Sequence[str]:
        """List the classes of which a prediction has `scores`."""
        return self.config.labels or []

    @classmethod
    def for_model(cls, config: TaskConfig, model_config: Mapping[str, Any]) -> TaskConfig:
        """Add whatever the pretrained model's config.json says of such a task."""
        return config

    def warnings(self) -> Iterable[str]:
        """Point out settings that are valid, and probably not meant."""
        return ()

    # The methods that read a row raise ValueError with the reason and a hint.

    def read_inputs(self, cells: Cells) -> Row:
        """Return a row with its named inputs, which are texts, numbers, or lists or dicts of those."""
        return Row.of(*cells.texts())

    def find_label(self, cells: Cells) -> Any:
        """Return the value to give to `read_label`, or None if the row has none."""
        return cells.label()

    @abstractmethod
    def read_label(self, value: Any) -> Any:
        """Return the label that a source's value stands for: a number, a tuple of integers, or a text."""

    def strata(self, labels: Sequence[Any]) -> Sequence[Hashable]:
        """Give each label the stratum that splits keep in proportion, and that `balanced` draws alike."""
        return [0] * len(labels)

    def classes_of(self, label: Any) -> Sequence[str]:
        """List the names under which a row with this label is counted."""
        return []

    def controls(self, test: Sequence[Row]) -> Mapping[str, tuple[Iterable[Row], str]]:
        """Make further test sets from that one, and return the rows and the origin of each by its name."""
        return {}

    def encode(self, tokenizer: Any, rows: Sequence[Row], max_length: int) -> Encoding:
        """Tokenize the rows. Any further columns reach the head and `batch_loss` in the batch."""
        pairs = None if rows[0].text_pair is None else [row.text_pair or "" for row in rows]
        return tokenize(tokenizer, [row.text for row in rows], pairs, max_length)

    @abstractmethod
    def head(self) -> TaskHead: ...

    def fit(self, labels: Sequence[Any]) -> None:  # noqa: B027
        """Look at the training set's labels, before the first step."""

    def calibrate(self, logits: Tensor, labels: Sequence[Any]) -> None:  # noqa: B027
        """Look at the validation set's logits, before they are scored."""

    @abstractmethod
    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the sum over the labels, not the mean, so that micro-batches of any size add up exactly."""

    def batch_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """Call `loss` with the rows' labels. Override this for a loss that needs more of the batch."""
        return self.loss(logits, batch.per_row["labels"])

    def training_loss(self, model: Model, batch: Batch) -> Tensor:
        return self.batch_loss(model(batch), batch)

    def infer(self, model: Model, batch: Batch, metrics: Collection[str] | None) -> Inference:
        """Compute the loss and enough for these metrics; or with None, all that a prediction has."""
        logits = model(batch)
        return Inference(logits, 0.0 if metrics is None else self.batch_loss(logits, batch), batch.targets)

    def metrics_while_training(self, chosen_by: str) -> list[str]:
        """List the metrics of the validations between steps, which need not pay for all."""
        return self.metrics

    @abstractmethod
    def prediction(self, logits: Any, label: Any, /) -> dict[str, Any]:
        """Turn a row's output into its line in the predictions file, which has `prediction` and `label`."""

    def prediction_for(self, row: Row, output: Any) -> dict[str, Any]:
        """Call `prediction` with the row's label. Override this for a line that needs the row's text."""
        return self.prediction(output, row.label)

    def perfect_prediction(self, row: Row) -> dict[str, Any]:
        """Make up the line of a model that gets the row right, on which a user's metric is tried."""
        return {"prediction": row.label, "label": row.label}

    def as_text(self, prediction: Mapping[str, Any]) -> Any:
        """Return a line's answer as a cell of a table has it."""
        answer = prediction["prediction"]
        return "; ".join(answer) if isinstance(answer, list) else answer

    def submitted(self, prediction: Any) -> str | int:
        """Spell a prediction as the benchmark's server wants it."""
        return str(prediction)

    def example_row(self, text: str, other: str) -> Row:
        """Make up a row from two texts, on which an export is checked."""
        return Row.of(text, other if self.config.text_pair else None)

    def in_label_units(self, weight: Tensor, bias: Tensor | None) -> None:  # noqa: B027
        """For an export, change the head's last layer so that it needs nothing of `fitted`, if it can."""

    def wrongness(self, prediction: Mapping[str, Any]) -> float | None:
        """Say how bad a mistake this line of the predictions file is, or return None if it is right."""
        return None

    def quote(self, row: Row) -> dict[str, Any]:
        """Return the texts that a report shows of a mistake."""
        return {"text": row.text, "text_pair": row.text_pair, "choices": row.inputs.get("choices")}

    def blind_logits(self, labels: Sequence[Any]) -> ArrayLike | None:
        """Return the best logits that can be had without reading the text."""
        return None

    def linear_model(self, features: Any, labels: Sequence[Any], strength: float) -> LinearModel | None:
        """Fit a model to dense or sparse features. `strength` is the inverse of its weights' penalty."""
        return None
