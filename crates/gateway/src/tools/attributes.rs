//! Gives a new file the owner, mode and extended attributes of the one that it replaces. ACLs are such attributes.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};

use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fremovexattr, fsetxattr};
use rustix::io::Errno;

/// The kernel's bound on one value, and on the list of names.
const MAX_BYTES: usize = 64 * 1024;
/// These vouch for the old content, and would not outlast a write in place either.
const BOUND_TO_CONTENT: [&str; 3] = ["security.capability", "security.ima", "security.evm"];
/// A new file inherits this from its folder.
const ACL: &str = "system.posix_acl_access";

pub fn copy(old: &File, new: &File) -> io::Result<()> {
    let about = old.metadata()?;
    // Only root can give a file away, but any member of its group can keep that. The tools report what was not kept.
    let _ = fchown(new, None, Some(about.gid()));
    let _ = fchown(new, Some(about.uid()), None);

    let names = names_of(old)?;
    let names: Vec<&OsStr> = names
        .split(|byte| *byte == 0)
        .map(OsStr::from_bytes)
        .collect();
    for name in &names {
        let is_skipped =
            name.is_empty() || *name == ACL || BOUND_TO_CONTENT.iter().any(|bound| name == bound);
        if !is_skipped {
            copy_one(old, new, name)?;
        }
    }
    // The ACL comes last, since it may take away the right to set the others.
    if names.contains(&OsStr::new(ACL)) {
        copy_one(old, new, OsStr::new(ACL))?;
    } else if value_of(new, OsStr::new(ACL)).is_ok() {
        fremovexattr(new, ACL)?;
    }
    new.set_permissions(about.permissions())
}

/// Each name ends in a NUL.
fn names_of(file: &File) -> io::Result<Vec<u8>> {
    let mut names = vec![0; MAX_BYTES];
    let length = match flistxattr(file, &mut names[..]) {
        Err(Errno::NOTSUP) => 0,
        listed => listed?,
    };
    names.truncate(length);
    Ok(names)
}

fn value_of(file: &File, name: &OsStr) -> Result<Vec<u8>, Errno> {
    let mut value = vec![0; MAX_BYTES];
    let length = fgetxattr(file, name, &mut value[..])?;
    value.truncate(length);
    Ok(value)
}

fn copy_one(old: &File, new: &File, name: &OsStr) -> io::Result<()> {
    let lost = |errno: Errno| {
        io::Error::other(format!(
            "it was not changed, because its attribute {name:?} could not be kept: {errno}; write it in place with a shell command"
        ))
    };
    let value = value_of(old, name).map_err(lost)?;
    // A security label is usually the same already, and setting one may need a privilege.
    if value_of(new, name).as_ref() != Ok(&value) {
        fsetxattr(new, name, &value, XattrFlags::empty()).map_err(lost)?;
    }
    Ok(())
}
