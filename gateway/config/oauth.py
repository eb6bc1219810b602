"""The settings of the gateway's own authorization server."""

from pydantic import IPvAnyNetwork

from gateway.config.section import Section


class OAuthSection(Section):
    """The `[oauth]` table."""

    enabled: bool = False
    client_documents: bool = True
    client_document_networks: tuple[IPvAnyNetwork, ...] = ()  # allowed besides public addresses
