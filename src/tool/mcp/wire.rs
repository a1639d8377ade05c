//! Both transports as one type, so that rmcp's client is compiled once.

use futures_util::{FutureExt, TryFutureExt};
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess, Transport};

pub(super) enum Wire {
    Child(Box<TokioChildProcess>),
    Http(Box<StreamableHttpClientTransport<reqwest::Client>>),
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct WireError(#[source] Box<dyn std::error::Error + Send + Sync>);

fn failed(error: impl std::error::Error + Send + Sync + 'static) -> WireError {
    WireError(Box::new(error))
}

impl Transport<RoleClient> for Wire {
    type Error = WireError;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), WireError>> + Send + 'static {
        match self {
            Self::Child(child) => child.send(message).map_err(failed).boxed(),
            Self::Http(http) => http.send(message).map_err(failed).boxed(),
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        match self {
            Self::Child(child) => child.receive().await,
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
