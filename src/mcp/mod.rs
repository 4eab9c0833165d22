//! A Model Context Protocol server on standard input and output. It serves only tools.

mod call;
mod tools;

use std::ffi::OsString;

use anyhow::Result;
use review_engine::process::runtime;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::call::ToolCall;
use self::tools::Tool;

const INSTRUCTIONS: &str = "Only the state `passed` is a pass. On `needs_human`, stop and tell the user: no tool rules on a finding or changes a budget.";
const INPUT_BUFFER_BYTES: usize = 1 << 16;

struct Server {
    /// The global options that each command gets.
    global_args: Vec<OsString>,
    /// The environment variable that tells each command that an agent calls it.
    session_variable: (&'static str, String),
    running_calls: TaskTracker,
}

/// Serves until the input ends or a signal arrives, and then pauses the calls that still run.
pub fn serve(global_args: &[OsString], session_variable: (&'static str, String)) -> Result<()> {
    let (running_calls, shutdown) = (TaskTracker::new(), CancellationToken::new());
    let server = Server {
        global_args: global_args.to_vec(),
        session_variable,
        running_calls: running_calls.clone(),
    };
    runtime::block_on(async {
        let (reader, writer) = tokio::io::duplex(INPUT_BUFFER_BYTES);
        let service = rmcp::service::serve_directly_with_ct(
            server,
            (reader, tokio::io::stdout()),
            None,
            shutdown.clone(),
        );
        let result = runtime::run_interruptible(None, forward_input(writer)).await;
        if running_calls.is_empty() && result.is_ok() {
            // Replies to the last requests are still sent.
            service.waiting().await?;
        }
        shutdown.cancel();
        running_calls.close();
        running_calls.wait().await;
        result.unwrap_or(Ok(()))
    })
}

/// Returns when standard input ends, which the service would only act on after its calls finish.
async fn forward_input(mut writer: DuplexStream) -> Result<()> {
    tokio::io::copy(&mut tokio::io::stdin(), &mut writer).await?;
    Ok(writer.shutdown().await?)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("review", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    #[expect(clippy::unused_async_trait_impl, reason = "the trait requires it")]
    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(Tool::list_definitions()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let unknown =
            |_| ErrorData::invalid_params(format!("there is no tool `{}`", request.name), None);
        let tool: Tool = request.name.parse().map_err(unknown)?;
        let run_tool = async {
            let args = tool.build_args(request.arguments.unwrap_or_default())?;
            let args =
                self.global_args.iter().cloned().chain(args.into_iter().map(Into::into)).collect();
            ToolCall { tool, args, session_variable: self.session_variable.clone(), context }
                .run()
                .await
        };
        let result = self.running_calls.track_future(run_tool).await;
        Ok(result.unwrap_or_else(|error| call::create_error_result(&format!("{error:#}"))).into())
    }
}
