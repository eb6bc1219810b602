"""Read-only tools for any Ethereum JSON-RPC node. See docs/blockchain.md."""
