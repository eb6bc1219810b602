"""All outgoing HTTP: to upstreams, the approval webhook, remote agents and categories' servers.

`client` is the interface, `session` sets aiohttp up, and `connector` holds every use of aiohttp's
private parts. Importing this package does not import aiohttp.
"""

from gateway.http_client.client import HttpClient
from gateway.http_client.errors import HttpError

__all__ = ["HttpClient", "HttpError"]
