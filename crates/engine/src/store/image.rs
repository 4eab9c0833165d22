//! Image files that checks produce, for reviewers and reports.

use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use ledger_schema::{Digest, Image};

use crate::store;

/// Encoded in base64, this size equals the 5 MB limit of Anthropic's API.
const MAX_BYTES: u64 = 3_750_000;
const FORMATS: [(&[u8], &str, &str); 2] =
    [(b"\x89PNG\r\n\x1a\n", "png", "image/png"), (b"\xff\xd8\xff", "jpg", "image/jpeg")];

pub struct ImageFile {
    pub path: PathBuf,
    pub media_type: &'static str,
    extension: &'static str,
    bytes: Vec<u8>,
}

impl ImageFile {
    /// The error is a phrase, such as "is neither PNG nor JPEG", that follows the image's name.
    pub fn read(path: &Path) -> Result<Self, String> {
        let size =
            path.symlink_metadata().ok().filter(fs::Metadata::is_file).ok_or("was not made")?.len();
        if size > MAX_BYTES {
            return Err(format!("has {size} bytes, and the limit is {MAX_BYTES}"));
        }
        let bytes = fs::read(path).map_err(|error| format!("cannot be read: {error}"))?;
        let (_, extension, media_type) = FORMATS
            .iter()
            .find(|(magic_bytes, ..)| {
                bytes.starts_with(magic_bytes) && imagesize::blob_size(&bytes).is_ok()
            })
            .ok_or("is neither PNG nor JPEG")?;
        Ok(Self { path: path.to_owned(), media_type, extension, bytes })
    }

    /// Loads the ledger's copy of `image`, if it exists and matches the recorded digest.
    pub fn load_from_evidence(ledger_path: &Path, image: &Image) -> Option<Self> {
        let mut copies = FORMATS.iter().filter_map(|(_, extension, _)| {
            Self::read(&get_image_path(ledger_path, &image.digest, extension)).ok()
        });
        copies.find(|copy| Digest::from_bytes(&copy.bytes) == image.digest)
    }

    pub fn save_to_evidence(&self, ledger_path: &Path) -> std::io::Result<Digest> {
        let digest = Digest::from_bytes(&self.bytes);
        fs::write(get_image_path(ledger_path, &digest, self.extension), &self.bytes)
            .map(|()| digest)
    }

    pub fn copy_to(&self, directory: &Path) -> std::io::Result<Self> {
        let path = directory.join(self.path.file_name().unwrap_or_default());
        fs::write(&path, &self.bytes).map(|()| Self { path, bytes: self.bytes.clone(), ..*self })
    }

    pub fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(&self.bytes)
    }

    pub fn to_data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.to_base64())
    }
}

fn get_image_path(ledger_path: &Path, digest: &Digest, extension: &str) -> PathBuf {
    store::get_evidence_directory(ledger_path).join(format!("image-{digest}.{extension}"))
}
