import asyncio
import contextlib
import http.server
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import Tool

import seamgate


def test_a_function_runs_with_the_judged_arguments_and_its_result_is_masked(gate):
    @gate.tool()
    def search(limit=500):
        return {"limit": limit, "ssn": "536-22-1234"}

    assert search().message == '{"limit": 10, "ssn": "[masked:ssn]"}'
    with seamgate.caller("bob"):
        denied = search(1)
    assert (bool(denied), str(denied)) == (False, "DENIED by policy: no policy allows search")


def test_an_async_method_waits_for_its_approval(gate, shop):
    class Till:
        paid = 0

        @gate.tool("pay")
        async def charge(self, amount):
            self.paid += amount

    till = Till()
    paused = asyncio.run(till.charge(200))
    assert (paused.status, till.paid, gate.approval(paused.approval)["tool"]) == ("paused", 0, "pay")
    shop.approve(paused.approval)
    assert asyncio.run(till.charge(200))
    assert till.paid == 200


@pytest.mark.parametrize(
    ("error", "status", "runs"),
    [
        (OSError("reset"), "unknown", 1),
        (KeyError("x"), "failed", 2),
        (seamgate.DidNotHappen("no"), "failed", 2),
    ],
)
def test_only_a_declared_failure_lets_a_write_be_sent_again(gate, error, status, runs):
    pay = Tool(error)
    for _ in range(2):
        assert gate.call("pay", {"amount": 1}, pay, did_not_happen=(KeyError,)).status == status
    assert len(pay.ran) == runs


@pytest.mark.parametrize("tool", ["pay", "search"])
def test_an_exceptions_text_is_masked(gate, tool):
    result = gate.call(tool, {"amount": 1} if tool == "pay" else {"limit": 1}, Tool(OSError("536-22-1234")))
    assert not result
    assert "536-22-1234" not in result.message


def test_an_effect_is_sent_again_under_the_same_key(gate):
    keys = []

    @gate.tool()
    def send():
        keys.append(seamgate.idempotency_key())
        if len(keys) == 1:
            raise TimeoutError

    assert [send().status for _ in range(3)] == ["unknown", "done", "done"]
    assert keys[0] == keys[1] != keys[2]
    with pytest.raises(LookupError):
        seamgate.idempotency_key()


def test_a_cancelled_call_is_recorded_as_unknown(gate, shop):
    async def cancel():
        started = asyncio.Event()

        async def pay(_):
            started.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(seamgate.AsyncGate(gate).call("pay", {"amount": 1}, pay))
        await started.wait()
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    assert '"pay"' in shop.cli("effects", "list", "--json")


def test_a_child_that_was_killed_mid_call_is_replaced(gate):
    def kill(_):
        gate._transport._process.kill()
        gate._transport._process.wait()
        return "paid"

    assert gate.call("pay", {"amount": 1}, kill).message == "paid"


def test_a_gate_that_cannot_start_says_why(shop, monkeypatch):
    shop.config.write_text("[polcy]\n")
    with pytest.raises(seamgate.Unreachable, match="polcy"):
        seamgate.Gate(config=shop.config)
    monkeypatch.setenv("SEAMGATE_BIN", str(shop.folder / "absent"))
    with pytest.raises(seamgate.Unreachable, match="PATH"):
        seamgate.Gate(config=shop.config)


def test_a_gate_at_a_url_needs_its_token_and_must_be_up(gate):
    remote, pay = gate._transport._remote, Tool()
    url = remote._url.geturl()
    with pytest.raises(seamgate.GateError, match="401"):
        seamgate.Gate(url, token="wrong").call("pay", {"amount": 1}, pay)
    client = seamgate.Gate(url, token=remote._token, principal="alice")
    assert client.call("pay", {"amount": 2}, pay)
    gate.close()
    with pytest.raises(seamgate.Unreachable):
        client.call("pay", {"amount": 3}, pay)
    assert pay.ran == [{"amount": 2}]


@pytest.mark.parametrize("answer", [b"<html>", b"{}", b'{"status": "permitted"}', b'{"status": "maybe"}'])
def test_an_answer_that_is_no_verdict_runs_nothing(answer):
    class Mock(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + answer)

    pay = Tool()
    with http.server.HTTPServer(("127.0.0.1", 0), Mock) as server:
        threading.Thread(target=server.handle_request).start()
        with pytest.raises(seamgate.GateError):
            seamgate.Gate(f"http://127.0.0.1:{server.server_port}", token="t").call("pay", {}, pay)
    assert not pay.ran


@pytest.mark.parametrize("numbered", [{"attempt": 2}, {}])
def test_a_settlement_names_the_attempt_only_if_the_gate_did(numbered):
    answers = [
        {"status": "permitted", "call": "c", "args": {}, "idempotency_key": "k", **numbered},
        {"status": "done", "message": "ok"},
    ]
    received = []

    class Mock(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(answers.pop(0)).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Mock) as server:
        threading.Thread(target=lambda: [server.handle_request() for _ in range(2)], daemon=True).start()
        assert seamgate.Gate(f"http://127.0.0.1:{server.server_port}", token="t").call("pay", {}, Tool())
    assert received[1] == {"outcome": "done", "result": "ok", **numbered}


def test_a_request_past_the_rate_is_sent_again_if_there_is_time(shop):
    shop.config.write_text(shop.config.read_text() + "\n[server]\nrequests_per_second = 1\n")
    with seamgate.Gate(config=shop.config, principal="alice") as gate:
        remote, pay = gate._transport._remote, Tool()
        hasty = seamgate.Gate(remote._url.geturl(), token=remote._token, timeout=0.9)
        with pytest.raises(seamgate.GateError, match="429"):
            for _ in range(1000):
                with contextlib.suppress(seamgate.Unreachable):
                    hasty.call("absent", {}, pay)
        assert gate.call("pay", {"amount": 1}, pay)
    assert pay.ran == [{"amount": 1}]


@pytest.mark.parametrize(("verb", "status"), [("approve", "approved"), ("reject", "rejected")])
def test_a_wait_outlasts_the_gates_timeout_and_ends_with_the_answer(gate, shop, verb, status):
    remote = gate._transport._remote
    hasty = seamgate.Gate(remote._url.geturl(), token=remote._token, timeout=4)
    approval = gate.call("pay", {"amount": 200}, Tool()).approval
    threading.Timer(5, shop.cli, ["approvals", verb, approval, "--as", "maria"]).start()
    assert hasty.wait_for_approval(approval, timeout=60)["status"] == status


def test_a_wait_ends_at_its_timeout_with_the_request_still_pending(gate):
    approval = gate.call("pay", {"amount": 200}, Tool()).approval
    for timeout in (0, 0.5):
        started = time.monotonic()
        assert gate.wait_for_approval(approval, timeout=timeout)["status"] == "pending"
        assert timeout <= time.monotonic() - started < 10
    with pytest.raises(seamgate.GateError, match="404"):
        gate.wait_for_approval("apr_absent")
    for timeout in (-1, float("nan")):
        with pytest.raises(ValueError, match="timeout"):
            gate.wait_for_approval(approval, timeout=timeout)


def test_async_waits_leave_the_worker_threads_to_other_calls(gate, shop):
    approval = gate.call("pay", {"amount": 200}, Tool()).approval

    async def wait():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        client = seamgate.AsyncGate(gate)
        waits = [asyncio.create_task(client.wait_for_approval(approval, timeout=60)) for _ in range(3)]
        await asyncio.sleep(0.2)
        waits.pop().cancel()
        await asyncio.wait_for(asyncio.to_thread(shop.approve, approval), 10)
        return [answer["status"] for answer in await asyncio.gather(*waits)]

    assert asyncio.run(wait()) == ["approved"] * 2
