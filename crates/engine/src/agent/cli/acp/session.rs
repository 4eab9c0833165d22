//! The requests of one call: the handshake, the session with its options, and the prompt.

use std::path::Path;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, ClientCapabilities, ClientSessionCapabilities, CompactionCapabilities,
    ContentBlock, ImageContent, Implementation, InitializeRequest, NewSessionRequest,
    PromptRequest, ResumeSessionRequest, SessionConfigId, SessionConfigKind, SessionConfigOption,
    SessionConfigOptionCategory as Category, SessionConfigSelectOptions, SessionConfigValueId,
    SessionId, SetSessionConfigOptionRequest, SetSessionModeRequest, StopReason, TextContent,
};
use agent_client_protocol::{Error, ErrorCode, JsonRpcRequest};
use itertools::Itertools;
use ledger_schema::Model;

use super::turn::SharedTurn;
use crate::agent::cli::isolated_directory::IsolatedDirectory;
use crate::agent::{AgentError, AgentRequest, AgentResponse, identify_model};

type Connection = agent_client_protocol::v1::ConnectionTo<agent_client_protocol::Agent>;

/// Many agents end their turn at a denied tool call, and are then asked to continue.
const MAX_CONTINUATIONS: usize = 4;
const CONTINUATION_PROMPT: &str = "A tool call was denied, and would be denied again. Continue without it, and end with the reply that was asked for.";

pub enum ModelSelection<'a> {
    /// No model is configured, so the agent must report its own.
    Default,
    /// The command line or the environment has selected `model`.
    AtLaunch { model: &'a str },
    /// The session's model option selects `model`. An agent without that option is assumed to run
    /// `model` only if `is_declared`.
    InSession { model: &'a str, is_declared: bool },
}

pub struct SessionPlan<'a> {
    pub request: &'a AgentRequest<'a>,
    pub directory: &'a Path,
    /// The vendor of a model whose name does not identify one.
    pub provider: &'a str,
    pub model_selection: ModelSelection<'a>,
    pub mode: Option<&'static str>,
}

impl SessionPlan<'_> {
    pub async fn run(
        &self,
        connection: &Connection,
        turn: &SharedTurn,
    ) -> Result<AgentResponse, AgentError> {
        let capabilities = initialize_connection(connection).await?;
        let (id, config_options) = self.open_session(connection).await?;
        turn.lock().config_options = config_options.unwrap_or_default();
        let session = Session { connection, turn, id };
        self.configure_session(&session).await?;
        let truncated = session.send_prompt(self.build_prompt(&capabilities)?).await?;
        // `session/load` is not used: its replayed history could be mistaken for the new reply.
        let can_resume = capabilities.session_capabilities.resume.is_some();
        let text = turn.lock().text.clone();
        Ok(AgentResponse {
            text,
            truncated,
            model: self.find_reported_model(&session).or_else(|| match self.model_selection {
                ModelSelection::AtLaunch { model } => Some(self.parse_model(model)),
                _ => None,
            }),
            conversation_id: can_resume.then(|| session.id.to_string()),
            ..AgentResponse::default()
        })
    }

    async fn open_session(
        &self,
        connection: &Connection,
    ) -> Result<(SessionId, Option<Vec<SessionConfigOption>>), AgentError> {
        let Some(conversation) = self.request.resumed_conversation else {
            let session = send_request(connection, NewSessionRequest::new(self.directory)).await?;
            return Ok((session.session_id, session.config_options));
        };
        let id = SessionId::new(conversation.id.as_str());
        match send_request(connection, ResumeSessionRequest::new(id.clone(), self.directory)).await
        {
            Ok(session) => Ok((id, session.config_options)),
            Err(error) if error.is_permanent() => Err(error),
            Err(_) => Err(AgentError::ConversationLost),
        }
    }

    async fn configure_session(&self, session: &Session<'_>) -> Result<(), AgentError> {
        if let Some(mode) = self.mode {
            let request = SetSessionModeRequest::new(session.id.clone(), mode);
            send_request(session.connection, request).await?;
        }
        match (&self.model_selection, session.find_selector(&Category::Model)) {
            (ModelSelection::Default, _) if self.find_reported_model(session).is_none() => {
                return Err(AgentError::Other(
                    "the agent does not report its model, which the independence rule needs; set its `model`, as in `model = \"vendor/name\"`".into(),
                ));
            }
            (ModelSelection::InSession { model, .. }, Some(selector)) => {
                let expected = identify_model(self.provider, model);
                let is_match = |value: &str| value == *model || self.parse_model(value) == expected;
                session.select_value(&selector, &format!("model `{model}`"), is_match).await?;
            }
            (ModelSelection::InSession { model, is_declared: false }, None) => {
                return Err(AgentError::Other(format!(
                    "the agent has no option with which to select the model `{model}`; put {{model}} in its `acp` arguments"
                )));
            }
            _ => {}
        }
        if let Some(effort) = self.request.effort.map(|effort| effort.to_string()) {
            let selector = session.find_selector(&Category::ThoughtLevel).ok_or_else(|| {
                AgentError::Other("the agent has no option for the reasoning effort".into())
            })?;
            let description = format!("reasoning effort `{effort}`");
            session.select_value(&selector, &description, |value| value == effort).await?;
        }
        Ok(())
    }

    fn find_reported_model(&self, session: &Session<'_>) -> Option<Model> {
        let value = session.find_selector(&Category::Model)?.current_value;
        (!is_automatic_model(&value.0)).then(|| self.parse_model(&value.0))
    }

    /// A model option's value may end with parameters, as in `gpt-6[reasoning=high]`.
    fn parse_model(&self, value: &str) -> Model {
        identify_model(self.provider, value.split_once('[').map_or(value, |(name, _)| name))
    }

    fn build_prompt(
        &self,
        capabilities: &AgentCapabilities,
    ) -> Result<Vec<ContentBlock>, AgentError> {
        if !self.request.images.is_empty() && !capabilities.prompt_capabilities.image {
            return Err(AgentError::Other(
                "the agent accepts no images; remove its `images` key".into(),
            ));
        }
        let text = TextContent::new(IsolatedDirectory::build_prompt(self.request));
        let images = (self.request.images.iter()).map(|image| {
            ContentBlock::Image(ImageContent::new(image.to_base64(), image.media_type))
        });
        Ok(images.chain([ContentBlock::Text(text)]).collect())
    }
}

struct Session<'a> {
    connection: &'a Connection,
    turn: &'a SharedTurn,
    id: SessionId,
}

/// A session option that has one of several values.
struct Selector {
    id: SessionConfigId,
    current_value: SessionConfigValueId,
    values: Vec<SessionConfigValueId>,
}

impl Session<'_> {
    fn find_selector(&self, category: &Category) -> Option<Selector> {
        let turn = self.turn.lock();
        let option =
            turn.config_options.iter().find(|option| option.category.as_ref() == Some(category))?;
        let SessionConfigKind::Select(select) = option.kind.clone() else { return None };
        let choices = match select.options {
            SessionConfigSelectOptions::Ungrouped(choices) => choices,
            SessionConfigSelectOptions::Grouped(groups) => {
                groups.into_iter().flat_map(|group| group.options).collect()
            }
            _ => Vec::new(),
        };
        let values = choices.into_iter().map(|choice| choice.value).collect();
        Some(Selector { id: option.id.clone(), current_value: select.current_value, values })
    }

    /// Selects the first value for which `is_match` holds, unless it holds for the current one.
    async fn select_value(
        &self,
        selector: &Selector,
        description: &str,
        is_match: impl Fn(&str) -> bool,
    ) -> Result<(), AgentError> {
        if is_match(&selector.current_value.0) {
            return Ok(());
        }
        let value = selector.values.iter().find(|value| is_match(&value.0)).ok_or_else(|| {
            let values = selector.values.iter().join(", ");
            AgentError::from_process_output(
                format_args!("the agent has no {description}. It offers"),
                &values,
            )
        })?;
        let request =
            SetSessionConfigOptionRequest::new(self.id.clone(), selector.id.clone(), value.clone());
        let response = send_request(self.connection, request).await?;
        self.turn.lock().config_options = response.config_options;
        Ok(())
    }

    /// Returns whether the reply is truncated.
    async fn send_prompt(&self, mut prompt: Vec<ContentBlock>) -> Result<bool, AgentError> {
        self.turn.lock().text.clear();
        let mut continuation_count = 0;
        loop {
            let request = PromptRequest::new(self.id.clone(), prompt);
            let stop_reason = send_request(self.connection, request).await?.stop_reason;
            let mut turn = self.turn.lock();
            if let Some(message) = turn.error_text.take() {
                let status =
                    message.split_once("(HTTP ").and_then(|(_, rest)| rest.get(..3)?.parse().ok());
                return Err(AgentError::classify(status, &message));
            }
            let ended_at_denial =
                std::mem::take(&mut turn.has_denial) && !turn.get_last_message().contains('{');
            match stop_reason {
                StopReason::EndTurn | StopReason::Cancelled
                    if ended_at_denial && continuation_count < MAX_CONTINUATIONS =>
                {
                    turn.text.push('\n');
                    continuation_count += 1;
                    prompt = vec![ContentBlock::Text(TextContent::new(CONTINUATION_PROMPT))];
                }
                StopReason::EndTurn => return Ok(false),
                StopReason::MaxTokens | StopReason::MaxTurnRequests => return Ok(true),
                StopReason::Refusal => return Err(AgentError::Refused("refusal".into())),
                other => {
                    return Err(AgentError::Other(format!(
                        "the agent stopped with the reason {other:?}"
                    )));
                }
            }
        }
    }
}

/// Whether `name` leaves the choice of a model to the agent.
pub fn is_automatic_model(name: &str) -> bool {
    matches!(name.split(['-', '[']).next(), Some("" | "auto" | "default"))
}

async fn initialize_connection(connection: &Connection) -> Result<AgentCapabilities, AgentError> {
    let session = ClientSessionCapabilities::new().compaction(CompactionCapabilities::new());
    let request = InitializeRequest::new(ProtocolVersion::V1)
        .client_capabilities(ClientCapabilities::new().session(session))
        .client_info(Implementation::new("review", env!("CARGO_PKG_VERSION")));
    let response = send_request(connection, request).await?;
    if response.protocol_version != ProtocolVersion::V1 {
        return Err(AgentError::Other(format!(
            "the agent speaks version {} of the Agent Client Protocol, not version 1",
            response.protocol_version
        )));
    }
    Ok(response.agent_capabilities)
}

async fn send_request<Request: JsonRpcRequest>(
    connection: &Connection,
    request: Request,
) -> Result<Request::Response, AgentError> {
    connection.send_request(request).block_task().await.map_err(|error| classify_error(&error))
}

pub fn classify_error(error: &Error) -> AgentError {
    let details = error.data.iter().map(ToString::to_string);
    let text = [error.message.clone()].into_iter().chain(details).join(" ");
    // Some agents use the HTTP status of their provider's response as the error code.
    let status = match error.code {
        ErrorCode::AUTH_REQUIRED => Some(401),
        code => u64::try_from(code.value()).ok().filter(|status| (400..600).contains(status)),
    };
    AgentError::classify(status, &text)
}
