//! Recognizes credentials by the name of their variable, key or file.

use std::sync::LazyLock;

use globset::{Glob, GlobSet};

/// A name with one of these words, at any position, holds a credential.
const SECRET_WORDS: [&str; 14] = [
    "KEY",
    "APIKEY",
    "TOKEN",
    "PAT",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "PASS",
    "PASSPHRASE",
    "PGPASSWORD",
    "CREDENTIAL",
    "CREDENTIALS",
    "JWT",
    "AUTHTOKEN",
];
/// A name that ends with one of these words only describes a credential, as `TOKEN_LIMIT` does.
const METADATA_WORDS: [&str; 28] = [
    "REGION",
    "FILE",
    "PATH",
    "DIR",
    "URL",
    "URI",
    "ENDPOINT",
    "HOST",
    "NAME",
    "TYPE",
    "HEADER",
    "PREFIX",
    "LENGTH",
    "SIZE",
    "LIMIT",
    "COUNT",
    "BUDGET",
    "TTL",
    "TIMEOUT",
    "MS",
    "SECONDS",
    "MINUTES",
    "ENABLED",
    "ALGORITHM",
    "HELPER",
    "STORE",
    "ISSUER",
    "AUDIENCE",
];
/// The words that mark a credential only in the name of an HTTP header or a query parameter.
const HTTP_SECRET_WORDS: [&str; 7] =
    ["AUTH", "AUTHORIZATION", "AUTHENTICATION", "COOKIE", "SIG", "SIGNATURE", "CODE"];
const OTHER_SECRET_NAMES: [&str; 2] = ["MYSQL_PWD", "CI_REPOSITORY_URL"];

const CREDENTIALS_FILE_PATTERNS: [&str; 8] = [
    "{.env,.env.*,.env-*,.env_*,*.env,.envrc,.dev.vars}",
    "{.netrc,_netrc,.npmrc,.pypirc,.pgpass,.my.cnf,.git-credentials,.htpasswd,.s3cfg,.boto}",
    "id_{rsa,dsa,ecdsa,ed25519}",
    "*.{pem,key,p8,p12,pfx,ppk,jks,keystore,kdbx}",
    "{credentials,.credentials,secrets,.secrets,kubeconfig,*.kubeconfig}",
    "{credentials,.credentials,secret,secrets,.secrets}.{json,yaml,yml,toml,ini,txt,csv,properties}",
    "{service-account,service_account,client_secret}*.json",
    "*.{tfvars,tfstate,tfstate.backup}",
];
/// A file with one of these in its name is a template, which is meant to be committed.
const TEMPLATE_WORDS: [&str; 5] = ["example", "sample", "template", ".dist", ".tpl"];

static CREDENTIALS_FILES: LazyLock<GlobSet> = LazyLock::new(|| {
    let globs = CREDENTIALS_FILE_PATTERNS.map(|glob| Glob::new(glob).expect("the glob is valid"));
    GlobSet::new(globs).expect("the globs are valid")
});

/// Whether a variable or setting named `name`, in snake, kebab or camel case, holds a credential.
pub fn is_secret_name(name: &str) -> bool {
    let name = heck::AsShoutySnakeCase(name).to_string();
    let words = name.split('_').map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let has_secret_word = words.iter().any(|word| SECRET_WORDS.contains(word));
    let is_metadata = words.last().is_some_and(|word| METADATA_WORDS.contains(word));
    (has_secret_word && !is_metadata && !name.starts_with("GIT_CONFIG_"))
        || name.ends_with("AUTH_SOCK")
        || OTHER_SECRET_NAMES.contains(&&*name)
}

/// Whether an HTTP header or a query parameter named `name` holds a credential.
pub fn is_secret_http_field(name: &str) -> bool {
    let snake_case_name = heck::AsShoutySnakeCase(name).to_string();
    is_secret_name(name) || snake_case_name.split('_').any(|word| HTTP_SECRET_WORDS.contains(&word))
}

/// Whether `value` is a default such as `postgres` or a name such as `created_at`, which also
/// occurs as a word in a project.
pub fn is_sample_password(value: &str) -> bool {
    value.len() < 16 && value.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
}

/// Whether `path` is named like a file of credentials.
pub fn is_credentials_file(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    CREDENTIALS_FILES.is_match(&name) && !TEMPLATE_WORDS.iter().any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_secret_name_secret_word_at_any_position_returns_true() {
        let names = [
            "OPENAI_API_KEY",
            "db_password_2",
            "AWS_ACCESS_KEY_ID",
            "APP_SECRET_KEY_BASE",
            "AWS_BEARER_TOKEN_BEDROCK",
            "TOKEN",
            "SSH_AUTH_SOCK",
            "clientSecret",
        ];
        assert_eq!(names.into_iter().find(|name| !is_secret_name(name)), None);
    }

    #[test]
    fn is_secret_name_similar_or_metadata_name_returns_false() {
        let names =
            ["GIT_CONFIG_KEY_0", "MAX_OUTPUT_TOKENS", "MONKEY", "PATH", "COMPAT", "SSH_KEY_PATH"];
        assert_eq!(names.into_iter().find(|name| is_secret_name(name)), None);
    }

    #[test]
    fn is_credentials_file_credentials_name_returns_true() {
        let paths = [".env", "api/.env.local", "prod.env", "deploy/id_rsa", "tls/server.key"];
        assert!(paths.into_iter().all(is_credentials_file));
    }

    #[test]
    fn is_credentials_file_template_or_source_file_returns_false() {
        let paths = [".env.example", "env.py", "secrets.py", "id_rsa.pub", "keys.rs"];
        assert!(!paths.into_iter().any(is_credentials_file));
    }
}
