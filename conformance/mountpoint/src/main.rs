//! `savecheck-mountpoint A B COMMAND...` mounts one general-purpose bucket at the folders A and B,
//! with overwriting and deleting allowed, for as long as the command runs.

use std::process::{Command, ExitCode};
use std::sync::Arc;

use anyhow::{Result, bail};
use futures::executor::ThreadPool;
use mountpoint_s3_client::mock_client::MockClient;
use mountpoint_s3_fs::fuse::S3FuseFilesystem;
use mountpoint_s3_fs::fuse::config::{FuseOptions, FuseSessionConfig, MountPoint};
use mountpoint_s3_fs::fuse::session::FuseSession;
use mountpoint_s3_fs::memory::{CandidateSize, PagedPool};
use mountpoint_s3_fs::prefetch::Prefetcher;
use mountpoint_s3_fs::s3::{Bucket, Prefix, S3Path};
use mountpoint_s3_fs::{Runtime, S3Filesystem, S3FilesystemConfig, Superblock, SuperblockConfig};

const BUCKET: &str = "checkpoints";
const PART: usize = 1 << 20;

fn mount(client: &Arc<MockClient>, folder: &str) -> Result<FuseSession> {
    let config =
        S3FilesystemConfig { allow_overwrite: true, allow_delete: true, ..Default::default() };
    let superblock = Superblock::new(
        client.clone(),
        S3Path::new(Bucket::new(BUCKET)?, Prefix::empty()),
        SuperblockConfig {
            cache_config: config.cache_config.clone(),
            s3_personality: config.s3_personality,
        },
    );
    let filesystem = S3Filesystem::new(
        client.clone(),
        Prefetcher::default_builder(client.clone()),
        PagedPool::config()
            .with_candidate_sizes([CandidateSize::new(PART)])
            .with_no_memory_limit()
            .build(),
        Runtime::new(ThreadPool::builder().pool_size(2).create()?),
        superblock,
        config,
    );
    // With one thread, the late end of an upload comes before the next call on that mount.
    let session = FuseSessionConfig::new(MountPoint::new(folder)?, FuseOptions::default(), 1)?;
    FuseSession::new(S3FuseFilesystem::new(filesystem, None), session)
}

fn main() -> Result<ExitCode> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [first, second, program, rest @ ..] = &arguments[..] else {
        bail!("usage: savecheck-mountpoint FOLDER FOLDER COMMAND...");
    };
    let client = MockClient::config()
        .bucket(BUCKET)
        .part_size(PART)
        .enable_backpressure(true)
        .initial_read_window_size(PART)
        .enable_rename(false)
        .build();
    let client = Arc::new(client);
    let sessions = [mount(&client, first)?, mount(&client, second)?];
    let status = Command::new(program).args(rest).status()?;
    for session in sessions {
        session.shutdown_fn()();
        session.join()?;
    }
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
