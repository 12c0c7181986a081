//! The digests that a client may send with a body, and ask for with an object.

use base64_simd::STANDARD;
use hyper::HeaderMap;
use s3s::crypto::{Checksum as Digest, Crc32, Crc32c, Crc64Nvme, Md5, Sha1, Sha256};
use s3s::{S3Result, s3_error};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Algorithm {
    Crc32,
    Crc32c,
    Crc64Nvme,
    Sha1,
    Sha256,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    pub algorithm: Algorithm,
    /// In base64. One that is made of the parts' own ends in `-` and their number.
    pub value: String,
}

fn digest<D: Digest>(pieces: impl Iterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    let mut digest = D::new();
    pieces.for_each(|piece| digest.update(piece.as_ref()));
    digest.finalize().as_ref().into()
}

pub fn md5(pieces: impl Iterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    digest::<Md5>(pieces)
}

pub fn hex(bytes: &[u8]) -> String {
    hex_simd::encode_to_string(bytes, hex_simd::AsciiCase::Lower)
}

impl Algorithm {
    const ALL: [Self; 5] = [Self::Crc32, Self::Crc32c, Self::Crc64Nvme, Self::Sha1, Self::Sha256];

    pub fn header(self) -> &'static str {
        match self {
            Self::Crc32 => "x-amz-checksum-crc32",
            Self::Crc32c => "x-amz-checksum-crc32c",
            Self::Crc64Nvme => "x-amz-checksum-crc64nvme",
            Self::Sha1 => "x-amz-checksum-sha1",
            Self::Sha256 => "x-amz-checksum-sha256",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.header().ends_with(&format!("-{}", name.to_lowercase())))
    }

    pub fn of(self, pieces: impl Iterator<Item: AsRef<[u8]>>) -> Checksum {
        let digest = match self {
            Self::Crc32 => digest::<Crc32>(pieces),
            Self::Crc32c => digest::<Crc32c>(pieces),
            Self::Crc64Nvme => digest::<Crc64Nvme>(pieces),
            Self::Sha1 => digest::<Sha1>(pieces),
            Self::Sha256 => digest::<Sha256>(pieces),
        };
        Checksum { algorithm: self, value: STANDARD.encode_to_string(digest) }
    }

    pub fn of_parts(self, parts: &[Checksum]) -> Checksum {
        let all = self.of(parts.iter().flat_map(|part| STANDARD.decode_to_vec(&part.value)));
        Checksum { value: format!("{}-{}", all.value, parts.len()), ..all }
    }
}

impl Checksum {
    pub fn sent_in(headers: &HeaderMap) -> Option<Self> {
        Algorithm::ALL.into_iter().find_map(|algorithm| {
            Some(Self { algorithm, value: headers.get(algorithm.header())?.to_str().ok()?.into() })
        })
    }

    pub fn is_of_parts(&self) -> bool {
        self.value.contains('-')
    }

    pub fn must_be(&self, computed: &Self) -> S3Result {
        let digest = |it: &Self| (it.algorithm, it.value.split('-').next().map(String::from));
        if digest(self) == digest(computed) { Ok(()) } else { Err(s3_error!(BadDigest)) }
    }
}

pub fn check_md5(headers: &HeaderMap, computed: &[u8]) -> S3Result {
    match headers.get("content-md5").map(|it| STANDARD.decode_to_vec(it.as_bytes())) {
        Some(Ok(sent)) if sent.len() == computed.len() && sent != computed => {
            Err(s3_error!(BadDigest))
        }
        Some(sent) if sent.as_deref().ok() != Some(computed) => Err(s3_error!(InvalidDigest)),
        _ => Ok(()),
    }
}
