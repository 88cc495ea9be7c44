"""The clients of OpenAI and Anthropic, httpx under them, and aiohttp. Each counts by what it asks, and where."""

from typing import Any

from snapshot.libraries.interface import Library, Parts

_HTTP, _SERVICES = ("httpx", "httpx2"), ("openai", "anthropic")
# A new key, or more patience, gets the same answers.
_LOGIN = ("api_key", "admin_api_key", "auth_token", "webhook_secret", "_api_key_provider", "_azure_ad_token")
_SCRATCH = (*_LOGIN, "_azure_ad_token_provider", "max_retries", "timeout", "_platform", "_version")


def _http_client(client: Any) -> Parts:
    """A transport of the user's may answer by itself."""
    transports = [client._transport, *client._mounts.values()]
    own = [each for each in transports if not type(each).__name__.endswith("HTTPTransport") and each is not None]
    headers = [pair for pair in client.headers.multi_items() if pair[0] not in ("accept-encoding", "user-agent")]
    return (
        str(client.base_url),
        str(client.params),
        headers,
        client.auth,
        client.follow_redirects,
        client.event_hooks,
        own,
    )


def _session(session: Any) -> Parts:
    return str(session._base_url), list(session.headers.items()), session.auth, session.raise_for_status


LIBRARY = Library(
    essences={(package, "BaseClient"): _http_client for package in _HTTP} | {("aiohttp", "ClientSession"): _session},
    scratch={(package, "BaseClient"): _SCRATCH for package in _SERVICES},
    plumbing=_SERVICES,
)
