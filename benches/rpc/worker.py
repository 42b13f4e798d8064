"""Times calls through the Python client, for the benchmark in this folder. `job` there has the protocol."""

import itertools
import json
import sys
import time
from collections.abc import Callable

import policyc
from policyc.v1.check_pb2 import CheckRequest
from policyc.v1.common_pb2 import Event
from policyc.v1.generate_pb2 import GenerateRequest, Snapshot
from policyc.v1.service_pb2 import DescribeRequest

STAMP = "stamp0000000"


def call(client: policyc.Client, work: str, inputs: list[str]) -> int:
    """Does the work once, and tells how many things the answer holds."""
    match work:
        case "describe":
            return int(client.rpc.Describe(DescribeRequest()).version != "")
        case "resolve":
            return len(client.resolve(*inputs)[0].resources)
        case "compile" | "compile-unseen":
            return len(client.compile(inputs).policies)
        case "check":
            return len(client.rpc.Check(CheckRequest(manifests=inputs)).verdicts)
        case "generate":
            request = GenerateRequest(policies=inputs[:1], event=Event(object=inputs[1]), snapshot=Snapshot())
            return len([json.loads(action.object) for action in client.rpc.Generate(request).actions])
    raise ValueError(f"unknown work {work!r}")


def timer(client: policyc.Client, work: str, inputs: list[str]) -> Callable[[], int]:
    stamps = (f"stamp{number:07}" for number in itertools.count(1))

    def nanoseconds() -> int:
        texts = inputs
        if work == "compile-unseen":
            # Off the clock, though the CPU time of this process counts it.
            fresh = next(stamps)
            texts = [text.replace(STAMP, fresh) for text in inputs]
        began = time.perf_counter_ns()
        call(client, work, texts)
        return time.perf_counter_ns() - began

    return nanoseconds


def main() -> None:
    job = json.loads(sys.stdin.readline())
    with policyc.connect(job["address"]) as client:
        print(call(client, job["work"], job["inputs"]), flush=True)
        nanoseconds = timer(client, job["work"], job["inputs"])
        for line in sys.stdin:
            print([nanoseconds() for _ in range(int(line))], flush=True)


if __name__ == "__main__":
    main()
