"""The use cases for sub-keys. Each is one function of `auth.sub_keys.store`, exported here."""

from gateway.auth.sub_keys.store import StoredSubKey, list_sub_keys, revoke_sub_key

__all__ = ["StoredSubKey", "list_sub_keys", "revoke_sub_key"]
