//! Saves and jobs that go to `s3://`.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::Path;

use crate::support::jobs::causes;
use crate::support::*;

const SOURCE: &str = include_str!("../support/workloads/bucket.py");

fn saver(habits: &str, flags: &str) -> Done {
    let env = [("HABITS", habits), ("AWS_ACCESS_KEY_ID", "real"), ("AWS_PROFILE", "team")];
    Lab::new().python(SOURCE, &env, &format!("--model s3 --depth quick {flags}"))
}

fn job(habits: &str, flags: &str, url: &str) -> Done {
    let lab = Lab::new();
    lab.write("job.py", SOURCE);
    let mut call = lab.command(SAVECHECK);
    call.args(["job", "--result", "final", "--depth", "quick"]).args(flags.split_whitespace());
    lab.finish(call.args(["--", interpreter(), "job.py", url]).env("HABITS", habits))
}

#[track_caller]
fn fails(done: Done, cause: &str) -> Done {
    let done = done.exits(1);
    assert_eq!(causes(&done), [cause], "{}", done.stdout);
    done
}

#[test]
fn a_sound_saver_passes_without_the_families_that_cannot_happen() {
    if lacks_python() {
        return;
    }
    let done = saver("", "").exits(0).holds("honest/error atomic/kill atomic/concurrent");
    let families = done.scenario()["families"].as_array().unwrap();
    assert!(families.iter().all(|it| it["fault"] != "power" && it["fault"] != "enospc"));
    saver("", "--faults power").exits(2).says("can happen to a bucket");
}

#[test]
fn it_needs_no_fuse() {
    if lacks_python() || lacks("ptrace", works("ptrace without namespaces")) {
        return;
    }
    let flags = "--backend ptrace --faults kill,error,concurrent";
    saver("", flags).exits(0).holds("atomic/concurrent");
    fails(saver("one-prefix", flags), "not-committed-together");
}

#[test]
fn two_objects_are_not_replaced_together_and_the_fix_needs_no_rename() {
    if lacks_python() {
        return;
    }
    for family in ["kill", "concurrent"] {
        let done = saver("one-prefix", &format!("--faults {family}"));
        let done = fails(done, "not-committed-together").says("under a new prefix");
        assert!(!done.stdout.contains("rename") && !done.stdout.contains('␂'), "{}", done.stdout);
    }
    fails(saver("deletes-first", "--faults kill"), "deleted-before-saving").says("delete latest");
}

#[test]
fn an_upload_that_is_completed_after_an_exception_is_published_short() {
    if lacks_python() {
        return;
    }
    saver("in-parts", "--faults error,kill --max-trials 12").exits(0);
    let done = saver("in-parts one-prefix always-completes", "--faults error").exits(1);
    assert!(causes(&done).contains(&"published-on-interrupt"), "{}", done.stdout);
    done.says("put part 2 of only/model fails with 403");
}

#[test]
fn a_load_that_reads_one_page_of_a_listing_fails() {
    if lacks_python() {
        return;
    }
    fails(saver("one-page", "--faults kill"), "unpaged-listing");
}

#[test]
fn a_job_must_not_prune_after_a_refused_upload() {
    if lacks_python() {
        return;
    }
    let (url, flags) = ("s3://team-bucket/run", "--model s3 --faults error,kill");
    job("", &format!("{flags} --at {url}"), url).exits(0);
    fails(job("only-logs", flags, "{dir}"), "swallowed-error").says("goes on to delete");
}

#[test]
fn what_the_bucket_cannot_judge_is_named() {
    if lacks_python() {
        return;
    }
    let url = "s3://team-bucket/run";
    saver("tags", "").exits(3).says("GetObjectTagging");
    saver("own-endpoint", "").exits(2).says("ignores AWS_ENDPOINT_URL");
    job("", "--model s3", url).exits(2).says("--at s3://BUCKET/PREFIX");
    job("", "", url).exits(2).says("--model to s3");
    job("", &format!("--at {url}"), url).exits(2).says("needs --model s3");
}

/// One unsigned request, for the Rust API.
fn request(method: &str, url: &Path, body: &[u8]) -> io::Result<Vec<u8>> {
    let endpoint = std::env::var("AWS_ENDPOINT_URL").unwrap().replace("http://", "");
    let (mut stream, mut answer) = (TcpStream::connect(endpoint)?, Vec::new());
    let path = url.to_string_lossy().replace("s3:/", "");
    write!(stream, "{method} {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len())?;
    stream.write_all(body).and_then(|()| stream.read_to_end(&mut answer))?;
    let head = answer.windows(4).position(|it| it == b"\r\n\r\n").map(|end| end + 4);
    let head = head.filter(|_| answer[9] == b'2').ok_or(io::ErrorKind::Other)?;
    Ok(answer.split_off(head))
}

#[test]
fn the_rust_api_finds_a_refusal_that_is_ignored() {
    use savecheck::{Family, Guarantee, Model};
    savecheck::check(
        |dir, _, payload| {
            request("PUT", &dir.join("model"), payload).map(drop).or(io::Result::Ok(()))
        },
        |dir| request("GET", &dir.join("model"), &[]),
    )
    .model(Model::S3)
    .faults([Family::Error, Family::Kill, Family::Power])
    .known_broken(Guarantee::Honest, [Family::Error])
    .cases(2)
    .run();
}
