//! The process's one async runtime and one signal handler.
//!
//! Commands run on the main thread. The runtime's thread only drives I/O, timers and signals, so
//! a signal or a deadline is noticed even while the main thread waits for git.

use std::io;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use futures_util::future::{FutureExt, select_all};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use super::tree::terminate_descendants;
use crate::os;

/// A timer that fires later than this was delayed by a suspension of the process.
const MAX_TIMER_DELAY: Duration = Duration::from_millis(200);
/// How long to wait for buffered output after a timer fires.
const IO_POLL_DELAY: Duration = Duration::from_millis(10);
/// How long a run that was suspended past its deadline may take to record finished replies.
const RESUME_GRACE: Duration = Duration::from_secs(1);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.expect("the operating system can start a thread");
    let signals = runtime.block_on(async { os::register_stop_signals() });
    runtime.spawn(handle_signals(signals.expect("stop signals can be handled")));
    runtime
});
/// Why the current scopes must stop, if they must.
static INTERRUPTION: LazyLock<watch::Sender<Option<Interruption>>> =
    LazyLock::new(|| watch::Sender::new(None));
static STATE: Mutex<State> = Mutex::new(State { scope_count: 0, blocking_child: None });

struct State {
    /// How many calls of [`run_interruptible`] are in progress.
    scope_count: usize,
    /// The process that the main thread is blocked on.
    blocking_child: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    Signal(u8),
    Deadline,
}

/// Runs `future` to completion on the calling thread.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// Runs `future` until it completes, a stop signal arrives or `deadline` passes. Dropping `future`
/// terminates the processes that it started. Outside this function, a signal exits the process.
pub async fn run_interruptible<T, E>(
    deadline: Option<Instant>,
    future: impl Future<Output = Result<T, E>>,
) -> Result<Result<T, E>, Interruption> {
    let _scope = Scope::enter(deadline);
    let mut receiver = INTERRUPTION.subscribe();
    let result = tokio::select! {
        biased;
        _ = receiver.wait_for(Option::is_some) => None,
        result = future => Some(result),
    };
    if matches!(result, Some(Err(_))) {
        // A terminal signals a child process too, whose failure can arrive before the signal.
        tokio::time::sleep(IO_POLL_DELAY).await;
    }
    match (result, *INTERRUPTION.borrow()) {
        (Some(Ok(value)), None | Some(Interruption::Deadline)) => Ok(Ok(value)),
        (_, Some(interruption)) => Err(interruption),
        (result, None) => Ok(result.expect("only an interruption ends the wait early")),
    }
}

/// Waits for `child` on this thread. An interruption terminates `child`.
pub fn wait_interruptible(child: std::process::Child) -> io::Result<std::process::Output> {
    lock_state().blocking_child = Some(child.id());
    if INTERRUPTION.borrow().is_some() {
        terminate_descendants(child.id());
    }
    let output = child.wait_with_output();
    lock_state().blocking_child = None;
    output
}

/// Sleeps for `timeout`, plus `grace` if the process was suspended meanwhile, so that output that
/// arrived during the suspension is read before a timeout is reported.
pub async fn sleep_with_resume_grace(timeout: Duration, grace: Duration) {
    let started = Instant::now();
    tokio::time::sleep(timeout).await;
    let was_suspended = started.elapsed() > timeout.saturating_add(MAX_TIMER_DELAY);
    tokio::time::sleep(if was_suspended { grace } else { IO_POLL_DELAY }).await;
}

/// Runs `future`, unless it is still pending after `timeout`. A suspension restarts the timeout.
pub async fn run_with_idle_timeout<T>(
    timeout: Duration,
    future: impl Future<Output = T>,
) -> Option<T> {
    tokio::select! {
        biased;
        value = future => Some(value),
        () = sleep_with_resume_grace(timeout, timeout) => None,
    }
}

struct Scope {
    deadline_timer: Option<tokio::task::JoinHandle<bool>>,
}

impl Scope {
    fn enter(deadline: Option<Instant>) -> Self {
        lock_state().scope_count += 1;
        let start_timer = |deadline: Instant| {
            let timeout = deadline.saturating_duration_since(Instant::now());
            let timer = sleep_with_resume_grace(timeout, RESUME_GRACE);
            tokio::spawn(timer.map(|()| interrupt(Interruption::Deadline)))
        };
        Self { deadline_timer: deadline.map(start_timer) }
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        self.deadline_timer.iter().for_each(tokio::task::JoinHandle::abort);
        let mut state = lock_state();
        state.scope_count -= 1;
        if state.scope_count == 0 {
            INTERRUPTION.send_replace(None);
        }
    }
}

async fn handle_signals(mut signals: Vec<(u8, os::Signal)>) {
    loop {
        let receivers =
            signals.iter_mut().map(|(number, signal)| Box::pin(signal.recv().map(|_| *number)));
        let (number, ..) = select_all(receivers).await;
        if !interrupt(Interruption::Signal(number)) {
            std::process::exit(128 + i32::from(number));
        }
    }
}

/// Stops the current scopes, and returns whether there are any.
fn interrupt(interruption: Interruption) -> bool {
    let state = lock_state();
    let (has_scope, child) = (state.scope_count > 0, state.blocking_child);
    if has_scope {
        INTERRUPTION.send_replace(Some(interruption));
        drop(state);
        child.into_iter().for_each(terminate_descendants);
    }
    has_scope
}

fn lock_state() -> MutexGuard<'static, State> {
    STATE.lock().expect("no holder of this lock panics")
}
