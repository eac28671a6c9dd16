//! `warden mcp serve`: checks, recipes, templates, services and HTTP for an agent, within an operator's grant.

mod catalogue;
mod tools;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Subcommand;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ListToolsResult, PaginatedRequestParams, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler, ServiceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use self::tools::Tools;

#[derive(Subcommand)]
pub enum Mcp {
    /// Serve an agent on standard input and output
    Serve {
        /// What the agent may do; it must lie outside the repository
        #[arg(long, value_name = "FILE")]
        grant: PathBuf,
        /// The agent's name, for cards and the journal
        #[arg(long, value_name = "NAME")]
        agent: String,
        /// The folder that the grant's paths start from [default: the current one]
        #[arg(long, value_name = "FOLDER")]
        cwd: Option<PathBuf>,
    },
}

struct Server {
    tools: Arc<Tools>,
    about: ServerConfig,
}

fn internal(error: impl std::fmt::Display) -> ErrorData {
    ErrorData::internal_error(format!("{error:#}"), None)
}

fn model<T: DeserializeOwned>(value: Value) -> Result<T, ErrorData> {
    serde_json::from_value(value).map_err(internal)
}

/// Has the agent's host show a form. Gives `None` if it cannot.
async fn elicit(peer: &Peer<RoleServer>, message: &str) -> Option<bool> {
    let decision = json!({ "type": "string", "title": "Decision", "enum": ["approve", "deny"] });
    let schema = json!({ "type": "object", "properties": { "decision": decision }, "required": ["decision"] });
    let form =
        model(json!({ "mode": "form", "message": message, "requestedSchema": schema })).ok()?;
    let answer = serde_json::to_value(peer.create_elicitation(form).await.ok()?).ok()?;
    Some(answer["action"] == "accept" && answer["content"]["decision"] == "approve")
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        self.about.clone()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(model(catalogue::list(
            &self.tools.grant().map_err(internal)?,
        ))?))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tools = self.tools.clone();
        let runtime = Handle::current();
        let arguments = Value::Object(request.arguments.unwrap_or_default());
        let call = move || {
            tools.call(&request.name, &arguments, &|message| {
                runtime.block_on(elicit(&context.peer, message))
            })
        };
        let result = tokio::task::spawn_blocking(call).await.map_err(internal)?;
        let content = json!([{ "type": "text", "text": result.to_string() }]);
        model(json!({ "content": content, "structuredContent": result, "isError": result["ok"] == false }))
            .map(CallToolResponse::Complete)
    }
}

pub fn serve(Mcp::Serve { grant, agent, cwd }: Mcp) -> Result<u8> {
    let folder = cwd.unwrap_or(".".into()).canonicalize().context("--cwd")?;
    let tools = Arc::new(Tools::new(grant, agent, folder)?);
    let about = serde_json::from_value(json!({
        "protocolVersion": ServerConfig::default().protocol_version, "capabilities": { "tools": {} },
        "serverInfo": { "name": "warden", "version": env!("CARGO_PKG_VERSION") },
        "instructions": "Call warden_grant_status first. No argument approves anything: what the grant does not pin waits for the owner.",
    }))?;
    let runtime = crate::http::runtime()?;
    let server = Server {
        tools: tools.clone(),
        about,
    };
    let served = runtime.block_on(async {
        anyhow::Ok(
            server
                .serve(rmcp::transport::stdio())
                .await?
                .waiting()
                .await?,
        )
    });
    tools.stop_services();
    runtime.shutdown_background();
    served?;
    Ok(0)
}
