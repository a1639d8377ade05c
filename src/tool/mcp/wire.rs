//! Both transports as one type, so that rmcp's client is compiled once.

use futures_util::{FutureExt, TryFutureExt};
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_client::StreamableHttpError;
use rmcp::transport::{StreamableHttpClientTransport, Transport};

use super::endpoint::{Endpoint, EndpointError, Refusal};
use super::process::Process;

pub(super) enum Wire {
    Child(Box<Process>),
    Http(Box<StreamableHttpClientTransport<Endpoint>>),
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct WireError(#[source] Box<dyn std::error::Error + Send + Sync>);

fn failed(error: impl std::error::Error + Send + Sync + 'static) -> WireError {
    WireError(Box::new(error))
}

impl WireError {
    /// Why the server did not start on the request, if that is certain.
    pub(super) fn refusal(&self) -> Option<&Refusal> {
        match self.0.downcast_ref::<StreamableHttpError<EndpointError>>()? {
            StreamableHttpError::Client(EndpointError::Refused(refusal)) => Some(refusal),
            _ => None,
        }
    }
}

pub(super) fn refusal_in(error: &rmcp::ServiceError) -> Option<&Refusal> {
    let rmcp::ServiceError::TransportSend(error) = error else { return None };
    error.error.downcast_ref::<WireError>()?.refusal()
}

impl Transport<RoleClient> for Wire {
    type Error = WireError;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), WireError>> + Send + 'static {
        match self {
            Self::Child(child) => child.transport.send(message).map_err(failed).boxed(),
            Self::Http(http) => http.send(message).map_err(failed).boxed(),
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        match self {
            Self::Child(child) => child.transport.receive().await,
            Self::Http(http) => http.receive().await,
        }
    }

    async fn close(&mut self) -> Result<(), WireError> {
        match self {
            Self::Child(child) => child.close().await.map_err(failed),
            Self::Http(http) => http.close().await.map_err(failed),
        }
    }
}
