//! A project's MCP servers: reaching them, pinning what they offer, and mounting it as tools.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use tokio::sync::broadcast;

use super::config::Project;
use super::{Harness, HarnessBuilder};
use crate::admin::pins::{self, Offer, review_offers};
use crate::contract::text::clipped;
use crate::contract::{Error, Principal, Result, ToolSpec};
use crate::gate::{Catalog, Gate};
use crate::tool::mcp::{Change, Definition, Role, Server, Upstream};

pub(crate) struct Servers {
    pub upstreams: Vec<Arc<Upstream>>,
    pub changes: broadcast::Sender<Change>,
    /// A gate with no policies, since they cannot be checked until the tools are known.
    keeper: Gate,
    principal: Principal,
}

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
    /// What is held or left out, for the operator.
    pub warnings: Vec<String>,
}

impl Servers {
    /// What is pinned or held will be logged under `principal`.
    pub(crate) async fn connect(
        project: &Project,
        servers: Vec<Server>,
        principal: Principal,
    ) -> Result<Self> {
        let keeper = Harness::builder().store_at(project.store_location()?).build()?.gate().clone();
        let (changes, _) = broadcast::channel(256);
        let upstreams =
            try_join_all(servers.into_iter().map(|server| Upstream::connect(server, changes.clone())));
        Ok(Self { upstreams: upstreams.await?, changes, keeper, principal })
    }

    /// Compares what the servers offer with the pins. With `afresh` each is asked again. A server
    /// that fails keeps its part of `last`, if there is one.
    pub(crate) async fn review(&self, afresh: bool, last: Option<&Listing>) -> Result<Listing> {
        let listed = join_all(self.upstreams.iter().map(|upstream| upstream.definitions(afresh))).await;
        let (mut listing, mut owners) = (Listing::default(), BTreeMap::new());
        for (upstream, listed) in self.upstreams.iter().zip(listed) {
            let server = &upstream.server;
            let mut definitions = match (listed, last) {
                (Ok(listed), _) => listed.to_vec(),
                (Err(error), None) => return Err(error),
                (Err(error), Some(last)) => {
                    listing.warnings.push(error.to_string());
                    let own = last.offered.iter().filter(|offered| Arc::ptr_eq(&offered.upstream, upstream));
                    own.map(|offered| offered.definition.clone()).collect()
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
        let pins = self.keeper.blocking(pins::list).await??;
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
        let (name, identity, by) = (server.name.clone(), server.identity(), self.principal.clone());
        self.keeper.blocking(move |gate| review_offers(gate, &name, &identity, &offers, &by)).await?
    }

    /// Whether any tool of `listing` that was held has since been accepted.
    pub(crate) async fn accepted_since(&self, listing: &Listing) -> bool {
        let held: Vec<_> = listing.offered.iter().filter(|offered| offered.held).collect();
        if held.is_empty() {
            return false;
        }
        let pins = self.keeper.blocking(pins::list).await.flatten().unwrap_or_default();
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
            // Only a pin that has changed since the review can be missing or different.
            let slot =
                slot.ok_or_else(|| Error::failed(format!("the pin of `{name}` cannot be read; try again")))?;
            if !slot.spec().is_pinned() {
                return Err(Error::config(format!(
                    "`{name}` is both a tool of the MCP server `{}` and one of the project's or a hook's; give the server a `prefix` in `[mcp.NAME]`",
                    upstream.server.name
                )));
            }
            let tool = slot.clone().timeout(project.tool_timeout(name).unwrap_or(upstream.server.timeout));
            let is_pinned = !held && tool.spec().parameters.as_ref() == listed.get("inputSchema");
            *slot = match role {
                Role::Tool if is_pinned => tool.served_by(upstream, definition, None),
                _ => tool.belonging_to(upstream),
            };
        }
        Ok(builder)
    }
}
