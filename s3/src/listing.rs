//! Listings of keys and of unfinished uploads, a page at a time.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use s3s::dto::*;
use s3s::{S3Response, S3Result, s3_error};

use crate::facts::Facts;
use crate::service::{Answer, Service};
use crate::store::Place;

const MOST_IN_A_PAGE: i32 = 1000;
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'*');

struct Query<'a> {
    bucket: &'a str,
    prefix: &'a str,
    delimiter: Option<&'a str>,
    most: i32,
    is_encoded: bool,
}

struct Page {
    contents: Vec<Object>,
    prefixes: Vec<CommonPrefix>,
    /// The last name, if more follow.
    next: Option<String>,
}

impl<'a> Query<'a> {
    fn new(
        bucket: &'a str,
        (prefix, delimiter): (&'a Option<String>, &'a Option<String>),
        most: Option<i32>,
        encoding: &Option<EncodingType>,
    ) -> S3Result<Self> {
        let most = Some(most.unwrap_or(MOST_IN_A_PAGE)).filter(|it| *it >= 0);
        Ok(Self {
            bucket,
            prefix: prefix.as_deref().unwrap_or_default(),
            delimiter: delimiter.as_deref().filter(|it| !it.is_empty()),
            most: most.ok_or(s3_error!(InvalidArgument))?,
            is_encoded: encoding.is_some(),
        })
    }

    fn shown(&self, name: &str) -> Option<String> {
        Some(if self.is_encoded {
            utf8_percent_encode(name, ESCAPED).to_string()
        } else {
            name.into()
        })
    }

    /// The common prefix that stands for `key`, if one does.
    fn rolled_up<'k>(&self, key: &'k str) -> Option<&'k str> {
        let (start, delimiter) = (self.prefix.len(), self.delimiter?);
        Some(&key[..start + key[start..].find(delimiter)? + delimiter.len()])
    }
}

impl Service {
    fn page(&self, query: &Query, after: &str) -> S3Result<Page> {
        let (keys, most) = self.in_bucket(query.bucket, |store| {
            let prefix = Place { bucket: query.bucket, key: query.prefix };
            Ok((store.list(prefix, query.delimiter == Some("/"))?, store.most_in_a_page()))
        })?;
        let named = keys.iter().map(|(key, object)| match query.rolled_up(key) {
            Some(prefix) => (prefix, None),
            None => (&**key, Some(object)),
        });
        let mut later = BTreeMap::from_iter(named).into_iter().filter(|(name, _)| *name > after);
        let mut page = Page { contents: Vec::new(), prefixes: Vec::new(), next: None };
        for (name, object) in later.by_ref().take(most.min(query.most.min(MOST_IN_A_PAGE) as usize))
        {
            match object {
                Some(object) => page.contents.push(Object {
                    key: query.shown(name),
                    e_tag: Facts::of(object).e_tag(),
                    size: Some(object.len as i64),
                    last_modified: Some(object.modified.into()),
                    storage_class: Some(ObjectStorageClass::from_static(
                        ObjectStorageClass::STANDARD,
                    )),
                    ..Default::default()
                }),
                None => page.prefixes.push(CommonPrefix { prefix: query.shown(name) }),
            }
            page.next = Some(name.into());
        }
        Ok(Page { next: later.next().and(page.next), ..page })
    }

    pub fn list(&self, input: ListObjectsV2Input) -> Answer<ListObjectsV2Output> {
        let names = (&input.prefix, &input.delimiter);
        let query = Query::new(&input.bucket, names, input.max_keys, &input.encoding_type)?;
        let token = input.continuation_token.as_deref().filter(|it| !it.is_empty());
        let token = token.map(|it| String::from_utf8(hex_simd::decode_to_vec(it).ok()?).ok());
        let after = token.map(|it| it.ok_or(s3_error!(InvalidArgument))).transpose()?;
        let page =
            self.page(&query, after.as_ref().or(input.start_after.as_ref()).map_or("", |it| it))?;
        Ok(S3Response::new(ListObjectsV2Output {
            prefix: query.shown(query.prefix),
            delimiter: query.delimiter.and_then(|it| query.shown(it)),
            start_after: input.start_after.as_ref().and_then(|it| query.shown(it)),
            max_keys: Some(query.most),
            key_count: Some((page.contents.len() + page.prefixes.len()) as i32),
            is_truncated: Some(page.next.is_some()),
            next_continuation_token: page.next.map(|it| crate::checksum::hex(it.as_bytes())),
            contents: Some(page.contents),
            common_prefixes: Some(page.prefixes),
            continuation_token: input.continuation_token,
            encoding_type: input.encoding_type,
            name: Some(input.bucket),
            ..Default::default()
        }))
    }

    pub fn list_as_of_old(&self, input: ListObjectsInput) -> Answer<ListObjectsOutput> {
        let names = (&input.prefix, &input.delimiter);
        let query = Query::new(&input.bucket, names, input.max_keys, &input.encoding_type)?;
        let after = input.marker.as_deref().unwrap_or_default();
        let page = self.page(&query, after)?;
        Ok(S3Response::new(ListObjectsOutput {
            // S3 does not encode this one.
            prefix: Some(query.prefix.into()),
            delimiter: query.delimiter.and_then(|it| query.shown(it)),
            marker: query.shown(after),
            max_keys: Some(query.most),
            is_truncated: Some(page.next.is_some()),
            next_marker: query.delimiter.and(page.next).and_then(|it| query.shown(&it)),
            contents: Some(page.contents),
            common_prefixes: Some(page.prefixes),
            encoding_type: input.encoding_type,
            name: Some(input.bucket),
            ..Default::default()
        }))
    }

    pub fn list_uploads(
        &self,
        input: ListMultipartUploadsInput,
    ) -> Answer<ListMultipartUploadsOutput> {
        let names = (&input.prefix, &input.delimiter);
        let query = Query::new(&input.bucket, names, input.max_uploads, &input.encoding_type)?;
        let mut all = self.in_bucket(query.bucket, |store| Ok(store.uploads(query.bucket)))?;
        all.retain(|(key, ..)| key.starts_with(query.prefix));
        all.sort();
        let (marker, id) =
            (input.key_marker.as_deref().unwrap_or_default(), &input.upload_id_marker);
        let marked = all.iter().position(|it| it.0 == marker && Some(&it.2) == id.as_ref());
        let later = &all[marked.map_or(all.partition_point(|it| &*it.0 <= marker), |at| at + 1)..];
        let page = &later[..later.len().min(query.most.min(MOST_IN_A_PAGE) as usize)];
        let mut prefixes = Vec::from_iter(page.iter().filter_map(|it| query.rolled_up(&it.0)));
        prefixes.dedup();
        let uploads =
            page.iter().filter(|it| query.rolled_up(&it.0).is_none()).map(|(key, begun, id)| {
                let (key, initiated) = (query.shown(key), Some((*begun).into()));
                MultipartUpload {
                    key,
                    initiated,
                    upload_id: Some(id.clone()),
                    ..Default::default()
                }
            });
        Ok(S3Response::new(ListMultipartUploadsOutput {
            uploads: Some(uploads.collect()),
            common_prefixes: Some(
                prefixes.iter().map(|it| CommonPrefix { prefix: query.shown(it) }).collect(),
            ),
            is_truncated: Some(page.len() < later.len()),
            next_key_marker: page.last().and_then(|it| query.shown(&it.0)),
            next_upload_id_marker: page.last().map(|it| it.2.clone()),
            max_uploads: Some(query.most),
            prefix: query.shown(query.prefix),
            bucket: Some(input.bucket.clone()),
            encoding_type: input.encoding_type.clone(),
            ..Default::default()
        }))
    }
}
