"""What `model.pooling=auto` and `model.head_init=auto` stand for in a job."""

from dataclasses import replace

from pet.artifacts.initial_weights import InitialWeights
from pet.config.schema import Config
from pet.errors import UserError
from pet.models.pretrained import PretrainedSource
from pet.models.trained_pooling import trained_pooling
from pet.tasks import Tasks

_MOST_PROBE_WEIGHTS = 2_000_000  # With more, fitting a probe would take longer than it saves.


def with_head_resolved(
    config: Config, pretrained: PretrainedSource, initial: InitialWeights | None, tasks: Tasks
) -> Config:
    model, pooling = config.model, config.model.pooling
    if initial and initial.keeps_head and not tasks.heads[0].generates:
        if pooling not in ("auto", initial.saved.pooling):
            raise UserError(
                f"The head of {config.init_from} was not trained with model.pooling={pooling or 'null'}. "
                "Drop that key, or set init_head=fresh."
            )
        pooling = initial.saved.pooling
    elif pooling == "auto":
        pooling = trained_pooling(pretrained) if model.pretrained else None

    outputs = max(len(head.settings.get("id2label", ())) for head in tasks.heads)
    obstacles = {
        "this task's head has no linear probe": not any(head.has_probe for head in tasks.heads),
        "a model from scratch has no embeddings to probe": not model.pretrained,
        "init_from brings weights of its own": initial is not None,
        "this task has too many classes": outputs * (pretrained.width(model.config) or 0)
        > _MOST_PROBE_WEIGHTS,
    }
    obstacle = next(filter(obstacles.get, obstacles), None)
    if obstacle and model.head_init == "probe":
        raise UserError(f"model.head_init=probe, but {obstacle}. Drop that key.")
    head_init = model.head_init if model.head_init != "auto" else None if obstacle else "probe"
    return replace(config, model=replace(model, pooling=pooling, head_init=head_init))
