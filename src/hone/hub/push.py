"""Uploads a folder to the Hub, for push.cpp."""

import os
from typing import Any

# The token is the one that hone passes, or none.
os.environ["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"

from huggingface_hub import HfApi
from huggingface_hub.errors import HfHubHTTPError


def push(api: HfApi, request: dict[str, Any]) -> str:
    repo = api.create_repo(request["repo"], private=not request["public"], exist_ok=True).repo_id
    is_private = bool(api.model_info(repo).private)
    if not is_private and not request["public"]:
        raise ValueError("it exists and is public; add --public, or name another repository")
    if is_private and request["public"]:
        raise ValueError("it exists and is private; leave out --public, or change it on the Hub")
    api.upload_folder(
        repo_id=repo,
        folder_path=request["folder"],
        allow_patterns=request["files"],
        commit_message="Upload with hone",
    )
    return f"{api.endpoint}/{repo}"


def answer(request: dict[str, Any]) -> dict[str, str]:
    try:
        return {"url": push(HfApi(request["endpoint"], request["token"]), request)}
    except HfHubHTTPError as error:
        if error.response.status_code in (401, 403):
            raise ValueError("the Hub refuses the token; use one that may write there") from None
        return {"failure": f"the Hub answered {error.response.status_code}"}
    except (OSError, RuntimeError) as error:
        return {"failure": type(error).__name__}
