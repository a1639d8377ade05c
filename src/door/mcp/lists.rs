//! Lists, and which server a prompt or a resource belongs to.

use std::sync::Arc;

use futures_util::future::join_all;
use rmcp::ErrorData;
use rmcp::model::ServerCapabilities;
use serde_json::{Value, json};

use super::call::REFUSED;
use super::{Proxy, Requester, Snapshot};
use crate::contract::{Error, Verdict};
use crate::harness::mcp::{LISTING_WAIT, Offered};
use crate::tool::mcp::{GET_PROMPT, LIST, READ_RESOURCE, Role, Upstream};

/// One of the lists that are passed on page by page.
pub(super) struct List {
    method: &'static str,
    field: &'static str,
    offered: fn(&ServerCapabilities) -> bool,
}

pub(super) const PROMPTS: List =
    List { method: "prompts/list", field: "prompts", offered: |has| has.prompts.is_some() };
pub(super) const RESOURCES: List =
    List { method: "resources/list", field: "resources", offered: |has| has.resources.is_some() };
pub(super) const TEMPLATES: List =
    List { method: "resources/templates/list", field: "resourceTemplates", ..RESOURCES };

impl Snapshot {
    /// The accepted definition, under the name that policies know.
    pub(super) fn shown(&self, offered: &Offered) -> Option<Value> {
        let Offered { definition, held: false, .. } = offered else { return None };
        let mut listed = definition.listed.as_object().filter(|_| definition.role == Role::Tool)?.clone();
        listed.insert("name".into(), definition.name.clone().into());
        if let Some(Value::String(description)) = listed.get_mut("description") {
            *description = self.masked(description);
        }
        Some(listed.into())
    }

    pub(super) fn instructions(&self) -> Option<String> {
        let accepted = self.listing.offered.iter().filter(|offered| !offered.held);
        let texts: Vec<_> = accepted
            .filter(|offered| offered.definition.role == Role::Instructions)
            .filter_map(|offered| offered.definition.listed.get("description")?.as_str())
            .collect();
        (!texts.is_empty()).then(|| self.masked(&texts.join("\n\n")))
    }
}

impl Proxy {
    fn offering(&self, list: &List) -> Vec<&Arc<Upstream>> {
        self.servers.upstreams.iter().filter(|upstream| upstream.offers(list.offered)).collect()
    }

    /// Whether to list `tool`, or the items that it reads, for this requester. A single-user proxy lists
    /// everything, so that the user can see what could be granted.
    pub(super) fn lists_for(&self, requester: &Requester, snapshot: &Snapshot, tool: &str) -> bool {
        self.user.is_some() || snapshot.harness.gate().may_ever_allow(&requester.principal, tool)
    }

    /// In a shared proxy, only someone who may read a resource may subscribe to its changes.
    pub(super) async fn require_readable(
        &self,
        requester: &Requester,
        owner: &Upstream,
        uri: &str,
    ) -> Result<(), ErrorData> {
        if self.user.is_some() {
            return Ok(());
        }
        let read =
            requester.request(&format!("{}{READ_RESOURCE}", owner.server.prefix), &json!({"uri": uri}));
        let decision =
            self.snapshot().harness.gate().blocking(move |gate| gate.preview(&read)).await.flatten();
        match decision.is_ok_and(|decision| decision.verdict == Verdict::Allow) {
            true => Ok(()),
            false => Err(ErrorData::new(
                REFUSED,
                "DENIED by policy: a subscription needs leave to read the resource",
                None,
            )),
        }
    }

    /// No policy has checked the server's error text, so it is logged for the operator and not sent to the
    /// client.
    pub(super) fn upstream_failure(&self, error: &Error) -> ErrorData {
        self.warn(error);
        ErrorData::internal_error("the MCP server failed; the proxy's log says how", None)
    }

    /// Returns one page from one server. With several servers, a cursor holds the server's index and that
    /// server's own cursor.
    pub(super) async fn page(
        &self,
        requester: &Requester,
        list: &List,
        cursor: Option<String>,
    ) -> Result<Value, ErrorData> {
        let mut upstreams = self.offering(list);
        let snapshot = self.snapshot();
        let reader = if list.field == PROMPTS.field { GET_PROMPT } else { READ_RESOURCE };
        upstreams.retain(|upstream| {
            self.lists_for(requester, &snapshot, &format!("{}{reader}", upstream.server.prefix))
        });
        let invalid = || ErrorData::invalid_params("the cursor is not one that this list gave", None);
        let (place, own): (usize, Option<String>) = match cursor {
            Some(cursor) if upstreams.len() > 1 => serde_json::from_str(&cursor).map_err(|_| invalid())?,
            cursor => (0, cursor),
        };
        let Some(upstream) = upstreams.get(place) else {
            return if place == 0 { Ok(json!({list.field: []})) } else { Err(invalid()) };
        };
        let params = own.as_ref().map_or_else(|| json!({}), |cursor| json!({"cursor": cursor}));
        let timeout = if upstreams.len() > 1 { LISTING_WAIT } else { std::time::Duration::MAX };
        let slow = |_| {
            Error::failed(format!(
                "the MCP server `{}` is slow to answer {}",
                upstream.server.name, list.method
            ))
        };
        let page = match tokio::time::timeout(timeout, upstream.ask(list.method, params))
            .await
            .map_err(slow)
            .flatten()
        {
            Ok(page) => page,
            Err(error) if upstreams.len() == 1 => return Err(self.upstream_failure(&error)),
            // One server's failure must not hide what the others have.
            Err(error) => {
                self.warn(error);
                Value::Null
            }
        };
        let prefix = &upstream.server.prefix;
        let request = requester.request(&format!("{prefix}{LIST}"), &json!({"method": list.method}));
        let items = json!({list.field: page.get(list.field).unwrap_or(&json!([]))});
        let screened = self.snapshot().screen(&request, &items).await;
        let screened = screened.map_err(|denial| ErrorData::new(REFUSED, denial.to_string(), None))?;
        let mut items = screened.get(list.field).and_then(Value::as_array).cloned().unwrap_or_default();
        for item in items.iter_mut().filter(|_| list.field == PROMPTS.field) {
            if let Some(Value::String(name)) = item.get_mut("name") {
                name.insert_str(0, prefix);
            }
        }
        let next = match page.get("nextCursor").and_then(Value::as_str) {
            next if upstreams.len() == 1 => next.map(String::from),
            // An empty or repeated cursor counts as the end of this server's list. Otherwise the client would
            // never reach the next server.
            Some(next) if !next.is_empty() && Some(next) != own.as_deref() => {
                Some(json!([place, next]).to_string())
            }
            _ => (place + 1 < upstreams.len()).then(|| json!([place + 1, null]).to_string()),
        };
        Ok(json!({list.field: items, "nextCursor": next}))
    }

    /// The server that owns a prompt, and the prompt's name without the server's prefix.
    pub(super) fn prompt_owner<'a>(&self, name: &'a str) -> Result<(&Arc<Upstream>, &'a str), ErrorData> {
        let owners = self.offering(&PROMPTS).into_iter();
        let owners =
            owners.filter_map(|upstream| Some((upstream, name.strip_prefix(&upstream.server.prefix)?)));
        owners
            .min_by_key(|(_, own)| own.len())
            .ok_or_else(|| ErrorData::invalid_params("there is no such prompt", None))
    }

    /// URIs are not renamed, so among several servers the owner is the one that lists it.
    pub(super) async fn resource_owner(&self, uri: &str) -> Result<&Arc<Upstream>, ErrorData> {
        let upstreams = self.offering(&RESOURCES);
        if let [only] = upstreams.as_slice() {
            return Ok(only);
        }
        let is_listed = |item: &Value| item.get("uri").is_some_and(|listed| listed == uri);
        let fits_template = |item: &Value| {
            let template = item.get("uriTemplate").and_then(Value::as_str);
            template
                .and_then(|template| template.split('{').next())
                .is_some_and(|start| uri.starts_with(start))
        };
        for list in [RESOURCES, TEMPLATES] {
            let owns = async |upstream: &Arc<Upstream>| {
                let items =
                    tokio::time::timeout(LISTING_WAIT, upstream.list_all(list.method, list.field)).await;
                items.into_iter().flatten().flatten().any(|item| is_listed(&item) || fits_template(&item))
            };
            let owned = join_all(upstreams.iter().map(|upstream| owns(upstream))).await;
            let owners: Vec<_> = upstreams
                .iter()
                .zip(owned)
                .filter_map(|(upstream, owns)| owns.then_some(*upstream))
                .collect();
            match owners.as_slice() {
                [] => {}
                [owner] => return Ok(owner),
                _ => return Err(ErrorData::invalid_params("several servers offer that resource", None)),
            }
        }
        Err(ErrorData::resource_not_found("no server lists that resource", Some(json!({"uri": uri}))))
    }
}
