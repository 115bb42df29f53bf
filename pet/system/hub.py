"""Asking the Hugging Face hub a question with a deadline, before a download that has none."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from http import HTTPStatus
from typing import Literal, TypeVar

from pet.errors import UserError, first_line
from pet.system.logs import quiet

DEADLINE_SECONDS = 8.0

T = TypeVar("T")


class HubUnavailable(Exception):
    """The hub did not give what was asked. The message completes the sentence "The hub ..."."""


def repository_files(
    name: str, repo_type: Literal["model", "dataset"], revision: str | None = None
) -> list[str]:
    from huggingface_hub import HfApi, errors

    try:
        with quiet("huggingface_hub"):
            ask = HfApi().model_info if repo_type == "model" else HfApi().dataset_info
            info = _in_time(lambda: ask(name, revision=revision, timeout=DEADLINE_SECONDS))
    except errors.GatedRepoError as error:
        raise HubUnavailable("gives it only to users who have access and ran `hf auth login`") from error
    except errors.RepositoryNotFoundError as error:
        raise HubUnavailable("does not have it, or keeps it private (`hf auth login`)") from error
    except errors.RevisionNotFoundError as error:
        raise HubUnavailable(f"has no branch, tag or commit '{revision}' of it (model.revision)") from error
    except errors.HfHubHTTPError as error:
        refuse_if_busy(error)
        raise HubUnavailable(f"refused it (HTTP status {error.response.status_code})") from error
    except Exception as error:  # The HTTP client's errors share no base class with the socket's.
        raise HubUnavailable(f"can't be reached ({first_line(error)})") from error
    return [sibling.rfilename for sibling in info.siblings or []]


def refuse_if_busy(error: BaseException | None) -> None:
    """Raise if the error, or one that it wraps, shows that the hub is at fault and not the name."""
    while error and not hasattr(error, "response"):
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", 0)
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        raise UserError(
            "The Hugging Face hub is limiting this machine's requests (HTTP status 429). Wait a few minutes "
            "and run the command again. After `hf auth login`, the limit is higher."
        ) from error
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        raise UserError(f"The Hugging Face hub is failing (HTTP status {status}). Retry later.") from error


def _in_time(ask: Callable[[], T]) -> T:
    """Call `ask` with a deadline. An HTTP timeout covers neither name look-up nor trying each address."""
    answer: Future[T] = Future()

    def work() -> None:
        try:
            answer.set_result(ask())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        return answer.result(DEADLINE_SECONDS)
    except TimeoutError:
        raise TimeoutError(f"no answer in {DEADLINE_SECONDS:g} seconds") from None
