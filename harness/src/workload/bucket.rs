//! Which bucket a workload gets, and what to say if it has looked for another.

use super::FOLDER;
use super::needs::Needs;
use crate::containment::Outside;
use crate::disk::keys::Address;
use crate::error::{Result, refuse};
use crate::scenario::{Options, Tmpdir};
use crate::wording::Wording;

const USUAL: &str = "s3://savecheck/checkpoint";
/// What the error of a client has in it: a URL, Amazon's host, or the name of a library.
const SIGNS_OF_A_CLIENT: [&str; 6] =
    [Address::SCHEME, "amazonaws.com", "botocore", "s3fs", "AWS Error", "S3Exception"];

/// `None` unless the model is a bucket with a URL.
pub fn address(options: &Options, needs: &Needs) -> Result<Option<Address>> {
    let at = needs.at.as_deref();
    match (options.model.capabilities().has_url, at.unwrap_or(USUAL)) {
        (false, url) if at.is_some() && url.starts_with(Address::SCHEME) => {
            refuse(format!("--at {url} is a bucket, which needs --model s3"))
        }
        (false, _) => Ok(None),
        _ if needs.a_path || options.tmpdir == Tmpdir::Inside => refuse(
            "under the model s3 the folder is a URL, so `moved`, `chdir` into it and `tmpdir` inside it cannot be given",
        ),
        (true, url) => Address::parse(url, FOLDER).map_or_else(
            || refuse(format!("under the model s3, --at must be s3://BUCKET/PREFIX with a valid bucket name, and not {url}")),
            |address| Ok(Some(address)),
        ),
    }
}

/// For a workload that has failed without any fault, and has `said` this.
pub fn advice(
    own: Option<&Address>,
    said: &str,
    outside: &Outside,
    wording: Wording,
) -> Option<String> {
    let model = wording.setting("model");
    match own.map(Address::url) {
        Some(url) if outside.has_refused_addresses() => Some(format!(
            "If that was for {url}, its client ignores AWS_ENDPOINT_URL, where savecheck serves that bucket: pass the variable's value to the client as its endpoint."
        )),
        Some(url) => Some(format!(
            "Only the keys below {url} are under test, and no other bucket is there. For a job that has another built in, give --at s3://BUCKET/PREFIX."
        )),
        None => SIGNS_OF_A_CLIENT.iter().any(|sign| said.contains(sign)).then(|| format!(
            "It seems to use a bucket by its s3:// URL. Set {model} to s3, and savecheck serves one. For a job that has its URL built in, also give --at s3://BUCKET/PREFIX."
        )),
    }
}
