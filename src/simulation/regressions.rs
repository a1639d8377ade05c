//! Sequences that the short run would not generate. They are written out so that every run plays them.

use super::driver::Project;
use super::runner::assert_holds;
use super::world::{
    Action, Command, Effect, Name, Outcome, Person, Request, Requester, Settlement, StepId, Tenant, Text,
    Tool,
};

const ALICE: Person = Person { tenant: Tenant::North, name: Name::Alice };

fn in_session(session: u8) -> Requester {
    Requester { person: ALICE, session: Some(session) }
}

fn ask(session: u8, effect: Effect, item: u8) -> Command {
    let action = Action { tool: Tool { effect, is_keyed: true }, item, amount: 1 };
    Command::Ask(Request { requester: in_session(session), action, is_hosted: true, id: Some(1) })
}

/// Settles the permit that step `permit` was given, with a text of its own.
fn settle(permit: StepId, outcome: Outcome) -> Command {
    let text = Text { written_at: 10 * permit + outcome as StepId, is_secret: false };
    Command::Settle(Settlement { permit, by: ALICE, outcome, text, is_numbered: true })
}

#[test]
fn a_session_remembers_the_text_of_a_late_settlement() {
    let sync = ask(1, Effect::Idempotent, 1);
    let commands =
        [sync, sync, settle(2, Outcome::Done), settle(1, Outcome::Unknown), Command::Recall(in_session(1))];
    assert_holds(&Project::new(), &commands);
}

#[test]
fn a_failed_read_keeps_its_charge_when_its_retry_does_not_happen() {
    let read = |item| ask(1, Effect::Read, item);
    let commands = [
        read(1),
        settle(1, Outcome::Unknown),
        read(1),
        settle(3, Outcome::DidNotHappen),
        read(2),
        read(3),
        ask(2, Effect::Write, 3),
    ];
    assert_holds(&Project::new(), &commands);
}

#[test]
fn an_earlier_attempt_that_is_done_after_did_not_happen_raises_the_alert() {
    let sync = ask(1, Effect::Idempotent, 1);
    let did_not_happen = Command::Resolve { call: 1, by: ALICE, result: None, attempt: None };
    assert_holds(
        &Project::new(),
        &[sync, sync, settle(2, Outcome::Unknown), did_not_happen, settle(1, Outcome::Done)],
    );
}

#[test]
fn an_answer_about_one_attempt_frees_nothing_of_the_next() {
    let pay = ask(1, Effect::Write, 1);
    let did_not_happen =
        |attempt| Command::Resolve { call: 1, by: ALICE, result: None, attempt: Some(attempt) };
    let commands = [
        pay,
        settle(1, Outcome::Unknown),
        did_not_happen(1),
        pay,
        settle(4, Outcome::Unknown),
        did_not_happen(1),
        pay,
        did_not_happen(2),
        pay,
    ];
    assert_holds(&Project::new(), &commands);
}

#[test]
fn an_erased_attempt_is_not_settled_in_the_session_of_a_later_one() {
    let commands = [
        ask(1, Effect::Idempotent, 1),
        settle(1, Outcome::Unknown),
        Command::Erase(ALICE),
        ask(2, Effect::Idempotent, 1),
        settle(1, Outcome::Done),
        Command::Recall(in_session(2)),
    ];
    assert_holds(&Project::new(), &commands);
}

#[test]
fn that_a_later_read_did_not_happen_says_nothing_of_an_earlier_attempt() {
    let read = ask(1, Effect::Read, 1);
    let commands = [
        read,
        read,
        settle(2, Outcome::Unknown),
        read,
        settle(4, Outcome::DidNotHappen),
        settle(1, Outcome::DidNotHappen),
    ];
    assert_holds(&Project::new(), &commands);
}

#[test]
fn a_retry_follows_whichever_of_two_identical_unknown_calls_its_request_joined() {
    let action = Action { tool: Tool { effect: Effect::Write, is_keyed: false }, item: 1, amount: 0 };
    let write =
        |id| Command::Ask(Request { requester: in_session(1), action, is_hosted: false, id: Some(id) });
    let happened = Some(Text { written_at: 6, is_secret: false });
    let commands = [
        write(1),
        write(2),
        settle(1, Outcome::Unknown),
        settle(2, Outcome::Unknown),
        write(3),
        Command::Resolve { call: 2, by: ALICE, result: happened, attempt: None },
        write(3),
    ];
    // The gate chooses between the calls by their ids, which are digests under each store's own secret. So
    // repeat on several stores.
    let project = Project::new();
    (0..16).for_each(|_| assert_holds(&project, &commands));
}

#[test]
fn a_retry_is_not_told_that_a_call_is_done_when_its_resend_was_never_settled() {
    let action = Action { tool: Tool { effect: Effect::Idempotent, is_keyed: false }, item: 1, amount: 0 };
    let ask = |session| {
        Command::Ask(Request { requester: in_session(session), action, is_hosted: true, id: Some(1) })
    };
    assert_holds(
        &Project::new(),
        &[ask(1), settle(1, Outcome::Unknown), ask(2), Command::MoveClock(60), ask(1)],
    );
}
