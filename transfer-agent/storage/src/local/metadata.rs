//! Owners, ACLs and extended attributes.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd},
};

use nix::unistd;
use rustix::{
    fs::{Gid, Uid, XattrFlags},
    io::Errno,
};
use spanlease_model::{inert, options::MetadataKind};

use super::folder::{Folder, fresh_stat};
use crate::entry::Metadata;

/// For one file's names and values together.
const MAX_XATTRS: usize = 64 << 10;
const ACLS: [&[u8]; 3] = [b"system.posix_acl_access", b"system.posix_acl_default", b"system.nfs4_acl"];

/// No other namespace is read or written, since those can grant privileges.
fn is_asked_for(name: &[u8], kinds: &[MetadataKind]) -> bool {
    (name.starts_with(b"user.") && kinds.contains(&MetadataKind::Xattrs))
        || (ACLS.contains(&name) && kinds.contains(&MetadataKind::Acls))
}

fn names(
    list: impl FnOnce(&mut [u8]) -> rustix::io::Result<usize>,
    kinds: &[MetadataKind],
) -> io::Result<Vec<Vec<u8>>> {
    let mut buffer = vec![0; MAX_XATTRS];
    let len = match list(&mut buffer) {
        Err(Errno::OPNOTSUPP) => 0,
        listed => listed?,
    };
    Ok(buffer[..len].split(|&byte| byte == 0).filter(|name| is_asked_for(name, kinds)).map(Vec::from).collect())
}

pub(super) fn read(folder: &Folder, name: &[u8], kinds: &[MetadataKind]) -> io::Result<Metadata> {
    let stat = kinds.contains(&MetadataKind::Owner).then(|| fresh_stat(folder, name)).transpose()?;
    let mut metadata = Metadata { owner: stat.map(|stat| (stat.stx_uid, stat.stx_gid)), ..Metadata::default() };
    // There is no call that takes a directory and a name, and the file is not to be opened.
    let path = [format!("/proc/self/fd/{}/", folder.as_fd().as_raw_fd()).as_bytes(), name].concat();
    let mut left = MAX_XATTRS;
    for name in names(|buffer| rustix::fs::llistxattr(&path[..], buffer), kinds)? {
        let mut value = vec![0; MAX_XATTRS];
        let len = rustix::fs::lgetxattr(&path[..], &name[..], &mut value[..])?;
        let too_large = || io::Error::other(format!("its extended attributes have more than {MAX_XATTRS} bytes"));
        left = left.checked_sub(name.len() + len).ok_or_else(too_large)?;
        metadata.xattrs.insert(name, value[..len].into());
    }
    Ok(metadata)
}

/// Makes the attributes of these kinds exactly those given, so that an inherited ACL goes too.
pub(super) fn set_xattrs(file: &File, metadata: &Metadata, kinds: &[MetadataKind]) -> io::Result<()> {
    let about =
        |name: &[u8], error: Errno| io::Error::new(error.kind(), format!("its attribute {}: {error}", inert(name)));
    for name in names(|buffer| rustix::fs::flistxattr(file, buffer), kinds)? {
        // An NFSv4 ACL is always there.
        if !metadata.xattrs.contains_key(&name) && name != ACLS[2] {
            rustix::fs::fremovexattr(file, &name[..]).map_err(|error| about(&name, error))?;
        }
    }
    for (name, value) in metadata.xattrs.iter().filter(|(name, _)| is_asked_for(name, kinds)) {
        rustix::fs::fsetxattr(file, &name[..], value, XattrFlags::empty()).map_err(|error| about(name, error))?;
    }
    Ok(())
}

/// The numbers for `USER:GROUP`, or for `USER` and its login group.
pub fn find_owner(text: &str) -> io::Result<(u32, u32)> {
    let (user, group) = text.split_once(':').unwrap_or((text, ""));
    let number = |name: &str| name.parse::<u32>().ok().filter(|number| *number < u32::MAX);
    let unknown = |what: &str, name: &str| {
        io::Error::new(io::ErrorKind::NotFound, format!("this gateway has no {what} {}", inert(name)))
    };
    let account = || {
        let found = number(user).map_or_else(|| unistd::User::from_name(user), |it| unistd::User::from_uid(it.into()));
        found?.ok_or_else(|| unknown("user", user))
    };
    let user = number(user).map_or_else(|| account().map(|it| it.uid.as_raw()), Ok)?;
    let group = match number(group) {
        Some(number) => number,
        None if group.is_empty() => account()?.gid.as_raw(),
        None => unistd::Group::from_name(group)?.ok_or_else(|| unknown("group", group))?.gid.as_raw(),
    };
    Ok((user, group))
}

/// An empty name is `at` itself.
pub(super) fn set_owner(at: impl AsFd, name: &str, metadata: &Metadata, kinds: &[MetadataKind]) -> io::Result<()> {
    let is_given =
        |(user, group): &(u32, u32)| kinds.contains(&MetadataKind::Owner) && ![user, group].contains(&&u32::MAX);
    let Some((user, group)) = metadata.owner.filter(is_given) else { return Ok(()) };
    let flags = rustix::fs::AtFlags::SYMLINK_NOFOLLOW | rustix::fs::AtFlags::EMPTY_PATH;
    rustix::fs::chownat(at, name, Some(Uid::from_raw(user)), Some(Gid::from_raw(group)), flags)
        .map_err(|error| io::Error::new(error.kind(), format!("its owner cannot be set: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attributes_past_the_limit_fail_their_file() {
        // ext4 keeps no more than a block of them.
        let dir = tempfile::tempdir_in("/dev/shm").unwrap();
        let top = File::open(dir.path()).unwrap();
        let folder = Folder::open(top.as_fd(), b".", rustix::fs::stat("/").unwrap()).unwrap();
        let file = folder.create_file(b"file").unwrap();
        let add = |name| rustix::fs::fsetxattr(&file, name, &[1; 40 << 10], XattrFlags::empty());
        if add("user.a") == Err(Errno::OPNOTSUPP) {
            return eprintln!("*** SKIPPED, because tmpfs has no user attributes before Linux 6.6 ***");
        }
        assert_eq!(read(&folder, b"file", &[MetadataKind::Xattrs]).unwrap().xattrs.len(), 1);
        add("user.b").unwrap();
        assert!(read(&folder, b"file", &[MetadataKind::Xattrs]).unwrap_err().to_string().contains("65536 bytes"));
    }
}
