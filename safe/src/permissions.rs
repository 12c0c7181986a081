//! Gives what was written anew the permissions that writing in place would have kept.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use crate::disk::{children, kind_of};
use crate::error::{is_refusal, refusal};

const ACLS: [&str; 2] = ["system.posix_acl_access", "system.posix_acl_default"];

/// Only root gives files away, and exFAT or a bucket has no modes.
fn where_possible(done: io::Result<()>) -> io::Result<()> {
    done.or_else(|error| if is_refusal(&error) { Ok(()) } else { Err(error) })
}

pub fn make_private(folder: &Path) -> io::Result<()> {
    let mode = folder.metadata()?.mode() & 0o7700;
    where_possible(fs::set_permissions(folder, Permissions::from_mode(mode)))
}

pub fn copy(old: &Path, new: &Path) -> io::Result<()> {
    let (wanted, found) = (old.metadata()?, new.metadata()?);
    if wanted.gid() != found.gid() {
        where_possible(chown(new, None, Some(wanted.gid())))?;
    }
    if wanted.uid() != found.uid() {
        where_possible(chown(new, Some(wanted.uid()), None))?;
    }
    for name in ACLS {
        let acl = xattr::get_deref(old, name);
        where_possible(acl.and_then(|acl| acl.map_or(Ok(()), |acl| xattr::set(new, name, &acl))))?;
    }
    if wanted.mode() != found.mode() {
        where_possible(fs::set_permissions(new, wanted.permissions()))?;
    }
    Ok(())
}

/// For `new` and all below it. It refuses to put a file in a folder's place, or the reverse.
pub fn inherit(new: &Path, old: &Path) -> io::Result<()> {
    if kind_of(old)?.is_none() {
        return Ok(());
    }
    let written = new.symlink_metadata()?;
    if written.is_dir() != old.symlink_metadata()?.is_dir() {
        return Err(refusal(format!("of {old:?} and what is to replace it, only one is a folder")));
    }
    if written.is_dir() {
        children(new)?.iter().try_for_each(|name| inherit(&new.join(name), &old.join(name)))?;
    }
    match if written.is_symlink() { Ok(()) } else { copy(old, new) } {
        // A rival has replaced it meanwhile.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        copied => copied,
    }
}
