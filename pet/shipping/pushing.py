"""Uploading an export to the Hugging Face hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import HfApi, errors, get_token

from pet.errors import UserError, first_line
from pet.system.logs import quiet

# An earlier export's files would be loaded along with the new one's. The repository's history keeps them.
_OF_AN_EXPORT = [
    "*.safetensors",
    "*.safetensors.index.json",
    "*.onnx",
    "adapter_config.json",
    "config.json",
    "backbone/*",
    "modules.json",
    "pet.json",
]


def checked_repository(name: str, public: bool) -> str:
    """Return the repository's full name, if an export can go there and be no more public than was asked."""
    with _asking(f"Can't push to {name}", "Nothing was written."):
        if get_token() is None:
            raise UserError("--push needs a login. Run `hf auth login` with a token that may write.")
        api = HfApi()
        user = api.whoami()["name"]
        name = name if "/" in name else f"{user}/{name}"
        try:
            is_public = not api.model_info(name).private
        except errors.RepositoryNotFoundError:
            return name
    if is_public and not public:
        raise UserError(
            f"{name} exists and is public. Add --public to publish there, or choose another name."
        )
    if public and not is_public:
        raise UserError(
            f"{name} exists and is private. Drop --public, or change that in its settings on the hub."
        )
    return name


def push(folder: Path, repository: str, public: bool) -> str:
    """Upload the folder, and return its address."""
    with _asking(
        f"The upload to {repository} failed", f"The export is whole in {folder}; `hf upload` can send it."
    ):
        api = HfApi()
        address = api.create_repo(repository, private=not public, exist_ok=True)
        api.upload_folder(
            repo_id=repository,
            folder_path=folder,
            commit_message="Export from pet",
            delete_patterns=_OF_AN_EXPORT,
        )
    return str(address)


@contextmanager
def _asking(failure: str, hint: str) -> Iterator[None]:
    try:
        with quiet("huggingface_hub"):
            yield
    except UserError:
        raise
    except Exception as error:  # The hub's errors, the HTTP client's and the socket's share no base class.
        raise UserError(f"{failure} ({first_line(error)}). {hint}") from error
