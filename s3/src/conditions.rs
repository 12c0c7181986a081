//! `If-Match` and its like.

use std::time::{Duration, UNIX_EPOCH};

use s3s::dto::{ETagCondition, Timestamp};
use s3s::{S3Result, s3_error};

use crate::facts::Facts;
use crate::store::{Look, Object, Place, Store};

pub type Tag<'a> = &'a Option<ETagCondition>;

fn matches(condition: &ETagCondition, facts: &Facts) -> bool {
    condition.as_etag().is_none_or(|it| it.value() == facts.etag)
}

/// `times` are the moment that it must have been modified after, and the one that it must not.
pub fn check_read(
    object: &Object,
    facts: &Facts,
    (must_match, must_not): (Tag, Tag),
    times: (&Option<Timestamp>, &Option<Timestamp>),
) -> S3Result {
    // A header has whole seconds.
    let seconds = object.modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let modified = Timestamp::from(UNIX_EPOCH + Duration::from_secs(seconds));
    let is_as_known = must_match.as_ref().map(|it| matches(it, facts));
    let is_unchanged = must_not.as_ref().map(|it| matches(it, facts));
    if is_as_known.or(times.1.as_ref().map(|it| modified <= *it)) == Some(false) {
        Err(s3_error!(PreconditionFailed))
    } else if is_unchanged.or(times.0.as_ref().map(|it| modified <= *it)) == Some(true) {
        let mut error = s3_error!(NotModified);
        let etag = facts.e_tag().and_then(|it| it.to_http_header().ok());
        error.set_headers(etag.map(|it| (hyper::header::ETAG, it)).into_iter().collect());
        Err(error)
    } else {
        Ok(())
    }
}

pub fn check_write(store: &mut dyn Store, at: Place, must_match: Tag, must_not: Tag) -> S3Result {
    if must_match.is_none() && must_not.is_none() {
        return Ok(());
    }
    let Some(facts) = store.find(at, Look::InPassing)?.as_ref().map(Facts::of) else {
        return must_match.as_ref().map_or(Ok(()), |_| Err(s3_error!(NoSuchKey)));
    };
    let holds = must_match.as_ref().is_none_or(|it| matches(it, &facts))
        && !must_not.as_ref().is_some_and(|it| matches(it, &facts));
    if holds { Ok(()) } else { Err(s3_error!(PreconditionFailed)) }
}
