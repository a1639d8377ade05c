//! A project's MCP servers: reaching them, pinning what they offer, and mounting it as tools.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all, select_ok};
use tokio::sync::broadcast;

use super::config::Project;
use super::config::mcp::input_schema;
use super::{Harness, HarnessBuilder};
use crate::admin::pins::{self, Offer, review_offers};
use crate::contract::text::clipped;
use crate::contract::{Error, Principal, Result, ToolSpec, lock};
use crate::gate::{Catalog, Gate};
use crate::tool::mcp::{Change, Definition, Role, Server, Upstream};

/// With several servers, how long to wait for one server's list of tools: at startup, and on later reviews.
const FIRST_LISTING_WAIT: Duration = Duration::from_secs(20);
pub(crate) const LISTING_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Servers {
    pub upstreams: Vec<Arc<Upstream>>,
    pub changes: broadcast::Sender<Change>,
    /// The gate that records pins. It has no policies, because they cannot be checked until the tools are
    /// known.
    pin_gate: Gate,
    principal: Principal,
    /// Whether it is an error if no server can be reached at startup.
    needs_one: bool,
    /// For each server, the listing that is under way or was last made.
    listings: Vec<Mutex<Option<Shared<BoxFuture<'static, Listed>>>>>,
}

type Listed = Result<Arc<Vec<Definition>>>;

/// Something that a server offers now.
#[derive(Clone)]
pub(crate) struct Offered {
    pub upstream: Arc<Upstream>,
    pub definition: Definition,
    pub held: bool,
}

/// What the servers offer, in their order.
#[derive(Clone, Default)]
pub(crate) struct Listing {
    pub offered: Vec<Offered>,
    /// Warnings for the operator about tools that are held or left out.
    pub warnings: Vec<String>,
    /// Whether a server failed, and should be asked again.
    pub is_incomplete: bool,
}

impl Servers {
    /// Does not connect: the first review does. Records about pinned and held tools name `principal` as the
    /// actor.
    pub(crate) fn new(project: &Project, mut servers: Vec<Server>, principal: Principal) -> Result<Self> {
        let pin_gate = Harness::builder().store_at(project.store_location()?).build()?.gate().clone();
        // Create the folder for OAuth logins now, because a sandbox can hide only what exists when it starts.
        if servers.iter().any(|server| server.sandbox.is_some()) {
            servers
                .iter()
                .flat_map(|server| &server.oauth)
                .try_for_each(|oauth| oauth.make_folder())
                .map_err(Error::failed)?;
        }
        for (_, guarded) in servers.iter_mut().filter_map(|server| server.sandbox.as_mut()) {
            *guarded = Arc::new(project.builder()?.all_guarded()?);
        }
        let (changes, _) = broadcast::channel(256);
        let listings = servers.iter().map(|_| Mutex::default()).collect();
        let upstreams = servers
            .into_iter()
            .map(|server| Upstream::new(server, changes.clone()))
            .collect::<Result<_>>()?;
        Ok(Self { upstreams, changes, pin_gate, principal, needs_one: true, listings })
    }

    /// Lets the first review succeed even if no server can be reached.
    pub(crate) fn even_if_all_are_down(self) -> Self {
        Self { needs_one: false, ..self }
    }

    /// Lists what each server offers. A listing that takes longer than `timeout` continues in the background,
    /// and a change of tools is announced when it finishes.
    async fn definitions(&self, afresh: bool, timeout: Option<Duration>) -> Vec<Listed> {
        let of_one = async |(upstream, under_way): (&Arc<Upstream>, &Mutex<Option<Shared<_>>>)| {
            let slow = || {
                Error::failed(format!("the MCP server `{}` is slow to list its tools", upstream.server.name))
            };
            // An earlier listing has already timed out and is still running, so do not wait again.
            if lock(under_way).as_ref().is_some_and(|listing| listing.peek().is_none()) {
                return Err(slow());
            }
            let own = Arc::clone(upstream);
            let listing: Shared<BoxFuture<'static, Listed>> =
                async move { own.definitions(afresh).await }.boxed().shared();
            let Ok(listed) = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), listing.clone()).await
            else {
                let own = Arc::clone(upstream);
                let late = lock(under_way).insert(listing).clone();
                tokio::spawn(late.map(move |listed| listed.map(|_| own.announce_tools())));
                return Err(slow());
            };
            listed
        };
        join_all(self.upstreams.iter().zip(&self.listings).map(of_one)).await
    }

    /// Compares what the servers offer with the pins. With `afresh`, each server is asked again. A server
    /// that fails keeps its tools from `last`, or has none if there is no earlier listing.
    pub(crate) async fn review(&self, afresh: bool, last: Option<&Listing>) -> Result<Listing> {
        let timeout = if last.is_none() && self.needs_one { FIRST_LISTING_WAIT } else { LISTING_WAIT };
        let mut listed = self.definitions(afresh, (self.upstreams.len() > 1).then_some(timeout)).await;
        let slow: Vec<_> = self.listings.iter().filter_map(|listing| lock(listing).clone()).collect();
        if last.is_none() && listed.iter().all(Result::is_err) && !slow.is_empty() {
            // No server has answered, so there is nothing to serve yet. Wait for the first that does.
            let _ = select_ok(slow).await;
            listed = self.definitions(false, Some(LISTING_WAIT)).await;
        }
        if let Some(Err(error)) =
            listed.first().filter(|_| last.is_none() && self.needs_one && listed.iter().all(Result::is_err))
        {
            return Err(error.clone());
        }
        let mut listing = Listing::default();
        let mut owners = BTreeMap::new();
        for (upstream, listed) in self.upstreams.iter().zip(listed) {
            let server = &upstream.server;
            let mut definitions = match listed {
                Ok(listed) => listed.to_vec(),
                Err(error) => {
                    listing.warnings.push(error.to_string());
                    listing.is_incomplete = true;
                    let before = last.iter().flat_map(|last| &last.offered);
                    let own = before.filter(|offered| Arc::ptr_eq(&offered.upstream, upstream));
                    let own: Vec<_> = own.map(|offered| offered.definition.clone()).collect();
                    // Do not pin an empty list, or all the server's tools would be held as new when it first
                    // answers.
                    if own.is_empty() {
                        continue;
                    }
                    own
                }
            };
            definitions.retain(|definition| {
                let problem = unusable(definition);
                listing
                    .warnings
                    .extend(problem.iter().map(|why| format!("left out from `{}`: {why}", server.name)));
                problem.is_none()
            });
            for Definition { name, .. } in &definitions {
                if let Some(other) = owners.insert(name.clone(), &server.name) {
                    return Err(Error::config(format!(
                        "the MCP servers `{other}` and `{}` both offer `{name}`; give one another `prefix`",
                        server.name
                    )));
                }
            }
            self.pin(server, &definitions).await?;
            let offered = |definition| Offered { upstream: Arc::clone(upstream), definition, held: true };
            listing.offered.extend(definitions.into_iter().map(offered));
        }
        let pins = self.pin_gate.blocking(pins::list).await??;
        let accepted: BTreeMap<_, _> =
            pins.into_iter().filter_map(|pin| Some((pin.tool, pin.accepted?))).collect();
        for Offered { definition: Definition { name, listed, .. }, held, .. } in &mut listing.offered {
            *held = accepted.get(name) != Some(listed);
            let warning =
                format!("`{name}` is new or has changed, and is held; see `seamgate mcp pins list`");
            listing.warnings.extend(held.then_some(warning));
        }
        Ok(listing)
    }

    async fn pin(&self, server: &Server, definitions: &[Definition]) -> Result<()> {
        let offer = |Definition { name, role, listed }: &Definition| Offer {
            tool: name.clone(),
            definition: listed.clone(),
            ours: matches!(role, Role::Request(_)),
        };
        let offers: Vec<_> = definitions.iter().map(offer).collect();
        let name = server.name.clone();
        let identity = server.identity();
        let by = self.principal.clone();
        self.pin_gate.blocking(move |gate| review_offers(gate, &name, &identity, &offers, &by)).await?
    }

    /// Whether any tool of `listing` that was held has since been accepted.
    pub(crate) async fn accepted_since(&self, listing: &Listing) -> bool {
        let held: Vec<_> = listing.offered.iter().filter(|offered| offered.held).collect();
        if held.is_empty() {
            return false;
        }
        let pins = self.pin_gate.blocking(pins::list).await.flatten().unwrap_or_default();
        pins.iter().any(|pin| {
            held.iter().any(|Offered { definition, .. }| {
                definition.name == pin.tool && pin.accepted.as_ref() == Some(&definition.listed)
            })
        })
    }

    pub(crate) async fn close(&self) {
        join_all(self.upstreams.iter().map(|upstream| upstream.close())).await;
    }
}

fn unusable(definition: &Definition) -> Option<String> {
    let parameters = definition.listed.get("inputSchema").cloned();
    let spec = ToolSpec { name: definition.name.clone(), parameters, ..ToolSpec::default() };
    Catalog::new([spec]).err().map(|error| clipped(&error.to_string(), 400))
}

impl Listing {
    /// The project's builder, in which the accepted tools can be run and so are offered to a model.
    pub(crate) fn builder(&self, project: &Project) -> Result<HarnessBuilder> {
        let mut builder = project.read_pins(project.builder()?)?;
        for Offered { upstream, definition, held } in &self.offered {
            let Definition { name, role, listed } = definition;
            if *role == Role::Instructions {
                continue;
            }
            let slot = builder.tools.iter_mut().find(|tool| tool.spec().name == *name);
            // The tool can be missing or different only if its pin has changed since the review.
            let slot =
                slot.ok_or_else(|| Error::failed(format!("the pin of `{name}` cannot be read; try again")))?;
            if !slot.spec().is_pinned() {
                return Err(Error::config(format!(
                    "`{name}` is both a tool of the MCP server `{}` and one of the project's or a hook's; give the server a `prefix` in `[mcp.NAME]`",
                    upstream.server.name
                )));
            }
            let tool = slot.clone().timeout(project.tool_timeout(name).unwrap_or(upstream.server.timeout));
            let is_pinned = !held && tool.spec().parameters == input_schema(listed);
            *slot = match role {
                Role::Tool if is_pinned => tool.served_by(upstream, definition, None),
                _ => tool.belonging_to(upstream),
            };
        }
        Ok(builder)
    }
}
