//! Answers S3 requests from a [`Store`]. `s3s` speaks the protocol, and this crate has S3's rules
//! for conditions, ranges, checksums, listings and multipart uploads.

mod buckets;
mod checksum;
mod conditions;
mod facts;
mod listing;
mod objects;
mod service;
mod store;
mod uploads;

pub use service::{ACCESS_KEY, SECRET_KEY, serve};
pub use store::{Client, Fault, Look, Object, Pieces, Place, Store, Upload};
