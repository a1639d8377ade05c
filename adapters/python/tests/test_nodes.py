"""The client against servers that restart, fail and change their tokens."""

import http.server
import os
import socket
import subprocess
import threading
import time
import urllib.request

import pytest
from conftest import Tool

import seamgate


class Node:
    def __init__(self, shop):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        self.shop, self.url, self.process = shop, f"http://{self.address}", None

    def start(self):
        binary = os.environ.get("SEAMGATE_BIN", "seamgate")
        self.process = subprocess.Popen(
            [binary, "--config", self.shop.config, "serve", "--listen", self.address]
        )
        eventually(self.is_ready)

    def is_ready(self):
        assert self.process.poll() is None, "the server did not start"
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.url}/readyz"):
                return True
        except OSError:
            return False

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def token(shop):
    return shop.cli("tokens", "create", "alice").strip()


@pytest.fixture
def nodes(shop):
    """Two nodes on one store. The first is running."""
    both = [Node(shop), Node(shop)]
    both[0].start()
    yield both
    for node in both:
        node.stop()


def test_a_settlement_waits_for_a_restart(nodes, token):
    restart = threading.Timer(1, nodes[0].start)

    def pay(_):
        nodes[0].stop()
        restart.start()
        return "paid"

    assert seamgate.Gate(nodes[0].url, token=token).call("pay", {"amount": 1}, pay).message == "paid"
    restart.join()


@pytest.mark.parametrize("asks_again_at_once", [False, True])
def test_a_settlement_lands_after_its_caller_has_stopped_waiting(
    nodes, token, shop, monkeypatch, asks_again_at_once
):
    monkeypatch.setattr("seamgate._settlements.LONGEST_DELAY", 60 if asks_again_at_once else 0.1)
    gate, pay = (
        seamgate.Gate(nodes[0].url, token=token, timeout=2),
        Tool(lambda _: nodes[0].stop() or "receipt 7"),
    )
    with pytest.raises(seamgate.Unreachable):
        gate.call("pay", {"amount": 1}, pay, id="a")
    nodes[0].start()
    if not asks_again_at_once:
        eventually(lambda: "receipt 7" in shop.cli("audit", "show", "--json"))
    assert (gate.call("pay", {"amount": 1}, pay, id="a").message, len(pay.ran)) == ("receipt 7", 1)


def test_a_call_and_its_settlement_fail_over(nodes, token, monkeypatch):
    monkeypatch.setenv("SEAMGATE_URL", f"{nodes[1].url}, {nodes[0].url}")
    gate, pay = seamgate.Gate(token=token), Tool(lambda _: nodes[0].stop() or nodes[1].start() or "paid")
    assert gate.call("pay", {"amount": 1}, pay).message == "paid"
    nodes[1].stop()
    with pytest.raises(seamgate.Unreachable) as raised:
        gate.call("pay", {"amount": 2}, pay)
    assert all(node.address in str(raised.value) for node in nodes)
    assert len(pay.ran) == 1


def test_a_call_that_a_node_may_have_taken_is_not_sent_to_another(nodes, token, shop):
    class HangsUp(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))

    with http.server.HTTPServer(("127.0.0.1", 0), HangsUp) as server:
        threading.Thread(target=server.handle_request).start()
        gate, pay = (
            seamgate.Gate([f"http://127.0.0.1:{server.server_port}", nodes[0].url], token=token),
            Tool(),
        )
        with pytest.raises(seamgate.Unreachable):
            gate.call("pay", {"amount": 1}, pay)
        assert '"pay"' not in shop.cli("audit", "show", "--json")
        assert gate.call("pay", {"amount": 2}, pay)
    assert pay.ran == [{"amount": 2}]


def test_a_token_is_fetched_again_only_when_it_is_refused(nodes, token):
    tokens = iter(["expired", token])
    gate = seamgate.Gate(nodes[0].url, token=lambda: next(tokens))
    assert all(gate.call("pay", {"amount": 1}, Tool()) for _ in range(2))
    with pytest.raises(seamgate.GateError, match="401"):
        seamgate.Gate(nodes[0].url, token=lambda: "expired").admit("pay", {})
    with pytest.raises(seamgate.Unreachable, match=r"gave no token of one line \(KeyError\)") as raised:
        seamgate.Gate(nodes[0].url, token=lambda: {}["s3cret"]).admit("pay", {})
    assert "s3cret" not in str(raised.value)


def test_the_server_runs_a_tool_of_its_own(shop):
    shop.config.write_text(shop.config.read_text() + '\n[tools.echo]\ncommand = ["cat"]\n')
    with seamgate.Gate(config=shop.config, principal="alice") as gate:
        assert (
            gate.run("echo", {"ssn": "536-22-1234"}, timeout=60).message.strip() == '{"ssn":"[masked:ssn]"}'
        )
        with seamgate.caller("bob"):
            assert gate.run("echo", {}).status == "denied"
        assert "pay is only declared" in gate.run("pay", {"amount": 1}).message
    assert "enforced" in shop.cli("audit", "show", "--json")
