//! Putting, getting, copying and deleting.

use std::convert::Infallible;
use std::ops;

use bytes::Bytes;
use hyper::{HeaderMap, StatusCode};
use s3s::dto::*;
use s3s::{S3Error, S3ErrorCode, S3Request, S3Response, S3Result, s3_error};

use crate::checksum::Algorithm;
use crate::conditions::{Tag, check_read, check_write};
use crate::facts::{Facts, kept_headers, received};
use crate::service::{Answer, Service};
use crate::store::{Fault, Look, Object, Place, Store};

const MOST_IN_A_BATCH: usize = 1000;

/// What a GET or a HEAD answers with.
struct Portion {
    object: Object,
    facts: Facts,
    range: ops::Range<u64>,
    content_range: Option<String>,
    parts_count: Option<i32>,
    headers: HeaderMap,
}

impl Portion {
    fn new(
        object: Object,
        facts: Facts,
        range: Option<Range>,
        part: Option<i32>,
    ) -> S3Result<Self> {
        let parts = facts.upload.as_ref().map(|it| &it.1[..]);
        let range = match (range, part) {
            (Some(_), Some(_)) => return Err(s3_error!(InvalidRequest)),
            (Some(Range::Suffix { .. }), None) if object.len == 0 => None,
            (Some(range), None) => Some(range.check(object.len)?),
            (None, Some(part)) => {
                let lengths = parts.unwrap_or(std::slice::from_ref(&object.len));
                let upto = lengths.get(..part as usize).and_then(<[_]>::split_last);
                let (len, before) = upto.ok_or(s3_error!(InvalidPart))?;
                let start: u64 = before.iter().sum();
                Some(start..start + len).filter(|it| !it.is_empty())
            }
            (None, None) => None,
        };
        Ok(Self {
            content_range: (range.as_ref())
                .map(|it| format!("bytes {}-{}/{}", it.start, it.end - 1, object.len)),
            range: range.unwrap_or(0..object.len),
            parts_count: part.and(parts).map(|it| it.len() as i32),
            headers: facts.content_headers(),
            object,
            facts,
        })
    }
}

/// The two requests have the same fields, in types of their own.
macro_rules! read {
    ($service:ident, $input:ident, $look:expr, $output:ident) => {{
        let at = Place { bucket: &$input.bucket, key: &$input.key };
        let object = $service.in_bucket(at.bucket, |store| Ok(store.find(at, $look)?))?;
        let object = object.ok_or(s3_error!(NoSuchKey))?;
        let (facts, tags) = (Facts::of(&object), (&$input.if_match, &$input.if_none_match));
        check_read(
            &object,
            &facts,
            tags,
            (&$input.if_modified_since, &$input.if_unmodified_since),
        )?;
        let mut it = Portion::new(object, facts, $input.range, $input.part_number)?;
        if $input.checksum_mode.is_some() && it.content_range.is_none() {
            it.headers.extend(it.facts.checksum_headers());
        }
        let output = $output {
            accept_ranges: Some("bytes".into()),
            content_length: Some((it.range.end - it.range.start) as i64),
            content_range: it.content_range,
            e_tag: it.facts.e_tag(),
            last_modified: Some(it.object.modified.into()),
            parts_count: it.parts_count,
            ..Default::default()
        };
        (S3Response::with_headers(output, it.headers), it.object.pieces(it.range))
    }};
}

impl Service {
    pub fn get(&self, input: GetObjectInput) -> Answer<GetObjectOutput> {
        let (mut response, pieces) = read!(self, input, Look::Get, GetObjectOutput);
        let pieces = pieces.map(|piece| Ok::<_, Infallible>(Bytes::from(piece)));
        response.output.body = Some(StreamingBlob::wrap(futures::stream::iter(pieces)));
        Ok(response)
    }

    pub fn head(&self, input: HeadObjectInput) -> Answer<HeadObjectOutput> {
        let (mut response, _) = read!(self, input, Look::Head, HeadObjectOutput);
        response.status =
            response.output.content_range.as_ref().map(|_| StatusCode::PARTIAL_CONTENT);
        Ok(response)
    }

    pub async fn put(&self, mut request: S3Request<PutObjectInput>) -> Answer<PutObjectOutput> {
        let body = request.input.body.take();
        let (pieces, facts) = received(&request, body).await?;
        let (facts, input) = (facts.with_headers(kept_headers(&request.headers)?), &request.input);
        let at = Place { bucket: &input.bucket, key: &input.key };
        self.in_bucket(at.bucket, |store| {
            check_write(store, at, &input.if_match, &input.if_none_match)?;
            Ok(store.put(at, &mut pieces.into_iter().map(Vec::from), &facts.stored())?)
        })?;
        let output = PutObjectOutput { e_tag: facts.e_tag(), ..Default::default() };
        Ok(S3Response::with_headers(output, facts.checksum_headers()))
    }

    pub fn copy(&self, request: S3Request<CopyObjectInput>) -> Answer<CopyObjectOutput> {
        let S3Request { input, headers, .. } = request;
        let at = Place { bucket: &input.bucket, key: &input.key };
        let replaces = input.metadata_directive.as_ref().is_some_and(|it| it.as_str() == "REPLACE");
        let condition = |name| ETagCondition::parse_http_header(headers.get(name)?.as_bytes()).ok();
        let result = self.in_bucket(at.bucket, |store| {
            let tags = (&input.copy_source_if_match, &input.copy_source_if_none_match);
            let times =
                (&input.copy_source_if_modified_since, &input.copy_source_if_unmodified_since);
            let (from, source, own) = source(store, &input.copy_source, tags, times)?;
            if (from.bucket, from.key) == (at.bucket, at.key) && !replaces {
                return Err(s3_error!(InvalidRequest, "This copy would change nothing"));
            }
            check_write(store, at, &condition("if-match"), &condition("if-none-match"))?;
            let wanted =
                input.checksum_algorithm.as_ref().and_then(|it| Algorithm::named(it.as_str()));
            let algorithm = wanted.or(own.checksum.map(|it| it.algorithm));
            let facts = Facts::of_a_copy(&source, 0..source.len, algorithm)
                .with_headers(if replaces { kept_headers(&headers)? } else { own.headers });
            store.put(at, &mut source.pieces(0..source.len), &facts.stored())?;
            let last_modified = store.find(at, Look::InPassing)?.map(|it| it.modified.into());
            Ok(CopyObjectResult { e_tag: facts.e_tag(), last_modified, ..Default::default() })
        })?;
        Ok(S3Response::new(CopyObjectOutput {
            copy_object_result: Some(result),
            ..Default::default()
        }))
    }

    pub fn delete(&self, input: DeleteObjectInput) -> Answer<DeleteObjectOutput> {
        let at = Place { bucket: &input.bucket, key: &input.key };
        self.in_bucket(at.bucket, |store| delete(store, at, &input.if_match))?;
        Ok(S3Response::new(Default::default()))
    }

    /// A key that is refused does not fail the request, and shows only in the answer.
    pub fn delete_many(&self, input: DeleteObjectsInput) -> Answer<DeleteObjectsOutput> {
        let (mut deleted, mut errors) = (Vec::new(), Vec::new());
        if input.delete.objects.len() > MOST_IN_A_BATCH {
            return Err(s3_error!(MalformedXML));
        }
        self.in_bucket(&input.bucket, |store| {
            for ObjectIdentifier { key, e_tag, .. } in input.delete.objects {
                let at = Place { bucket: &input.bucket, key: &key };
                match delete(store, at, &e_tag.map(ETagCondition::ETag)) {
                    Ok(()) => deleted.push(DeletedObject { key: Some(key), ..Default::default() }),
                    Err(error) if error.code() == S3Error::from(Fault::AnswerLost).code() => {
                        return Err(error);
                    }
                    Err(error) => errors.push(Error {
                        code: Some(error.code().as_str().into()),
                        message: error.message().map(Into::into),
                        key: Some(key),
                        version_id: None,
                    }),
                }
            }
            Ok(())
        })?;
        let deleted = Some(deleted).filter(|_| input.delete.quiet != Some(true));
        Ok(S3Response::new(DeleteObjectsOutput {
            deleted,
            errors: Some(errors),
            ..Default::default()
        }))
    }
}

fn delete(store: &mut dyn Store, at: Place, must_match: Tag) -> S3Result {
    match check_write(store, at, must_match, &None) {
        Err(error) if *error.code() == S3ErrorCode::NoSuchKey => Ok(()),
        checked => checked.and_then(|()| Ok(store.remove(at)?)),
    }
}

/// The object that a copy is made of.
pub fn source<'a>(
    store: &mut dyn Store,
    source: &'a CopySource,
    tags: (Tag, Tag),
    times: (&Option<Timestamp>, &Option<Timestamp>),
) -> S3Result<(Place<'a>, Object, Facts)> {
    let at = match source {
        CopySource::Bucket { bucket, key, .. } if store.has_bucket(bucket) => Place { bucket, key },
        _ => return Err(s3_error!(NoSuchBucket)),
    };
    let object = store.find(at, Look::Get)?.ok_or(s3_error!(NoSuchKey))?;
    let facts = Facts::of(&object);
    check_read(&object, &facts, tags, times).map_err(|_| s3_error!(PreconditionFailed))?;
    Ok((at, object, facts))
}
