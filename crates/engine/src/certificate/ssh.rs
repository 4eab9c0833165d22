//! The only wrapper of `ssh-keygen`, which creates and verifies every signature.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use review_core::text;
use tempfile::NamedTempFile;

use crate::error::usage_error;
use crate::process;

/// The purpose of a signature. A ledger or git commit signature is not valid for a certificate.
#[derive(Clone, Copy, strum::IntoStaticStr)]
pub enum Namespace {
    #[strum(serialize = "review-certificate")]
    Certificate,
    #[strum(serialize = "review-ledger")]
    Ledger,
}

#[derive(Clone)]
pub enum Key {
    /// The path of a private key, or of a public key whose private key is in ssh-agent.
    File(PathBuf),
    /// The contents of a key file. They are on disk only during signing, when no check runs.
    Text(String),
}

/// The text of an `allowed_signers` file.
pub struct Signers(String);

#[derive(Debug, thiserror::Error)]
pub enum SignatureError {
    #[error("the signature is missing")]
    Unsigned,
    #[error("the signing key is not among the allowed signers")]
    UnknownSigner,
    #[error(
        "the signature is invalid: the content was modified, or the key is not currently allowed to sign it"
    )]
    Invalid,
}

impl Key {
    /// A key file with CRLF line endings is loaded as text, since `ssh-keygen` cannot read it.
    pub fn from_path(path: PathBuf) -> Self {
        std::fs::read_to_string(&path)
            .ok()
            .filter(|key| key.contains('\r'))
            .map_or(Self::File(path), Self::Text)
    }

    /// Returns the ASCII-armored signature of `message`.
    pub fn sign(&self, namespace: Namespace, message: &[u8]) -> Result<Vec<u8>> {
        let key_file;
        let path = match self {
            Self::File(path) => path,
            Self::Text(key) => {
                key_file =
                    write_private_file(format!("{}\n", key.trim().replace('\r', "")).as_bytes())?;
                key_file.path()
            }
        };
        let args = ["-Y", "sign", "-n", namespace.into(), "-f"].map(OsStr::new);
        run_ssh_keygen(args.into_iter().chain([path.as_os_str()]), message)?.map_err(|stderr| {
            usage_error(
                format!("cannot sign with the signing key: {stderr}"),
                "Specify an SSH private key, or a public key whose private key is in ssh-agent",
            )
        })
    }
}

/// Generates a key pair at `path`, and returns the public key.
pub fn generate_key(path: &Path) -> Result<String> {
    let args = ["-q", "-t", "ed25519", "-N", "", "-C", "", "-f"].map(OsStr::new);
    run_ssh_keygen(args.into_iter().chain([path.as_os_str()]), &[])?.map_err(anyhow::Error::msg)?;
    Ok(std::fs::read_to_string(path.with_added_extension("pub"))?.trim().to_owned())
}

impl Signers {
    /// `source_name` identifies the origin of `text` in error messages.
    pub fn parse(text: String, source_name: &str) -> Result<Self> {
        let signers = Self(text);
        let is_malformed = |line: &str| is_entry(line) && parse_entry(line).is_none();
        let malformed_line_error = signers
            .0
            .lines()
            .position(is_malformed)
            .map(|index| format!("line {} of {source_name} lists no signer", index + 1));
        if let Some(message) = malformed_line_error.or_else(|| {
            signers
                .iter_entries()
                .next()
                .is_none()
                .then(|| format!("{source_name} lists no signer"))
        }) {
            return Err(usage_error(
                message,
                "Each line is a name and then a public key, as in `ci ssh-ed25519 AAAA…`",
            ));
        }
        Ok(signers)
    }

    pub fn contains_key(&self, key: &Key) -> Result<bool> {
        Ok(self
            .verify(Namespace::Certificate, &[], &key.sign(Namespace::Certificate, &[])?)?
            .is_ok())
    }

    /// Returns the principal whose key created `signature` for `message`.
    pub fn verify(
        &self,
        namespace: Namespace,
        message: &[u8],
        signature: &[u8],
    ) -> Result<Result<String, SignatureError>> {
        let armored_signature = text::decode_document(signature);
        let body: String =
            armored_signature.lines().filter(|line| !line.starts_with("-----")).collect();
        let blob = BASE64_STANDARD.decode(body).unwrap_or_default();
        // Matching key bytes only selects the principals to verify, which saves an `ssh-keygen`
        // run.
        let candidates = self
            .iter_entries()
            .filter(|(_, key)| blob.windows(key.len()).any(|window| window == key));
        let mut error = SignatureError::UnknownSigner;
        for (principal, _) in candidates {
            let signers_file = write_private_file(self.0.as_bytes())?;
            let signature_file = write_private_file(signature)?;
            let args = ["-Y", "verify", "-n", namespace.into(), "-I", &principal].map(OsStr::new);
            let file_args = [
                "-f".as_ref(),
                signers_file.path().as_os_str(),
                "-s".as_ref(),
                signature_file.path().as_os_str(),
            ];
            if run_ssh_keygen(args.into_iter().chain(file_args), message)?.is_ok() {
                return Ok(Ok(principal));
            }
            error = SignatureError::Invalid;
        }
        Ok(Err(error))
    }

    fn iter_entries(&self) -> impl Iterator<Item = (String, Vec<u8>)> {
        self.0.lines().filter(|line| is_entry(line)).filter_map(parse_entry)
    }
}

fn is_entry(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with('#')
}

/// Parses the first principal and the key of `line`. Between them are optional options and the
/// mandatory key type.
fn parse_entry(line: &str) -> Option<(String, Vec<u8>)> {
    // A key starts with the 32-bit length of its type name, so its base64 starts with `AAAA`.
    let (prefix, key) = line.split_at(line.find(" AAAA").or_else(|| line.find("\tAAAA"))?);
    let principals = match &shlex::split(prefix)?[..] {
        [principals, _] => principals.clone(),
        [principals, options, _] if options.contains('=') || options == "cert-authority" => {
            principals.clone()
        }
        _ => return None,
    };
    Some((
        principals.split(',').next()?.into(),
        BASE64_STANDARD.decode(key.split_whitespace().next()?).ok()?,
    ))
}

fn write_private_file(bytes: &[u8]) -> Result<NamedTempFile> {
    let mut file = NamedTempFile::new().map_err(crate::os::describe_temporary_file_error)?;
    file.write_all(bytes)?;
    Ok(file)
}

/// The inner result is stdout on success, and stderr on failure.
fn run_ssh_keygen<'a>(
    args: impl Iterator<Item = &'a OsStr>,
    input: &[u8],
) -> Result<Result<Vec<u8>, String>> {
    let output =
        Command::new("ssh-keygen").args(args).stdin(process::create_stdin_file(input)?).output();
    let output = output.map_err(|error| {
        usage_error(format!("cannot run ssh-keygen: {error}"), "Install OpenSSH 8.2 or later")
    })?;
    Ok(if output.status.success() {
        Ok(output.stdout)
    } else {
        Err(String::from_utf8_lossy(&output.stderr).trim().to_owned())
    })
}
