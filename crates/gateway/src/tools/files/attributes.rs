//! Gives a new file the owner, mode and extended attributes of the file that it replaces. An ACL is
//! such an attribute.
//!
//! An attribute that cannot be copied fails the write, since losing it could widen access.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};

use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fremovexattr, fsetxattr};
use rustix::io::Errno;

/// The kernel's bound on one value, and on the list of names.
const MAX_XATTR_BYTES: usize = 64 * 1024;
/// These attributes vouch for the old content, and would not outlast a write in place either.
const BOUND_TO_CONTENT: [&str; 3] = ["security.capability", "security.ima", "security.evm"];
/// The attribute that holds a file's ACL. A new file inherits one from its folder.
const ACL: &str = "system.posix_acl_access";

pub(super) fn copy_attributes(old: &File, new: &File) -> io::Result<()> {
    let metadata = old.metadata()?;
    // Only root can give a file away, but any member of its group can keep the group. So the two
    // are set separately, and the caller reports what could not be kept.
    let _ = fchown(new, None, Some(metadata.gid()));
    let _ = fchown(new, Some(metadata.uid()), None);

    copy_xattrs(old, new)?;
    new.set_permissions(metadata.permissions())
}

fn copy_xattrs(old: &File, new: &File) -> io::Result<()> {
    let names = list_xattrs(old)?;
    let mut has_acl = false;
    for name in names.split(|byte| *byte == 0).map(OsStr::from_bytes) {
        if name == ACL {
            has_acl = true;
        } else if !name.is_empty() && !BOUND_TO_CONTENT.iter().any(|bound| name == *bound) {
            copy_xattr(old, new, name)?;
        }
    }

    // The ACL comes last, since it may take away the right to set the others.
    if has_acl {
        copy_xattr(old, new, OsStr::new(ACL))?;
    } else if read_xattr(new, OsStr::new(ACL)).is_ok() {
        fremovexattr(new, ACL)?;
    }
    Ok(())
}

/// The names of a file's attributes, each followed by a NUL.
fn list_xattrs(file: &File) -> io::Result<Vec<u8>> {
    let mut names = vec![0; MAX_XATTR_BYTES];
    let length = match flistxattr(file, &mut names[..]) {
        Ok(length) => length,
        Err(Errno::NOTSUP) => 0,
        Err(errno) => return Err(errno.into()),
    };
    names.truncate(length);
    Ok(names)
}

fn read_xattr(file: &File, name: &OsStr) -> Result<Vec<u8>, Errno> {
    let mut value = vec![0; MAX_XATTR_BYTES];
    let length = fgetxattr(file, name, &mut value[..])?;
    value.truncate(length);
    Ok(value)
}

fn copy_xattr(old: &File, new: &File, name: &OsStr) -> io::Result<()> {
    let value = read_xattr(old, name).map_err(|errno| copy_error(name, errno))?;

    // A security label is usually the same already, and setting one may need a privilege.
    if read_xattr(new, name).is_ok_and(|current| current == value) {
        return Ok(());
    }
    fsetxattr(new, name, &value, XattrFlags::empty()).map_err(|errno| copy_error(name, errno))
}

fn copy_error(name: &OsStr, errno: Errno) -> io::Error {
    io::Error::other(format!(
        "it was not changed, because its attribute {name:?} could not be kept: {errno}; write it \
         in place with a shell command"
    ))
}
