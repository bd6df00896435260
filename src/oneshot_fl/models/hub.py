"""Downloads from the Hugging Face Hub. Imports no torch."""

from pathlib import Path

from oneshot_fl.errors import UserError

_WEIGHTS_FILE = "model.safetensors"


def _failure(source: str, error: Exception) -> str:
    return f"{source} could not be fetched from the Hugging Face Hub ({type(error).__name__})"


def download_weights(source: str) -> Path:
    return download_file(source, _WEIGHTS_FILE)


def download_file(source: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    repository, _, revision = source.partition("@")
    try:
        return Path(hf_hub_download(repository, name, revision=revision or None))
    except Exception as error:  # the client raises its HTTP library's errors as well as its own
        raise UserError(
            f"{_failure(source, error)}. Check the network, and that the id names a repository "
            f"with a {name}; or download the file and give its path instead."
        ) from error


def download_folder(source: str) -> Path:
    """A model's settings, tokenizer and weights, and no code. The folder's name is the revision."""
    from huggingface_hub import snapshot_download

    repository, _, revision = source.partition("@")
    wanted = ["*.json", "*.txt", "*.model", _WEIGHTS_FILE, "model-*.safetensors"]
    try:
        return Path(
            snapshot_download(
                repository, revision=revision or None, allow_patterns=wanted, ignore_patterns="*/*"
            )
        )
    except Exception as error:
        raise UserError(
            f"{_failure(source, error)}. Check the network and the id, or download the model and "
            "give its folder instead."
        ) from error


def why_unreachable(source: str) -> str | None:
    """Why these weights cannot be had now, or None. A wrong id is an error, not a reason."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.errors import HfHubHTTPError

    repository, _, revision = source.partition("@")
    if isinstance(
        try_to_load_from_cache(repository, _WEIGHTS_FILE, revision=revision or None), str
    ):
        return None
    try:
        url = hf_hub_url(repository, _WEIGHTS_FILE, revision=revision or None)
        get_hf_file_metadata(url, timeout=15)
    except Exception as error:
        if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 404):
            raise UserError(f"{_failure(source, error)}. Check the id.") from error
        return _failure(source, error)
    return None
