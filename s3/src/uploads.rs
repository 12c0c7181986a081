//! Multipart uploads.

use std::ops;

use s3s::dto::*;
use s3s::{S3Request, S3Response, S3Result, s3_error};

use crate::checksum::{Algorithm, Checksum, hex, md5};
use crate::conditions::check_write;
use crate::facts::{Facts, kept_headers, received};
use crate::objects::source;
use crate::service::{Answer, Service};
use crate::store::{Look, Object, Place, Store, Upload};

const PART_NUMBERS: ops::RangeInclusive<i32> = 1..=10_000;
/// But for the last.
const SMALLEST_PART: u64 = 5 << 20;

fn upload(store: &mut dyn Store, at: Place, id: &str, part: Option<i32>) -> S3Result<Upload> {
    if part.is_some_and(|it| !PART_NUMBERS.contains(&it)) {
        return Err(s3_error!(InvalidArgument, "A part's number must be from 1 to 10000"));
    }
    store.upload(at, id).ok_or(s3_error!(NoSuchUpload))
}

fn range_to_copy(range: Option<&str>, len: u64) -> S3Result<ops::Range<u64>> {
    match range.map(Range::parse) {
        None => Ok(0..len),
        Some(Ok(Range::Int { first, last: Some(last) })) if last < len => Ok(first..last + 1),
        Some(Ok(Range::Int { last: Some(_), .. })) => Err(s3_error!(InvalidRange)),
        Some(_) => Err(s3_error!(InvalidArgument, "A range to copy must be bytes=first-last")),
    }
}

/// The parts that the client names, which must be as it knows them.
fn chosen(upload: &Upload, named: &[CompletedPart]) -> S3Result<Vec<(Object, Facts)>> {
    if !named.is_sorted_by(|one, next| one.part_number < next.part_number) {
        return Err(s3_error!(InvalidPartOrder));
    }
    let find = |named: &CompletedPart| {
        let part = upload.parts.get(&named.part_number?)?;
        Some((part.clone(), Facts::of(part)))
            .filter(|(_, facts)| named.e_tag.as_ref().is_some_and(|it| it.value() == facts.etag))
    };
    let parts: Vec<_> =
        named.iter().map(find).collect::<Option<_>>().ok_or(s3_error!(InvalidPart))?;
    let (_, others) = parts.split_last().ok_or(s3_error!(MalformedXML))?;
    let is_too_small = others.iter().any(|(part, _)| part.len < SMALLEST_PART);
    if is_too_small { Err(s3_error!(EntityTooSmall)) } else { Ok(parts) }
}

fn joined(parts: &[(Object, Facts)]) -> impl Iterator<Item = Vec<u8>> {
    parts.iter().flat_map(|(part, _)| part.pieces(0..part.len))
}

fn facts_of_the_whole(id: &str, begun: Facts, parts: &[(Object, Facts)]) -> Facts {
    let digests = parts.iter().flat_map(|(_, facts)| hex_simd::decode_to_vec(&facts.etag));
    let checksum = begun.wanted.map(|(algorithm, is_of_the_whole)| {
        let own = |(part, facts): &(Object, Facts)| {
            let sent = facts.checksum.clone().filter(|it| it.algorithm == algorithm);
            sent.unwrap_or_else(|| algorithm.of(part.pieces(0..part.len)))
        };
        match is_of_the_whole {
            true => algorithm.of(joined(parts)),
            false => algorithm.of_parts(&Vec::from_iter(parts.iter().map(own))),
        }
    });
    Facts {
        etag: format!("{}-{}", hex(&md5(digests)), parts.len()),
        upload: Some((id.into(), parts.iter().map(|(part, _)| part.len).collect())),
        headers: begun.headers,
        checksum,
        wanted: None,
    }
}

/// `$output` with the field for `$checksum` set.
macro_rules! with_checksum {
    ($checksum:expr, $output:expr) => {{
        let mut output = $output;
        if let Some(Checksum { algorithm, value }) = $checksum {
            *match algorithm {
                Algorithm::Crc32 => &mut output.checksum_crc32,
                Algorithm::Crc32c => &mut output.checksum_crc32c,
                Algorithm::Crc64Nvme => &mut output.checksum_crc64nvme,
                Algorithm::Sha1 => &mut output.checksum_sha1,
                Algorithm::Sha256 => &mut output.checksum_sha256,
            } = Some(value);
        }
        output
    }};
}

impl Service {
    pub fn begin(
        &self,
        request: S3Request<CreateMultipartUploadInput>,
    ) -> Answer<CreateMultipartUploadOutput> {
        let CreateMultipartUploadInput { bucket, key, checksum_algorithm, checksum_type, .. } =
            request.input;
        let algorithm = checksum_algorithm.as_ref().and_then(|it| Algorithm::named(it.as_str()));
        let is_of_the_whole = algorithm == Some(Algorithm::Crc64Nvme)
            || checksum_type.as_ref().is_some_and(|it| it.as_str() == ChecksumType::FULL_OBJECT);
        let facts = Facts { wanted: algorithm.map(|it| (it, is_of_the_whole)), ..Facts::default() };
        let (facts, at) = (
            facts.with_headers(kept_headers(&request.headers)?),
            Place { bucket: &bucket, key: &key },
        );
        let id = self.in_bucket(&bucket, |store| Ok(store.begin_upload(at, &facts.stored())?))?;
        Ok(S3Response::new(CreateMultipartUploadOutput {
            bucket: Some(bucket),
            key: Some(key),
            upload_id: Some(id),
            checksum_algorithm,
            checksum_type,
            ..Default::default()
        }))
    }

    pub async fn put_part(
        &self,
        mut request: S3Request<UploadPartInput>,
    ) -> Answer<UploadPartOutput> {
        let body = request.input.body.take();
        let (pieces, facts) = received(&request, body).await?;
        let UploadPartInput { bucket, key, upload_id, part_number, .. } = &request.input;
        let (at, mut pieces) = (Place { bucket, key }, pieces.into_iter().map(Vec::from));
        self.in_bucket(bucket, |store| {
            upload(store, at, upload_id, Some(*part_number))?;
            Ok(store.put_part(at, upload_id, *part_number, &mut pieces, &facts.stored())?)
        })?;
        let output = UploadPartOutput { e_tag: facts.e_tag(), ..Default::default() };
        Ok(S3Response::new(with_checksum!(facts.checksum, output)))
    }

    pub fn copy_part(&self, input: UploadPartCopyInput) -> Answer<UploadPartCopyOutput> {
        let (at, id) = (Place { bucket: &input.bucket, key: &input.key }, &input.upload_id);
        let facts = self.in_bucket(at.bucket, |store| {
            let wanted = Facts::read(&upload(store, at, id, Some(input.part_number))?.facts).wanted;
            let tags = (&input.copy_source_if_match, &input.copy_source_if_none_match);
            let times =
                (&input.copy_source_if_modified_since, &input.copy_source_if_unmodified_since);
            let (_, source, _) = source(store, &input.copy_source, tags, times)?;
            let range = range_to_copy(input.copy_source_range.as_deref(), source.len)?;
            let facts = Facts::of_a_copy(&source, range.clone(), wanted.map(|it| it.0));
            store.put_part(
                at,
                id,
                input.part_number,
                &mut source.pieces(range),
                &facts.stored(),
            )?;
            Ok(facts)
        })?;
        let last_modified = Some(std::time::SystemTime::now().into());
        let result = CopyPartResult { e_tag: facts.e_tag(), last_modified, ..Default::default() };
        let copy_part_result = Some(with_checksum!(facts.checksum, result));
        Ok(S3Response::new(UploadPartCopyOutput { copy_part_result, ..Default::default() }))
    }

    pub fn complete(
        &self,
        request: S3Request<CompleteMultipartUploadInput>,
    ) -> Answer<CompleteMultipartUploadOutput> {
        let S3Request { input, headers, .. } = request;
        let (at, id) = (Place { bucket: &input.bucket, key: &input.key }, &input.upload_id);
        let named = input.multipart_upload.and_then(|it| it.parts).filter(|it| !it.is_empty());
        let named = named.ok_or(s3_error!(MalformedXML))?;
        let facts = self.in_bucket(at.bucket, |store| {
            let Some(upload) = store.upload(at, id) else {
                // A client that has lost the answer may ask again.
                let done = store.find(at, Look::InPassing)?.as_ref().map(Facts::of);
                let done = done.filter(|it| it.upload.as_ref().is_some_and(|it| it.0 == *id));
                return done.ok_or(s3_error!(NoSuchUpload));
            };
            check_write(store, at, &input.if_match, &input.if_none_match)?;
            let parts = chosen(&upload, &named)?;
            let facts = facts_of_the_whole(id, Facts::read(&upload.facts), &parts);
            let checksums = Checksum::sent_in(&headers).into_iter().zip(&facts.checksum);
            checksums.into_iter().try_for_each(|(sent, own)| sent.must_be(own))?;
            store.complete_upload(at, id, &mut joined(&parts), &facts.stored())?;
            Ok(facts)
        })?;
        let kind = |it: &Checksum| match it.is_of_parts() {
            true => ChecksumType::from_static(ChecksumType::COMPOSITE),
            false => ChecksumType::from_static(ChecksumType::FULL_OBJECT),
        };
        let output = CompleteMultipartUploadOutput {
            e_tag: facts.e_tag(),
            checksum_type: facts.checksum.as_ref().map(kind),
            bucket: Some(input.bucket),
            key: Some(input.key),
            ..Default::default()
        };
        Ok(S3Response::new(with_checksum!(facts.checksum, output)))
    }

    pub fn abort(&self, input: AbortMultipartUploadInput) -> Answer<AbortMultipartUploadOutput> {
        let at = Place { bucket: &input.bucket, key: &input.key };
        self.in_bucket(at.bucket, |store| {
            upload(store, at, &input.upload_id, None)?;
            Ok(store.abort_upload(at, &input.upload_id)?)
        })?;
        Ok(S3Response::new(Default::default()))
    }

    pub fn parts(&self, input: ListPartsInput) -> Answer<ListPartsOutput> {
        let at = Place { bucket: &input.bucket, key: &input.key };
        let upload =
            self.in_bucket(at.bucket, |store| upload(store, at, &input.upload_id, None))?;
        let (after, most) =
            (input.part_number_marker.unwrap_or(0), input.max_parts.unwrap_or(1000));
        let mut later = upload.parts.into_iter().filter(|(number, _)| *number > after);
        let parts = Vec::from_iter(later.by_ref().take(most.clamp(0, 1000) as usize).map(
            |(number, part)| {
                let facts = Facts::of(&part);
                let (size, last_modified) = (Some(part.len as i64), Some(part.modified.into()));
                let part = Part {
                    part_number: Some(number),
                    e_tag: facts.e_tag(),
                    size,
                    last_modified,
                    ..Default::default()
                };
                with_checksum!(facts.checksum, part)
            },
        ));
        Ok(S3Response::new(ListPartsOutput {
            is_truncated: Some(later.next().is_some()),
            next_part_number_marker: parts.last().and_then(|it| it.part_number),
            part_number_marker: Some(after),
            max_parts: Some(most),
            parts: Some(parts),
            bucket: Some(input.bucket),
            key: Some(input.key),
            upload_id: Some(input.upload_id),
            ..Default::default()
        }))
    }
}
