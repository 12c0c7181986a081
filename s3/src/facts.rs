//! What is kept with the bytes of an object, a part or an upload.

use bytes::Bytes;
use futures::TryStreamExt;
use hyper::HeaderMap;
use hyper::header::HeaderName;
use s3s::dto::{ETag, StreamingBlob};
use s3s::{S3Request, S3Result, s3_error};
use serde::{Deserialize, Serialize};

use crate::checksum::{Algorithm, Checksum, check_md5, hex, md5};
use crate::store::Object;

const KEPT_HEADERS: [&str; 6] = [
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "expires",
];
const OF_THE_USER: &str = "x-amz-meta-";
const MOST_METADATA: usize = 2048;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    pub etag: String,
    pub headers: Vec<(String, String)>,
    pub checksum: Option<Checksum>,
    /// The upload that an object comes from, and the length of each part.
    pub upload: Option<(String, Vec<u64>)>,
    /// For an upload: the checksum that it is to get, and whether that is of the whole object.
    pub wanted: Option<(Algorithm, bool)>,
}

impl Facts {
    pub fn stored(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("they are plain data")
    }

    pub fn read(stored: &[u8]) -> Self {
        serde_json::from_slice(stored).unwrap_or_default()
    }

    /// Damage stands for a bad copy, so the bucket has the digests of the damaged bytes.
    pub fn of(object: &Object) -> Self {
        let facts = Self::read(&object.facts);
        match object.is_intact {
            true => facts,
            false => Self::of_a_copy(object, 0..object.len, None).with_headers(facts.headers),
        }
    }

    pub fn of_a_copy(
        source: &Object,
        range: std::ops::Range<u64>,
        algorithm: Option<Algorithm>,
    ) -> Self {
        let checksum = algorithm.map(|it| it.of(source.pieces(range.clone())));
        Self { etag: hex(&md5(source.pieces(range))), checksum, ..Self::default() }
    }

    pub fn with_headers(self, headers: Vec<(String, String)>) -> Self {
        Self { headers, ..self }
    }

    pub fn e_tag(&self) -> Option<ETag> {
        Some(ETag::Strong(self.etag.clone()))
    }

    pub fn content_headers(&self) -> HeaderMap {
        let mut headers = header_map(self.headers.iter().map(|(name, value)| (&**name, &**value)));
        headers
            .entry("content-type")
            .or_insert("binary/octet-stream".try_into().expect("it is ASCII"));
        headers
    }

    pub fn checksum_headers(&self) -> HeaderMap {
        header_map(self.checksum.iter().flat_map(|it| {
            let kind = if it.is_of_parts() { "COMPOSITE" } else { "FULL_OBJECT" };
            [(it.algorithm.header(), &*it.value), ("x-amz-checksum-type", kind)]
        }))
    }
}

fn header_map<'a>(all: impl Iterator<Item = (&'a str, &'a str)>) -> HeaderMap {
    all.filter_map(|(name, value)| Some((HeaderName::try_from(name).ok()?, value.try_into().ok()?)))
        .collect()
}

/// Those of a request's headers that describe its object.
pub fn kept_headers(headers: &HeaderMap) -> S3Result<Vec<(String, String)>> {
    let kept = headers.iter().filter_map(|(name, value)| {
        let (name, mut value) = (name.as_str(), String::from_utf8_lossy(value.as_bytes()));
        if name == "content-encoding" {
            let own = Vec::from_iter(value.split(',').filter(|it| it.trim() != "aws-chunked"));
            value = Some(own.join(",").trim().to_owned()).filter(|it| !it.is_empty())?.into();
        }
        (KEPT_HEADERS.contains(&name) || name.starts_with(OF_THE_USER))
            .then(|| (name.to_owned(), value.into_owned()))
    });
    let kept = Vec::from_iter(kept);
    let size = |(name, value): &(String, String)| {
        Some(name.strip_prefix(OF_THE_USER)?.len() + value.len())
    };
    let is_too_large = kept.iter().filter_map(size).sum::<usize>() > MOST_METADATA;
    if is_too_large { Err(s3_error!(MetadataTooLarge)) } else { Ok(kept) }
}

/// The whole of a body, checked against the digests that came with it.
pub async fn received<T>(
    request: &S3Request<T>,
    body: Option<StreamingBlob>,
) -> S3Result<(Vec<Bytes>, Facts)> {
    let pieces: Vec<_> = match body {
        Some(body) => body.try_collect().await.map_err(|_| s3_error!(IncompleteBody))?,
        None => Vec::new(),
    };
    let digest = md5(pieces.iter());
    check_md5(&request.headers, &digest)?;
    let trailer = request.trailing_headers.as_ref().and_then(|it| it.read(Checksum::sent_in)?);
    let checksum = Checksum::sent_in(&request.headers).or(trailer);
    checksum.iter().try_for_each(|sent| sent.must_be(&sent.algorithm.of(pieces.iter())))?;
    Ok((pieces, Facts { etag: hex(&digest), checksum, ..Facts::default() }))
}
