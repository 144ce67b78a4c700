//! Watches the sums of a jail's memory, processes and processor time, and ends a jail that passes one.
//!
//! The nearer a jail is to a limit, the sooner it is looked at again. A command that ends before the
//! first look costs nothing, not even a thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use ravenclaws_protocol::Limits;
use ravenclaws_sys::process::processor_count;

use super::cgroup::JailCgroup;
use super::members::Members;
use super::memory::MemoryMeter;
use super::{JailLimit, MIB_SHIFT};
use crate::helper::send_event;
use crate::spec::{HelperEvent, JailRules, Violation};
use crate::stat::{ProcessStat, TICKS_PER_SEC};

const MIN_INTERVAL: Duration = Duration::from_millis(10);
const MAX_INTERVAL: Duration = Duration::from_millis(250);
/// About how fast one processor can take memory, and start processes.
const BYTES_PER_MS: u64 = 2 << MIB_SHIFT;
const PROCESSES_PER_MS: u64 = 10;
/// The watch rests for this many times as long as it has worked, up to [`MAX_INTERVAL`].
const REST_FACTOR: u32 = 4;
/// How long a jail that is over a limit has to act on `SIGTERM`.
const TERM_GRACE: Duration = Duration::from_millis(100);
/// The times of files come from a clock that may be this far behind.
const FILE_CLOCK_LAG: Duration = Duration::from_millis(10);

/// What a look at the jail found.
enum Finding {
    Over(JailLimit),
    /// The jail is unlikely to pass a limit within this time.
    WithinFor(Duration),
}

pub struct LimitWatch {
    limits: Limits,
    memory: MemoryMeter,
    cgroup: Option<JailCgroup>,
    /// A server or a job may run for days. So it gets `cpu_secs` anew for each `timeout_secs`,
    /// which is as long as a call may take.
    is_long_running: AtomicBool,
    has_reported: AtomicBool,
}

/// The state that the watching thread keeps between two looks.
struct Sampler {
    watch: Arc<LimitWatch>,
    members: Members,
    period_start: Instant,
    ticks_before_period: u64,
}

impl LimitWatch {
    pub fn new(rules: &JailRules, cgroup: Option<JailCgroup>) -> Arc<Self> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let now = now.saturating_sub(FILE_CLOCK_LAG);
        Arc::new(Self {
            limits: rules.limits,
            memory: MemoryMeter {
                shared_folder: rules.shared_memory.clone(),
                started_at: (now.as_secs() as i64, now.subsec_nanos().into()),
            },
            cgroup,
            is_long_running: AtomicBool::new(rules.is_long_running),
            has_reported: AtomicBool::new(false),
        })
    }

    /// How long the jail may run before [`Self::start`] must be called.
    pub fn first_delay(&self) -> Duration {
        time_to_use(self.limits.memory_mb << MIB_SHIFT, self.limits.processes)
    }

    /// Starts the thread that watches until the helper exits.
    pub fn start(self: &Arc<Self>) -> io::Result<()> {
        let sampler = Sampler {
            watch: Arc::clone(self),
            members: Members::default(),
            period_start: Instant::now(),
            ticks_before_period: 0,
        };
        thread::Builder::new().spawn(move || sampler.run())?;
        Ok(())
    }

    /// The jail's command has ended, and what it left goes on as a job.
    pub fn outlast_call(&self) {
        self.is_long_running.store(true, Ordering::Relaxed);
    }

    /// Reports a limit that the kernel has enforced since the last look. Call this once the jail
    /// has ended.
    pub fn finish(&self) {
        if let Some(limit) = self.cgroup.as_ref().and_then(JailCgroup::limit_hit) {
            self.report(limit);
        }
    }

    fn report(&self, limit: JailLimit) {
        if !self.has_reported.swap(true, Ordering::Relaxed) {
            let max = limit.value_in(&self.limits);
            send_event(&HelperEvent::Violation(Violation::Limit { limit, max }));
        }
    }
}

impl Sampler {
    fn run(mut self) {
        let limit = self.wait_for_excess();
        self.watch.report(limit);

        // This has the helper's main thread end the jail. Its `SIGTERM` lets git remove its locks,
        // but processes that multiply would outrun it.
        let _ = kill(Pid::this(), Signal::SIGTERM);
        if limit != JailLimit::Processes {
            thread::sleep(TERM_GRACE);
        }
        loop {
            self.kill_all();
            thread::sleep(MIN_INTERVAL);
        }
    }

    fn wait_for_excess(&mut self) -> JailLimit {
        loop {
            let start = Instant::now();
            let mut finding = self.look();
            // What passes from one process to another during a look can be counted twice.
            if let Finding::Over(JailLimit::MemoryMb | JailLimit::CpuSecs) = finding {
                finding = self.look();
            }
            match finding {
                Finding::Over(limit) => return limit,
                Finding::WithinFor(time) => {
                    let rest = (start.elapsed() * REST_FACTOR).min(MAX_INTERVAL);
                    thread::sleep(time.max(rest));
                }
            }
        }
    }

    fn look(&mut self) -> Finding {
        let limits = self.watch.limits;
        if let Some(limit) = self.watch.cgroup.as_ref().and_then(JailCgroup::limit_hit) {
            return Finding::Over(limit);
        }
        let Some(helper) = ProcessStat::read(Pid::this()) else {
            return Finding::WithinFor(MIN_INTERVAL);
        };
        let members = self.members.list(&helper);

        let threads: u64 = members.iter().map(|member| member.threads).sum();
        if threads > limits.processes {
            return Finding::Over(JailLimit::Processes);
        }
        if self.ticks_in_period(&helper, &members) > limits.cpu_secs * TICKS_PER_SEC {
            return Finding::Over(JailLimit::CpuSecs);
        }
        let max_bytes = limits.memory_mb << MIB_SHIFT;
        let bytes = self.watch.memory.measure(&members, max_bytes);
        if bytes > max_bytes {
            return Finding::Over(JailLimit::MemoryMb);
        }
        Finding::WithinFor(time_to_use(max_bytes - bytes, limits.processes - threads))
    }

    fn ticks_in_period(&mut self, helper: &ProcessStat, members: &[ProcessStat]) -> u64 {
        let mut ticks = helper.children_ticks;
        for member in members {
            ticks += member.own_ticks + member.children_ticks;
        }

        let is_long_running = self.watch.is_long_running.load(Ordering::Relaxed);
        if is_long_running && self.period_start.elapsed() >= self.watch.limits.timeout() {
            self.period_start = Instant::now();
            self.ticks_before_period = ticks;
        }
        ticks.saturating_sub(self.ticks_before_period)
    }

    /// A signal to a group also reaches the children that were born since the listing. The program
    /// has a session of its own, so no group has members both inside and outside the jail.
    fn kill_all(&mut self) {
        let Some(helper) = ProcessStat::read(Pid::this()) else {
            return;
        };
        let members = self.members.list(&helper);
        let mut groups: Vec<Pid> = members.iter().map(|member| member.group).collect();
        groups.sort_unstable();
        groups.dedup();
        for group in groups {
            // A process that is being reaped shows no group.
            if group.as_raw() > 1 && group != helper.group {
                let _ = killpg(group, Signal::SIGKILL);
            }
        }
    }
}

/// How soon a jail that had every processor could take this much more.
fn time_to_use(bytes: u64, processes: u64) -> Duration {
    let on_one_processor = (bytes / BYTES_PER_MS).min(processes / PROCESSES_PER_MS);
    let time = Duration::from_millis(on_one_processor / processor_count());
    time.clamp(MIN_INTERVAL, MAX_INTERVAL)
}
