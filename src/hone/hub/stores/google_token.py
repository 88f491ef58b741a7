"""Gets an access token through google-auth, for the kinds of account that only it knows."""

import datetime
from typing import Any

import google.auth
from google.auth.exceptions import TransportError
from google.auth.transport.requests import Request


def answer(request: dict[str, Any]) -> dict[str, Any]:
    scopes = ["https://www.googleapis.com/auth/devstorage.read_write"]
    try:
        credentials, _ = google.auth.load_credentials_from_file(request["path"])
        credentials = credentials.with_scopes(scopes)
        credentials.refresh(Request())
    except TransportError:
        return {}
    except google.auth.exceptions.GoogleAuthError as error:
        if error.retryable:
            return {}
        raise ValueError(f"Google gives no token for it: {error!s:.200}") from None
    left = credentials.expiry.replace(tzinfo=datetime.UTC) - datetime.datetime.now(datetime.UTC)
    return {"access_token": credentials.token, "expires_in": int(left.total_seconds())}
