"""The client against the real binary, which the variable POLICYC names."""

import json
import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing

import grpc
import pytest

import policyc
from policyc.v1.common_pb2 import Event
from policyc.v1.compile_pb2 import CompileOptions, ReconcileRequest
from policyc.v1.evaluate_pb2 import EvaluateRequest
from policyc.v1.generate_pb2 import GenerateRequest, Snapshot


class Sidecar:
    def __init__(self, folder: str) -> None:
        self.address = f"unix://{folder}/policyc.sock"
        self.process: subprocess.Popen[bytes] | None = None

    def start(self, *flags: str) -> None:
        command = [os.environ["POLICYC"], "serve", "--listen", self.address, *flags]
        self.process = subprocess.Popen(command, env={})

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()


@pytest.fixture
def sidecar() -> Iterator[Sidecar]:
    # pytest's own folders can be too deep for a socket's path.
    with tempfile.TemporaryDirectory() as folder:
        sidecar = Sidecar(folder)
        yield sidecar
        sidecar.kill()


@pytest.fixture
def client(sidecar: Sidecar) -> Iterator[policyc.Client]:
    sidecar.start()
    with policyc.connect(sidecar.address) as client:
        yield client


def policy(name: str, kind: str, **action: object) -> policyc.Object:
    rule = {"name": "rule", "match": {"any": [{"resources": {"kinds": [kind]}}]}}
    rule.update(action or {"validate": {"deny": {}}})  # type: ignore[arg-type]
    return {
        "apiVersion": "kyverno.io/v1",
        "kind": "ClusterPolicy",
        "metadata": {"name": name},
        "spec": {"rules": [rule]},
    }


def routed(configurations: policyc.Configurations) -> set[str]:
    rules = (rule for webhook in configurations.validating.get("webhooks", []) for rule in webhook["rules"])
    return {resource for rule in rules for resource in rule["resources"]}


def caught_up(updates: Iterator[policyc.SyncUpdate], policies: policyc.PolicySet) -> policyc.Configurations:
    latest = None
    for update in updates:
        latest = update.configurations or latest
        if latest and update.revision == policies.revision:
            return latest
    raise AssertionError("the stream ended")


def test_connect_waits_for_a_sidecar_that_starts_late(sidecar: Sidecar) -> None:
    with pytest.raises(ConnectionError, match="is not serving"):
        policyc.connect(sidecar.address, timeout=0.1)
    threading.Timer(0.2, sidecar.start).start()
    with policyc.connect(sidecar.address) as client:
        assert client.resolve("Pod/exec")[0].resources[0].subresource == "exec"


def test_compile_takes_dicts_and_text_alike(client: policyc.Client) -> None:
    options = CompileOptions(name="mine")
    compiled = client.compile([policy("a", "Secret"), json.dumps(policy("b", "ConfigMap"))], options)
    assert routed(compiled) == {"secrets", "configmaps"}
    assert compiled.mutating["metadata"]["name"].startswith("mine")
    assert [status.policy.name for status in compiled.policies if status.ready] == ["a", "b"]

    alone = client.compile(policy("a", "Secret"))
    assert client.compile(policy("a", "Secret"), live=[alone.validating, alone.mutating]).up_to_date


def test_a_response_may_pass_the_default_limit_of_grpc(client: policyc.Client) -> None:
    data = json.dumps(["x" * (1 << 20)] * 5, separators=(",", ":"))
    assert client.rpc.Evaluate(EvaluateRequest(jmespath="@", data=data), timeout=60).value == data


def test_default_answers_a_review(client: policyc.Client) -> None:
    request = {
        "uid": "42",
        "operation": "CREATE",
        "kind": {"group": "kyverno.io", "version": "v1", "kind": "ClusterPolicy"},
        "resource": {"group": "kyverno.io", "version": "v1", "resource": "clusterpolicies"},
        "object": policy("a", "Pod"),
    }
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    response = client.default(review)["response"]
    assert (response["uid"], response["allowed"], response["patchType"]) == ("42", True, "JSONPatch")


def test_generate_follows_pages(client: policyc.Client) -> None:
    target = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "name": "a",
        "namespace": "{{request.object.metadata.name}}",
    }
    large = {"data": {"filler": "x" * (1 << 16)}}
    existing = policy("a", "Namespace", generate={**target, "generateExisting": True, "data": large})
    names = [f"team-{index}" for index in range(100)]
    namespaces = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in names]
    request = GenerateRequest(
        policies=[policyc.encode(existing)],
        event=Event(object=policyc.encode(existing)),
        snapshot=Snapshot(objects=map(policyc.encode, namespaces)),
    )
    pages = list(client.generate(request))
    assert len(pages) > 1
    assert sorted(action.target.namespace for page in pages for action in page.actions) == sorted(names)


def test_sync_sends_the_set_again_after_a_restart(sidecar: Sidecar, client: policyc.Client) -> None:
    policies = policyc.PolicySet()
    # Too large for one message.
    for index in range(12):
        policies.upsert(policy(f"large-{index}", "Secret", validate={"message": "x" * (1 << 17), "deny": {}}))
    policies.upsert(policy("b", "ConfigMap"))
    policies.mark_synced()
    with closing(client.sync(policies, CompileOptions(name="mine"))) as updates:
        first = next(updates)
        assert len(first.policies) == 13
        assert first.configurations and routed(first.configurations) == {"secrets", "configmaps"}

        policies.delete(policy("b", "ConfigMap"))
        assert routed(caught_up(updates, policies)) == {"secrets"}

        sidecar.kill()
        policies.upsert(policy("c", "ResourceQuota"))
        sidecar.start()
        resent = caught_up(updates, policies)
        assert routed(resent) == {"secrets", "resourcequotas"}
        assert resent.validating["metadata"]["name"].startswith("mine")


def test_sync_waits_for_room_on_a_full_server(sidecar: Sidecar) -> None:
    sidecar.start("--max-streams", "1")
    first, second = policyc.PolicySet(), policyc.PolicySet()
    second.upsert(policy("a", "Secret"))
    for policies in (first, second):
        policies.mark_synced()
    with policyc.connect(sidecar.address) as client, closing(client.sync(second)) as waiting:
        holding = client.sync(first)
        next(holding)
        threading.Timer(0.3, holding.close).start()
        assert routed(caught_up(waiting, second)) == {"secrets"}


def test_a_refused_stream_is_not_opened_again(client: policyc.Client) -> None:
    with pytest.raises(grpc.RpcError) as refusal:
        next(client.reconcile(ReconcileRequest(writes=ReconcileRequest.WRITES_NONE)))
    assert refusal.value.code() == grpc.StatusCode.FAILED_PRECONDITION
