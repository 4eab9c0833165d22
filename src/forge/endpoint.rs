//! Detection of a repository's forge from the environment and remote URL, never from a branch.

use std::time::Duration;

use anyhow::Result;
use reqwest::Url;
use review_engine::error::usage_error;
use review_engine::secrets::read_env_variable;

use super::cache::Cache;

const MAX_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ForgeKind {
    Github,
    Gitlab,
}

pub struct ForgeEndpoint {
    pub forge_kind: ForgeKind,
    /// The API's base URL, without a trailing slash.
    pub api_url: String,
    /// `owner/name`, or a longer path.
    pub project: String,
    pub token: Option<String>,
    pub timeout: Duration,
    /// If set, each read is a conditional request.
    pub cache: Option<Cache>,
}

impl ForgeKind {
    /// The names of the CI environment variables that hold the API URL and the project path.
    fn ci_variable_names(self) -> [&'static str; 2] {
        match self {
            Self::Github => ["GITHUB_API_URL", "GITHUB_REPOSITORY"],
            Self::Gitlab => ["CI_API_V4_URL", "CI_PROJECT_PATH"],
        }
    }

    /// The username for token authentication in git.
    pub fn git_username(self) -> &'static str {
        match self {
            Self::Github => "x-access-token",
            Self::Gitlab => "oauth2",
        }
    }
}

impl ForgeEndpoint {
    pub fn detect(
        remote_url: &str,
        requested_kind: Option<ForgeKind>,
        idle_timeout: Duration,
    ) -> Result<Self> {
        let remote = parse_remote_url(remote_url);
        let host = remote.as_ref().map(|(host, _)| host.as_str());
        let environment_kind = [ForgeKind::Github, ForgeKind::Gitlab]
            .into_iter()
            .find(|forge_kind| read_env_variable(forge_kind.ci_variable_names()[0]).is_some());
        let forge_kind = requested_kind.or(environment_kind).or(match host {
            Some("github.com") => Some(ForgeKind::Github),
            Some("gitlab.com") => Some(ForgeKind::Gitlab),
            _ => None,
        });
        let forge_kind = forge_kind.ok_or_else(|| {
            usage_error(
                "cannot detect the forge from the remote URL",
                "Pass `--forge github` or `--forge gitlab`",
            )
        })?;

        let [api_url, project] = forge_kind.ci_variable_names().map(read_env_variable);
        // A github.com token is never sent to a host that is known only from the remote URL.
        let is_known_host = api_url.is_some() || host == Some("github.com");
        let token = match forge_kind {
            ForgeKind::Github if is_known_host => {
                read_env_variable("GH_TOKEN").or_else(|| read_env_variable("GITHUB_TOKEN"))
            }
            ForgeKind::Github => read_env_variable("GH_ENTERPRISE_TOKEN"),
            ForgeKind::Gitlab => read_env_variable("GITLAB_TOKEN"),
        };
        let api_url = api_url.or_else(|| {
            Some(match (forge_kind, host?) {
                (ForgeKind::Github, "github.com") => "https://api.github.com".into(),
                (ForgeKind::Github, host) => format!("https://{host}/api/v3"),
                (ForgeKind::Gitlab, host) => format!("https://{host}/api/v4"),
            })
        });
        // A fork's pipeline runs in the fork, but the merge request belongs to the target project.
        let project = read_env_variable("CI_MERGE_REQUEST_PROJECT_PATH")
            .or(project)
            .or(remote.map(|(_, path)| path));
        let (api_url, project) = api_url.zip(project).ok_or_else(|| {
            usage_error(
                "the remote URL does not identify a forge project",
                format!("Set {}", forge_kind.ci_variable_names().join(" and ")),
            )
        })?;
        Ok(Self {
            forge_kind,
            api_url: api_url.trim_end_matches('/').into(),
            project,
            token,
            timeout: idle_timeout.min(MAX_REQUEST_TIMEOUT),
            cache: None,
        })
    }
}

pub fn parse_remote_url(remote: &str) -> Option<(String, String)> {
    let url = if remote.contains("://") {
        remote.into()
    } else {
        format!("ssh://{}", remote.split_once(':').map(|(host, path)| format!("{host}/{path}"))?)
    };
    let url = Url::parse(&url).ok()?;
    let port = url.port().filter(|_| url.scheme() == "https").map(|port| format!(":{port}"));
    Some((
        url.host_str()?.to_owned() + &port.unwrap_or_default(),
        url.path().trim_matches('/').trim_end_matches(".git").into(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_remote_url_with_scp_ssh_or_https_form_returns_host_and_path() {
        let remote_urls = [
            "git@example.com:team/sub/app.git",
            "ssh://git@example.com:2222/team/sub/app",
            "https://user:secret@example.com/team/sub/app.git/",
        ];
        for remote in remote_urls {
            assert_eq!(
                parse_remote_url(remote),
                Some(("example.com".into(), "team/sub/app".into()))
            );
        }
    }

    #[test]
    fn parse_remote_url_with_local_path_returns_none() {
        assert_eq!(parse_remote_url("../origin.git"), None);
    }
}
