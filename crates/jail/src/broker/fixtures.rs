//! Fixtures: keys in test folders that are as someone outside a jail committed them.
//!
//! Only a file that would otherwise be refused or masked is asked about, so an ordinary open pays
//! nothing for this.

use std::os::fd::OwnedFd;
use std::path::Path;

use ignore::WalkBuilder;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use ravenclaws_policy::profiles::FIXTURES;
use ravenclaws_provenance::{MAX_FILE_BYTES, becomes_test_file, is_test_file, may_be_fixture};

use super::caller::CallingThread;
use super::git::read_file;
use super::hidden::is_archiver;
use super::operation::FinalLink;
use super::policy::{ANY_FILE, JailPolicy, path_for_report};
use super::resolve::{ResolvedPath, resolve_for_helper};
use super::settings::Settings;
use super::stand_in;
use crate::spec::Violation;

/// How many names of a directory that moves into a test folder are searched for keys.
const MAX_SEARCHED_NAMES: usize = 200_000;

/// The content of `target`, if it is a fixture that the jail may read.
pub fn fixture_content(policy: &JailPolicy, target: &ResolvedPath) -> Option<Vec<u8>> {
    let rules = &policy.rules;
    if !target.is_regular_file()
        || !may_be_fixture(&target.path)
        || !rules.paths.is_readable_unguarded(&target.path)
    {
        return None;
    }
    let content = read_file(target, MAX_FILE_BYTES).ok()?;
    rules
        .provenance
        .is_fixture(&target.path, &content)
        .then_some(content)
}

/// What the caller is to read for `target`, if that is a fixture.
///
/// A copy stays as it is if the user puts a real key in the file. But `cp` insists on the very inode
/// that it found by name, so programs like it get that.
pub fn open_fixture(
    policy: &JailPolicy,
    caller: CallingThread,
    target: &ResolvedPath,
) -> nix::Result<Option<OwnedFd>> {
    let Some(content) = fixture_content(policy, target) else {
        return Ok(None);
    };
    if is_archiver(caller) {
        return target
            .open(OFlag::O_RDONLY | OFlag::O_NONBLOCK, Mode::empty())
            .map(Some);
    }
    stand_in::imitating(target, &content).map(Some)
}

/// Refuses to bring a key into a test folder, where the user's next commit would make it a fixture.
pub fn require_no_key_enters_tests(
    policy: &JailPolicy,
    from: &ResolvedPath,
    to: &Path,
) -> nix::Result<()> {
    let key = if from.is_directory() {
        if !becomes_test_file(&from.path.join(ANY_FILE), &to.join(ANY_FILE)) {
            return Ok(());
        }
        let mut walk = WalkBuilder::new(&from.path)
            .standard_filters(false)
            .build()
            .enumerate();
        walk.find_map(|(count, entry)| match entry {
            Ok(entry) if count < MAX_SEARCHED_NAMES => {
                holds_key(policy, entry.path()).then(|| entry.into_path())
            }
            // What cannot be searched may hold a key.
            _ => Some(from.path.clone()),
        })
    } else {
        let is_key = may_be_fixture(to)
            && becomes_test_file(&from.path, to)
            && holds_key(policy, &from.path);
        is_key.then(|| from.path.clone())
    };

    let Some(key) = key else {
        return Ok(());
    };
    policy.report(Violation::KeyIntoTests {
        path: path_for_report(&key),
    });
    Err(Errno::EACCES)
}

fn holds_key(policy: &JailPolicy, path: &Path) -> bool {
    if !FIXTURES.is_key(path) || is_test_file(path) {
        return false;
    }
    if policy.is_secret(path) {
        return true;
    }
    let file = resolve_for_helper(&policy.rules, path, FinalLink::NoFollow);
    !matches!(
        file.and_then(|file| Settings::read(policy, &file)),
        Ok(None)
    )
}
