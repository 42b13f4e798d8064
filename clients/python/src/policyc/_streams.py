"""Sync and Reconcile, held open across restarts of the sidecar."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import grpc

from policyc._objects import (
    Configurations,
    Manifest,
    PolicyKey,
    decode_configurations,
    encode,
    encode_all,
    key_of,
)
from policyc.v1.common_pb2 import Diagnostic, ObjectRef
from policyc.v1.compile_pb2 import (
    CompileOptions,
    PolicyStatus,
    ReconcileRequest,
    ReconcileResponse,
    SyncRequest,
)
from policyc.v1.service_pb2_grpc import PolicyServiceStub

_Update = TypeVar("_Update")
_REOPEN_PAUSE_SECONDS = 0.2
_BATCH_CHARACTERS = 1 << 20
"""A message is closed once it holds this much, far below the server's limit."""


@dataclass(frozen=True)
class SyncUpdate:
    configurations: Configurations | None
    """None when they did not change."""
    policies: Sequence[PolicyStatus]
    """Those whose status changed; after a reconnect, all of them."""
    diagnostics: Sequence[Diagnostic]
    revision: int
    """That of the last change taken into account; compare `PolicySet.revision`."""


@dataclass(frozen=True)
class ReconcileUpdate:
    response: ReconcileResponse
    all: Mapping[PolicyKey, PolicyStatus]
    """The status of every policy, from this response and the earlier ones. Valid until the next update."""


@dataclass
class _Unsent:
    """What one stream has yet to be told."""

    policies: dict[PolicyKey, ObjectRef | None]
    live: bool = True
    revision_sent: int | None = None
    is_closed: bool = False


@dataclass
class PolicySet:
    """The caller's side of Sync: it remembers the policies, to send them all again after a reconnect.

    Its methods never wait for the server, and may be called from any thread.
    """

    revision: int = field(default=0, init=False)
    """Counts the changes so far."""
    _policies: dict[PolicyKey, str] = field(default_factory=dict, init=False, repr=False)
    _live: list[str] = field(default_factory=list, init=False, repr=False)
    _is_synced: bool = field(default=False, init=False)
    _unsent: _Unsent | None = field(default=None, init=False, repr=False)
    _changed: threading.Condition = field(default_factory=threading.Condition, init=False, repr=False)

    def upsert(self, policy: Mapping[str, Any]) -> None:
        """Adds or replaces a policy."""
        text = encode(policy)
        with self._changed:
            self._policies[self._touch(policy)] = text
            self._announce()

    def delete(self, policy: Mapping[str, Any]) -> None:
        with self._changed:
            self._policies.pop(self._touch(policy), None)
            self._announce()

    def set_live(self, configurations: Iterable[Manifest]) -> None:
        """Gives the webhook configurations as the cluster holds them now."""
        texts = encode_all(configurations)
        with self._changed:
            self._live = texts
            if self._unsent:
                self._unsent.live = True
            self._announce()

    def mark_synced(self) -> None:
        """Tells that the initial list is complete. Nothing is answered before that."""
        with self._changed:
            self._is_synced = True
            self._announce()

    def _announce(self) -> None:
        self.revision += 1
        self._changed.notify_all()

    def _touch(self, policy: Mapping[str, Any]) -> PolicyKey:
        metadata = policy["metadata"]
        ref = ObjectRef(
            api_version=policy["apiVersion"],
            kind=policy["kind"],
            namespace=metadata.get("namespace"),
            name=metadata["name"],
        )
        key = key_of(ref)
        if self._unsent:
            self._unsent.policies[key] = ref
        return key

    def _take(self, unsent: _Unsent) -> list[SyncRequest]:
        """Only the last message says synced, or deletes, so that no answer in between lacks a policy."""
        batches: list[list[str]] = [[]]
        deletes: list[ObjectRef] = []
        size = 0
        for key, ref in unsent.policies.items():
            if key in self._policies:
                batches[-1].append(self._policies[key])
                size += len(self._policies[key])
            elif ref is not None:
                deletes.append(ref)
            if size >= _BATCH_CHARACTERS:
                batches.append([])
                size = 0
        last = SyncRequest(
            upserts=batches.pop(),
            deletes=deletes,
            live=self._live if unsent.live else None,
            synced=self._is_synced,
            revision=self.revision,
        )
        earlier = [SyncRequest(upserts=batch, revision=unsent.revision_sent or 0) for batch in batches]
        unsent.policies, unsent.live, unsent.revision_sent = {}, False, self.revision
        return [*earlier, last]

    def _requests(self, unsent: _Unsent, options: CompileOptions | None) -> Iterator[SyncRequest]:
        """Runs on a thread of gRPC's."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: unsent.is_closed or unsent.revision_sent != self.revision)
                if unsent.is_closed:
                    return
                requests = self._take(unsent)
            if options is not None:
                requests[0].options.CopyFrom(options)
                options = None
            yield from requests

    def _stream(self, stub: PolicyServiceStub, options: CompileOptions | None) -> Iterator[SyncUpdate]:
        with self._changed:
            unsent = self._unsent = _Unsent(dict.fromkeys(self._policies))
        call = stub.Sync(self._requests(unsent, options))
        try:
            for response in call:
                changed = response.HasField("configurations")
                configurations = decode_configurations(response.configurations) if changed else None
                yield SyncUpdate(configurations, response.policies, response.diagnostics, response.revision)
        finally:
            call.cancel()
            with self._changed:
                unsent.is_closed = True
                self._changed.notify_all()


def sync(
    stub: PolicyServiceStub, policies: PolicySet, options: CompileOptions | None
) -> Generator[SyncUpdate, None, None]:
    return _keep_open(lambda: policies._stream(stub, options))


def reconcile(stub: PolicyServiceStub, request: ReconcileRequest) -> Generator[ReconcileUpdate, None, None]:
    def stream() -> Iterator[ReconcileUpdate]:
        statuses: dict[PolicyKey, PolicyStatus] = {}
        call = stub.Reconcile(request)
        try:
            for response in call:
                for removed in response.removed:
                    statuses.pop(key_of(removed), None)
                statuses.update((key_of(status.policy), status) for status in response.policies)
                yield ReconcileUpdate(response, statuses)
        finally:
            call.cancel()

    return _keep_open(stream)


def _keep_open(stream: Callable[[], Iterator[_Update]]) -> Generator[_Update, None, None]:
    """Opens the stream again when the server went away or is busy, but not when it refuses the request."""
    while True:
        try:
            yield from stream()
        except grpc.RpcError as error:
            is_busy = any(entry.key == "grpc-retry-pushback-ms" for entry in error.trailing_metadata() or ())
            if error.code() != grpc.StatusCode.UNAVAILABLE and not is_busy:
                raise
        time.sleep(_REOPEN_PAUSE_SECONDS)
