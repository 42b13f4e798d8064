"""The Python client of the policyc sidecar.

It holds no policy logic. Kubernetes objects go in as dicts, or as JSON or YAML text, and come out as
dicts. All other types are the contract's own, in `policyc.v1`.
"""

from policyc._channel import SIDECAR_ADDRESS
from policyc._client import Client, Compiled, connect
from policyc._objects import Configurations, Manifest, Object, PolicyKey, encode, key_of
from policyc._streams import PolicySet, ReconcileUpdate, SyncUpdate

__all__ = [
    "SIDECAR_ADDRESS",
    "Client",
    "Compiled",
    "Configurations",
    "Manifest",
    "Object",
    "PolicyKey",
    "PolicySet",
    "ReconcileUpdate",
    "SyncUpdate",
    "connect",
    "encode",
    "key_of",
]
