//! Installs the package of a server that a launcher such as `npx` or `uvx` would start. The
//! installer runs in a jail of its own, and is decided and recorded like the server.

use std::fs::File;
use std::io;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::supervisor::{Interrupt, first_line};
use super::{ServerInPolicy, SupervisedServer};
use crate::plan::{InstalledPackage, JailOwner, PackageStore};
use crate::upstream::{RestartPolicy, ServerExit};

const LOCK_POLL: Duration = Duration::from_millis(100);

fn failed(why: impl Into<String>) -> ServerExit {
    ServerExit::new(why.into(), RestartPolicy::IfItHasWorked)
}

fn unusable_cache(error: io::Error) -> ServerExit {
    failed(format!(
        "its package cannot be kept in the cache folder: {error}"
    ))
}

/// Work on a whole installation takes too long for the thread that serves calls.
async fn in_background<T: Send + 'static>(
    store: &PackageStore,
    work: impl FnOnce(&PackageStore) -> T + Send + 'static,
) -> Result<T, ServerExit> {
    let store = store.clone();
    let done = tokio::task::spawn_blocking(move || work(&store)).await;
    done.map_err(|error| unusable_cache(error.into()))
}

fn is_fresh(installed: Option<&InstalledPackage>) -> bool {
    installed.is_some_and(|installed| installed.is_fresh)
}

/// The installation from which a server is to run. It is made or updated first, if that is due.
/// Returns `None` for a server that has no launcher.
pub(super) async fn install(
    server: &SupervisedServer,
    in_policy: &ServerInPolicy,
    interrupt: &Interrupt,
) -> Result<Option<InstalledPackage>, ServerExit> {
    let planner = &in_policy.launcher.planner;
    let Some(store) = planner.package_store(in_policy.id) else {
        return Ok(None);
    };
    let installed = in_background(&store, PackageStore::installed).await?;
    if is_fresh(installed.as_ref()) {
        return Ok(installed);
    }
    drop(installed);

    planner
        .prepare_private_folders(JailOwner::Installer(in_policy.id))
        .map_err(unusable_cache)?;
    let _lock = lock_for_install(&store, planner.config.limits.timeout(), interrupt).await?;
    // Another instance may have installed it while this one waited for the lock.
    let earlier = in_background(&store, PackageStore::installed).await?;
    if is_fresh(earlier.as_ref()) {
        return Ok(earlier);
    }

    let installed = match run_installer(server, in_policy, &store, interrupt).await {
        Ok(installed) => {
            // The earlier installation's lock would keep it from being swept.
            drop(earlier);
            Ok(Some(installed))
        }
        Err(ended) if ended.next == RestartPolicy::AfterResume => Err(ended),
        // Without a network, an earlier installation will do.
        Err(_) if earlier.is_some() && !interrupt.has_come() => Ok(earlier),
        Err(ended) => Err(ended),
    };
    in_background(&store, PackageStore::sweep).await?;
    installed
}

/// Another instance may be installing the same package. That ends within its own time limit.
async fn lock_for_install(
    store: &PackageStore,
    limit: Duration,
    interrupt: &Interrupt,
) -> Result<File, ServerExit> {
    let file = File::options()
        .create(true)
        .append(true)
        .open(store.lock_path())
        .map_err(unusable_cache)?;
    let since = Instant::now();
    while file.try_lock().is_err() {
        if since.elapsed() > limit || timeout(LOCK_POLL, interrupt.clone().wait()).await.is_ok() {
            return Err(ServerExit::new(
                "another instance is still installing its package".into(),
                RestartPolicy::AfterBackOff,
            ));
        }
    }
    Ok(file)
}

async fn run_installer(
    server: &SupervisedServer,
    in_policy: &ServerInPolicy,
    store: &PackageStore,
    interrupt: &Interrupt,
) -> Result<InstalledPackage, ServerExit> {
    let ServerInPolicy { launcher, id, .. } = in_policy;
    let folder = in_background(store, PackageStore::begin)
        .await?
        .map_err(unusable_cache)?;
    let Some(launch) = launcher.planner.installer_launch(*id, &folder) else {
        return Err(failed(
            "its launcher's installer (npm, bun or uv) was not found; install it",
        ));
    };

    let ticket = launcher.program(JailOwner::Installer(*id), launch).await?;
    if let Err(why) = server
        .upstream
        .install(&ticket, interrupt.clone().wait())
        .await
    {
        ticket.exited(first_line(&why));
        return Err(failed(why));
    }
    ticket.exited("installed");

    in_background(store, move |store| store.commit(&folder))
        .await?
        .map_err(unusable_cache)?;
    let installed = in_background(store, PackageStore::installed).await?;
    installed.ok_or_else(|| failed("its package was removed as it was installed; try again"))
}
