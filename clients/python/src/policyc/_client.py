"""The calls, with dicts for objects."""

import json
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass

import grpc

from policyc import _streams
from policyc._channel import SIDECAR_ADDRESS, open_channel
from policyc._objects import Configurations, Manifest, Object, decode_configurations, encode, encode_all
from policyc.v1.common_pb2 import Diagnostic
from policyc.v1.compile_pb2 import (
    CompileOptions,
    CompileRequest,
    DefaultRequest,
    PolicyStatus,
    ReconcileRequest,
)
from policyc.v1.generate_pb2 import GenerateRequest, GenerateResponse
from policyc.v1.resolve_pb2 import Resolution, ResolveRequest
from policyc.v1.service_pb2 import DescribeRequest
from policyc.v1.service_pb2_grpc import PolicyServiceStub


@dataclass(frozen=True)
class Compiled(Configurations):
    policies: Sequence[PolicyStatus]
    """One for each policy, in input order."""
    diagnostics: Sequence[Diagnostic]
    """What concerns no single policy."""
    up_to_date: bool
    """Whether the live configurations need no write."""


class Client:
    """A connection from `connect`. It reconnects by itself, and threads may share it.

    A failed call raises `grpc.RpcError`.
    """

    def __init__(self, channel: grpc.Channel, timeout: float | None) -> None:
        self.rpc = PolicyServiceStub(channel)
        """Makes any call with the contract's own types. Give it a `timeout`: it waits for the server."""
        self._channel = channel
        self._timeout = timeout

    def compile(
        self,
        manifests: Manifest | Iterable[Manifest],
        options: CompileOptions | None = None,
        live: Iterable[Manifest] = (),
    ) -> Compiled:
        """Compiles policies into webhook configurations."""
        request = CompileRequest(manifests=encode_all(manifests), options=options, live=encode_all(live))
        response = self.rpc.Compile(request, timeout=self._timeout)
        return Compiled(
            **vars(decode_configurations(response.configurations)),
            policies=response.policies,
            diagnostics=response.diagnostics,
            up_to_date=response.up_to_date,
        )

    def resolve(self, *kinds: str) -> Sequence[Resolution]:
        """The resources of each kind, spelt as in a policy: "Pod", "apps/v1/Deployment", "*/scale"."""
        return self.rpc.Resolve(ResolveRequest(kinds=kinds), timeout=self._timeout).resolutions

    def default(self, review: Manifest) -> Object:
        """Answers the AdmissionReview of a policy with one that fills in its defaults."""
        response = self.rpc.Default(DefaultRequest(admission_request=encode(review)), timeout=self._timeout)
        answer: Object = json.loads(response.admission_review)
        return answer

    def enqueue(self, review: Manifest) -> GenerateResponse:
        """Hands an AdmissionReview to the cluster's generate policies, for `reconcile` to process."""
        request = GenerateRequest(admission_request=encode(review), mode=GenerateRequest.MODE_ENQUEUE)
        return self.rpc.Generate(request, timeout=self._timeout)

    def generate(self, request: GenerateRequest) -> Iterator[GenerateResponse]:
        """Every page of the answer. Nothing is sent until they are iterated."""
        following = GenerateRequest()
        following.CopyFrom(request)
        while True:
            page = self.rpc.Generate(following, timeout=self._timeout)
            following.page_token = page.next_page_token
            yield page
            if not following.page_token:
                return

    def sync(
        self, policies: _streams.PolicySet, options: CompileOptions | None = None
    ) -> Generator[_streams.SyncUpdate, None, None]:
        """Compiles `policies` as they change, until the generator is closed. One at a time for each set."""
        return _streams.sync(self.rpc, policies, options)

    def reconcile(self, request: ReconcileRequest) -> Generator[_streams.ReconcileUpdate, None, None]:
        """Holds Reconcile open for as long as the generator is iterated."""
        return _streams.reconcile(self.rpc, request)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(
    address: str = SIDECAR_ADDRESS,
    *,
    credentials: grpc.ChannelCredentials | None = None,
    timeout: float | None = 60,
) -> Client:
    """Returns once the server at `address`, "unix:///PATH" or "HOST:PORT", is serving.

    `timeout` is the seconds to wait for that, and then for each unary call. For mutual TLS, pass
    `grpc.ssl_channel_credentials(...)`.
    """
    client = Client(open_channel(address, credentials), timeout)
    try:
        client.rpc.Describe(DescribeRequest(), timeout=timeout)
    except grpc.RpcError as error:
        client.close()
        raise ConnectionError(f"policyc at {address} is not serving: {error.details()}") from error
    return client
