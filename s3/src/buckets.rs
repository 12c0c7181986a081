//! The requests about buckets themselves, which clients make before they save.

use std::time::UNIX_EPOCH;

use s3s::dto::*;
use s3s::{S3Response, s3_error};

use crate::service::{Answer, Service};
use crate::store::Place;

impl Service {
    pub fn all_buckets(&self) -> Answer<ListBucketsOutput> {
        let bucket = |name| Bucket {
            name: Some(name),
            creation_date: Some(UNIX_EPOCH.into()),
            bucket_region: None,
        };
        let buckets =
            self.with_store(|store| Ok(store.buckets().into_iter().map(bucket).collect()))?;
        Ok(S3Response::new(ListBucketsOutput { buckets: Some(buckets), ..Default::default() }))
    }

    /// As in us-east-1, making one that is there succeeds.
    pub fn make_bucket(&self, name: &str) -> Answer<CreateBucketOutput> {
        self.with_store(|store| match store.has_bucket(name) {
            true => Ok(()),
            false => Ok(store.make_bucket(name)?),
        })?;
        Ok(S3Response::new(Default::default()))
    }

    pub fn remove_bucket(&self, bucket: &str) -> Answer<DeleteBucketOutput> {
        self.in_bucket(bucket, |store| match store.list(Place { bucket, key: "" }, true)?[..] {
            [] => Ok(store.remove_bucket(bucket)?),
            _ => Err(s3_error!(BucketNotEmpty)),
        })?;
        Ok(S3Response::new(Default::default()))
    }

    /// For a setting that no bucket here has.
    pub fn nothing_set<T: Default>(&self, bucket: &str) -> Answer<T> {
        self.in_bucket(bucket, |_| Ok(S3Response::new(T::default())))
    }
}
