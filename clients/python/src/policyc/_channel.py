"""A gRPC channel with the settings that suit a sidecar."""

import json
from typing import Any

import grpc

SIDECAR_ADDRESS = "unix:///run/policyc/policyc.sock"
"""Where the sidecar of deploy/sidecar listens."""

_MAX_RESPONSE_BYTES = 256 << 20

# Calls go only to servers that are SERVING, and wait while there is none. Of gRPC's balancers,
# round_robin is the one that checks health.
_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "healthCheckConfig": {"serviceName": ""},
    "methodConfig": [{"name": [{"service": "policyc.v1.PolicyService"}], "waitForReady": True}],
}


class _ResponseLimit(
    grpc.UnaryUnaryClientInterceptor, grpc.UnaryStreamClientInterceptor, grpc.StreamStreamClientInterceptor
):
    """Tells the server, in every call, how large a response is welcome."""

    def _intercept(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        header = ("policyc-max-response-bytes", str(_MAX_RESPONSE_BYTES))
        metadata = (*(client_call_details.metadata or ()), header)
        return continuation(client_call_details._replace(metadata=metadata), request)

    intercept_unary_unary = intercept_unary_stream = _intercept

    def intercept_stream_stream(
        self, continuation: Any, client_call_details: Any, request_iterator: Any
    ) -> Any:
        return self._intercept(continuation, client_call_details, request_iterator)


def open_channel(address: str, credentials: grpc.ChannelCredentials | None) -> grpc.Channel:
    options: list[tuple[str, int | str]] = [
        ("grpc.service_config", json.dumps(_SERVICE_CONFIG)),
        ("grpc.max_receive_message_length", _MAX_RESPONSE_BYTES),
        # A sidecar is back within moments, and gRPC's own pauses grow to two minutes.
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1000),
    ]
    if address.startswith("unix:"):
        # The default is the socket's path, percent-encoded, which is not a valid HTTP/2 authority.
        options.append(("grpc.default_authority", "localhost"))
    if credentials is None:
        channel = grpc.insecure_channel(address, options)
    else:
        channel = grpc.secure_channel(address, credentials, options)
    return grpc.intercept_channel(channel, _ResponseLimit())
