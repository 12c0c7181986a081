//! What the protocol needs of its storage.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use s3s::{S3Error, S3ErrorCode, s3_error};

const PIECE: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub bucket: &'a str,
    pub key: &'a str,
}

#[derive(Clone)]
pub struct Object {
    pub len: u64,
    pub modified: SystemTime,
    /// As they were put, and whether the bytes still are.
    pub facts: Arc<[u8]>,
    pub is_intact: bool,
    pub read: Arc<dyn Fn(Range<u64>) -> Vec<u8> + Send + Sync>,
}

pub struct Upload {
    pub facts: Arc<[u8]>,
    pub parts: BTreeMap<i32, Object>,
}

/// Why an object is looked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Look {
    /// In the course of a request about something else.
    InPassing,
    Head,
    Get,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Refused,
    OverQuota,
    /// The request has taken effect.
    AnswerLost,
}

pub type Pieces<'a> = &'a mut dyn Iterator<Item = Vec<u8>>;
type Result<T = ()> = std::result::Result<T, Fault>;

/// The buckets, while one request has them to itself.
pub trait Store {
    fn buckets(&mut self) -> Vec<String>;
    fn has_bucket(&mut self, name: &str) -> bool;
    fn make_bucket(&mut self, name: &str) -> Result;
    fn remove_bucket(&mut self, name: &str) -> Result;

    fn find(&mut self, at: Place, look: Look) -> Result<Option<Object>>;
    fn put(&mut self, at: Place, body: Pieces, facts: &[u8]) -> Result;
    fn remove(&mut self, at: Place) -> Result;
    /// In any order. If `is_shallow`, one key may stand for all that have the same folder below `prefix`.
    fn list(&mut self, prefix: Place, is_shallow: bool) -> Result<Vec<(String, Object)>>;
    fn most_in_a_page(&self) -> usize;

    /// Returns the upload's id.
    fn begin_upload(&mut self, at: Place, facts: &[u8]) -> Result<String>;
    fn upload(&mut self, at: Place, id: &str) -> Option<Upload>;
    fn put_part(&mut self, at: Place, id: &str, number: i32, body: Pieces, facts: &[u8]) -> Result;
    /// Puts the object, and ends the upload.
    fn complete_upload(&mut self, at: Place, id: &str, body: Pieces, facts: &[u8]) -> Result;
    fn abort_upload(&mut self, at: Place, id: &str) -> Result;
    /// Each key, with the time and the id of its upload.
    fn uploads(&mut self, bucket: &str) -> Vec<(String, SystemTime, String)>;
}

/// Whoever is at the other end of a connection.
pub trait Client: Send + Sync + 'static {
    /// Waits for the client's turn. It does not call `request` if the client is gone by then.
    fn with_store(&self, request: &mut dyn FnMut(&mut dyn Store));
    /// It has asked for something that is not modelled, such as `PutObjectTagging`.
    fn wants(&self, unsupported: &str);
}

impl Object {
    pub(crate) fn pieces(&self, range: Range<u64>) -> impl Iterator<Item = Vec<u8>> + use<> {
        let (read, end) = (self.read.clone(), range.end);
        range.step_by(PIECE as usize).map(move |start| read(start..end.min(start + PIECE)))
    }
}

impl From<Fault> for S3Error {
    /// No client tries a 403 again, so none waits.
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused => s3_error!(AccessDenied, "Access Denied"),
            Fault::AnswerLost => s3_error!(InternalError, "The answer was lost"),
            Fault::OverQuota => {
                let code = S3ErrorCode::Custom("QuotaExceeded".into());
                let mut error = Self::with_message(code, "The bucket's quota is used up");
                error.set_status_code(hyper::StatusCode::FORBIDDEN);
                error
            }
        }
    }
}
