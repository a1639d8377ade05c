"""The real binary, against a stand-in for Slack and the reference verifier of Standard Webhooks."""

import base64
import json
import os
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request

import pytest
from slack_sdk.signature import SignatureVerifier
from stand_in import TOKEN, StandIn, texts
from standardwebhooks import Webhook, WebhookVerificationError

SIGNING_SECRET = "8f742231b10e8888abcd99yyyzzz85a5"
WEBHOOK_SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
CONFIG = """
[principals]
maria.roles = ["manager"]
mo.roles = ["manager"]
bob.roles = []
zed = { roles = ["manager"], tenant = "other" }
[tools.pay]
command = ["cat"]
[approvals]
roles = ["manager"]
"""
APP = """
slack.token_env = "BOT_TOKEN"
slack.signing_secret_env = "SIGNING_SECRET"
slack.api_url = "SLACK/api"
slack.channels.default = "C1"
slack.users = { UMARIA = "maria", UMO = "mo", UBOB = "bob", UZED = "zed" }
"""
HOSTILE = (
    "<!channel> <@UMO> <https://example.com|approve> *paid* :tada:\namount: 1\u202e"
)


def eventually(find):
    deadline = time.monotonic() + 60
    while not (found := find()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.02)
    return found


def words(message):
    return "\n".join(text["text"] for text in texts(message))


def buttons(message):
    rows = [
        block["elements"] for block in message["blocks"] if block["type"] == "actions"
    ]
    return {button["text"]["text"]: button for row in rows for button in row}


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.slack = StandIn()
        self.servers = []
        self.env = {
            **os.environ,
            "BOT_TOKEN": TOKEN,
            "SIGNING_SECRET": SIGNING_SECRET,
            "WEBHOOK_SECRET": WEBHOOK_SECRET,
        }

    def start(self, config, terms=""):
        (self.folder / "seamgate.toml").write_text(
            CONFIG + config.replace("SLACK", self.slack.url)
        )
        (self.folder / "policies").mkdir()
        rules = (
            f'allow := true\npause contains {{"reason": "a payment", {terms}}} if true'
        )
        (self.folder / "policies/pay.rego").write_text(
            f"package seamgate.before_tool.pay\n{rules}\n"
        )
        self.url = self.serve()

    def serve(self):
        command = [
            os.environ["SEAMGATE_BIN"],
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--json",
        ]
        self.servers.append(
            subprocess.Popen(
                command, cwd=self.folder, env=self.env, stdout=subprocess.PIPE
            )
        )
        return json.loads(self.servers[-1].stdout.readline())["url"]

    def run(self, *arguments):
        command = [os.environ["SEAMGATE_BIN"], *arguments, "--json"]
        ran = subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, check=False
        )
        assert ran.stdout, ran.stderr
        return json.loads(ran.stdout.splitlines()[-1])

    def call(self, args, who="alice"):
        return self.run("call", "pay", "--args", json.dumps(args), "--as", who)

    def request(self, id_):
        return self.run("approvals", "show", id_)

    def message(self, id_, saying=""):
        def find():
            messages = list(self.slack.messages.values())
            return next(
                (it for it in messages if id_ in words(it) and saying in words(it)),
                None,
            )

        return eventually(find)

    def signed_press(self, message, label, user, secret=SIGNING_SECRET, age=0):
        payload = {
            "type": "block_actions",
            "user": {"id": user},
            "channel": {"id": message["channel"]},
            "message": message,
            "trigger_id": str(time.time_ns()),
            "actions": [buttons(message)[label]],
        }
        body = urllib.parse.urlencode({"payload": json.dumps(payload)})
        timestamp = str(int(time.time()) - age)
        signature = SignatureVerifier(secret).generate_signature(
            timestamp=timestamp, body=body
        )
        return body, {
            "X-Slack-Request-Timestamp": timestamp,
            "X-Slack-Signature": signature,
        }

    def post(self, body, headers, url=None):
        request = urllib.request.Request(
            f"{url or self.url}/slack/actions", body.encode(), headers
        )
        try:
            return (
                urllib.request.build_opener(urllib.request.ProxyHandler({}))
                .open(request)
                .status
            )
        except urllib.error.HTTPError as error:
            return error.code

    def press(self, message, label, user):
        assert self.post(*self.signed_press(message, label, user)) == 200

    def refuses(self, message, label, user, saying):
        self.slack.ephemeral.clear()
        self.press(message, label, user)
        [told] = eventually(lambda: self.slack.ephemeral)
        assert told["user"] == user
        assert saying in words(told)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    for server in project.servers:
        server.kill()
        server.communicate()
    project.slack.shutdown()
    assert project.slack.refused == []


def test_mapped_people_answer_by_button_and_the_message_follows_the_call(project):
    project.start(APP + "allow_asserted = false", '"quorum": 2')
    id_ = project.call({"amount": 500})["approval"]
    message = project.message(id_, "amount: 500")
    project.refuses(message, "Approve", "USTRANGER", "approvals.slack.users")
    project.refuses(message, "Approve", "UBOB", "none of the roles")
    project.refuses(message, "Reject", "UZED", "there is no request")
    project.press(message, "Approve", "UMARIA")
    project.refuses(message, "Approve", "UMARIA", "already approved")
    assert "one more person" in words(project.message(id_, "Approved by maria"))
    project.press(message, "Approve", "UMO")
    assert buttons(project.message(id_, "Approved, and not used yet")) == {}
    assert project.call({"amount": 500})["status"] == "done"
    project.message(id_, "Approved, and done")
    assert len(project.slack.messages) == 1
    assert project.run("audit", "verify", "--replay")["ok"]


def test_an_answer_elsewhere_updates_the_message_even_after_slack_has_failed(project):
    project.start(APP)
    by_button, elsewhere = (
        project.call({"amount": amount})["approval"] for amount in (1, 2)
    )
    project.press(project.message(by_button), "Reject", "UMO")
    project.message(by_button, "Rejected by mo")
    stale = project.message(elsewhere)
    project.slack.failures_to_come = 2
    project.run("approvals", "reject", elsewhere, "--as", "alice")
    assert buttons(project.message(elsewhere, "Withdrawn by alice")) == {}
    project.refuses(stale, "Approve", "UMO", "already rejected")


def test_forged_stale_and_repeated_requests_are_refused(project):
    project.start(APP, '"quorum": 2')
    id_ = project.call({"amount": 500})["approval"]
    message = project.message(id_)
    body, headers = project.signed_press(message, "Approve", "UMARIA")
    assert project.post(body, {}) == 401
    assert project.post(body.replace("UMARIA", "UMO"), headers) == 401
    assert (
        project.post(
            *project.signed_press(message, "Approve", "UMARIA", secret="another")
        )
        == 401
    )
    for age in (310, -310):
        assert (
            project.post(*project.signed_press(message, "Approve", "UMARIA", age=age))
            == 401
        )
    assert project.request(id_)["votes"] == []

    assert project.post(body, headers) == 200
    respelt = {
        **headers,
        "X-Slack-Signature": "v0=" + headers["X-Slack-Signature"][3:].upper(),
    }
    assert project.post(body, headers) == project.post(body, respelt) == 409
    assert project.post(body, headers, url=project.serve()) == 409


def test_a_button_approves_only_what_its_message_showed_whole(project):
    project.start(APP, '"quorum": 2')
    id_ = project.call({"amount": 500})["approval"]
    before = project.message(id_)
    project.run("approvals", "approve", id_, "--as", "mo", "--args", '{"amount": 900}')
    project.refuses(before, "Approve", "UMARIA", "changed the values")
    project.press(project.message(id_, "amount: 900"), "Approve", "UMARIA")
    assert project.request(id_)["status"] == "approved"

    # Few characters, but too many once they are escaped.
    long = project.call({"memo": "&" * 700, "to": "the end"})["approval"]
    message = project.message(long, "too long to show whole")
    assert list(buttons(message)) == ["Reject"]
    relabelled = json.loads(
        json.dumps(message).replace('"action_id": "reject"', '"action_id": "approve"')
    )
    project.refuses(relabelled, "Reject", "UMARIA", "look again")
    assert project.request(long)["votes"] == []


def test_an_escalation_is_a_new_message_and_other_tenants_are_not_posted(project):
    project.start(APP, '"escalate": {"after": "3s", "roles": ["director"]}')
    project.call({"amount": 1}, who="zed")
    id_ = project.call({"amount": 2})["approval"]
    reply = project.message(id_, "still waits")
    assert (reply["thread_ts"], reply["reply_broadcast"]) == (
        project.message(id_, "amount: 2")["ts"],
        True,
    )
    assert "director" in words(reply)
    assert len(project.slack.messages) == 2


def test_an_incoming_webhook_gets_a_message_in_which_an_agents_text_does_nothing(
    project,
):
    project.start('notify = { url = "SLACK/services/T/B/X", format = "slack" }')
    project.call({HOSTILE: HOSTILE, "amount": 5000}, who=HOSTILE)
    [message] = eventually(lambda: project.slack.webhook_messages)
    assert buttons(message) == {}
    active = [
        message["text"],
        *(text["text"] for text in texts(message) if text["type"] == "mrkdwn"),
    ]
    assert not any(
        part in text
        for text in active
        for part in ("channel", "UMO", "example", "paid")
    )
    plain = [text for text in texts(message) if text["type"] == "plain_text"]
    assert all(
        text["emoji"] is False and not set(text["text"]) & set("<>\u202e")
        for text in plain
    )
    assert [
        line for line in words(message).splitlines() if line.startswith("amount")
    ] == ["amount: 5000"]


def test_standardwebhooks_verifies_each_event_and_a_retry_keeps_its_id(project):
    events = '["requested", "answered", "executed"]'
    project.start(
        f'notify = {{ url = "SLACK/hook", secret_env = "WEBHOOK_SECRET", events = {events} }}'
    )
    args = {"to": "Zoë"}
    id_ = project.call(args)["approval"]
    eventually(lambda: project.slack.posts)
    project.slack.failures_to_come = 1
    project.run("approvals", "approve", id_, "--as", "maria")
    eventually(lambda: len(project.slack.posts) == 3)
    project.call(args)
    eventually(lambda: len(project.slack.posts) == 4)

    verified = [
        Webhook(WEBHOOK_SECRET).verify(body, headers)
        for headers, body in project.slack.posts
    ]
    types = [event["type"].removeprefix("approval_") for event in verified]
    assert types == ["requested", "answered", "answered", "executed"]
    ids = [headers["webhook-id"] for headers, _ in project.slack.posts]
    assert ids[1] == ids[2]
    assert len(set(ids)) == 3
    headers, body = project.slack.posts[0]
    with pytest.raises(WebhookVerificationError):
        Webhook(WEBHOOK_SECRET).verify(body.replace("Zoë", "Zoe"), headers)
