"""Kubernetes objects as text on the wire, and as dicts here."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from policyc.v1.common_pb2 import ObjectRef
from policyc.v1.compile_pb2 import Configurations as ConfigurationTexts

Object = dict[str, Any]
Manifest = str | Mapping[str, Any]
"""One object, or JSON or YAML text with any number of them."""


def encode(manifest: Manifest) -> str:
    """The text that a request's field takes."""
    return manifest if isinstance(manifest, str) else json.dumps(dict(manifest), separators=(",", ":"))


def encode_all(manifests: Manifest | Iterable[Manifest]) -> list[str]:
    # A lone text or dict is iterable too, by its characters or keys.
    if isinstance(manifests, str | Mapping):
        return [encode(manifests)]
    return [encode(manifest) for manifest in manifests]


@dataclass(frozen=True)
class Configurations:
    """Webhook configurations that are ready to apply."""

    validating: Object
    mutating: Object
    digest: str
    """Changes exactly when either of them does."""


def decode_configurations(texts: ConfigurationTexts) -> Configurations:
    return Configurations(json.loads(texts.validating), json.loads(texts.mutating), texts.digest)


class PolicyKey(NamedTuple):
    """Names a policy, in whichever version it is read."""

    group: str
    kind: str
    namespace: str
    name: str


def key_of(policy: ObjectRef) -> PolicyKey:
    """The key of the policy that a response names."""
    return PolicyKey(policy.api_version.rpartition("/")[0], policy.kind, policy.namespace, policy.name)
