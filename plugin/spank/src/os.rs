//! The few system calls that the standard library lacks.

#![allow(unsafe_code, reason = "calls the C library")]

use std::{io, mem, ptr, thread, time::Duration};

/// What the children that this process has waited for used.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChildrenUsage {
    pub user: Duration,
    pub system: Duration,
    /// The peak resident size of the largest, in bytes.
    pub largest: u64,
}

pub fn children_usage() -> ChildrenUsage {
    // SAFETY: zeros are a valid `rusage`, and the call writes only to it.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    let length = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    ChildrenUsage {
        user: length(usage.ru_utime),
        system: length(usage.ru_stime),
        largest: usage.ru_maxrss as u64 * 1024,
    }
}

fn read_clock(clock: libc::clockid_t) -> Option<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `time`.
    let status = unsafe { libc::clock_gettime(clock, &raw mut time) };
    (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

pub fn thread_cpu_time() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or_default()
}

/// Of its own threads. This opens no file, and so costs far less than `/proc`. `None` once it is gone.
pub fn process_cpu_time(pid: u32) -> Option<Duration> {
    let mut clock = 0;
    // SAFETY: the call writes only to `clock`.
    let status = unsafe { libc::clock_getcpuclockid(pid.try_into().ok()?, &raw mut clock) };
    (status == 0).then(|| read_clock(clock))?
}

/// The clock by which `/proc` dates a process's start.
pub fn time_since_boot() -> Duration {
    read_clock(libc::CLOCK_BOOTTIME).unwrap_or_default()
}

/// Whether the process has taken another user's identity for now.
pub fn acts_as_another_user() -> bool {
    // SAFETY: both only return a number.
    unsafe { libc::geteuid() != libc::getuid() }
}

/// The one that this thread runs on.
pub fn current_cpu() -> Option<u64> {
    // SAFETY: it takes no arguments, and gives -1 if it fails.
    unsafe { libc::sched_getcpu() }.try_into().ok()
}

pub fn page_size() -> u64 {
    // SAFETY: it only returns a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// The unit of the CPU times in `/proc`.
pub fn clock_tick() -> Duration {
    // SAFETY: it only returns a number.
    Duration::from_secs(1) / unsafe { libc::sysconf(libc::_SC_CLK_TCK) as u32 }
}

/// Starts a thread that nobody waits for. It blocks all signals, so that they reach Slurm as before.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // SAFETY: zeros are a valid signal set, and the calls touch only these sets and this thread's mask.
    let usual = unsafe {
        let (mut all, mut usual): (libc::sigset_t, libc::sigset_t) = mem::zeroed();
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut usual);
        usual
    };
    let spawned = thread::Builder::new().name(name.to_owned()).stack_size(1 << 20).spawn(body);
    // SAFETY: this puts back the mask that the thread had.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const usual, ptr::null_mut()) };
    spawned.map(drop)
}
