//! The runtime of the test bed's servers. It is not the test's own, so they answer while it blocks.

use std::sync::LazyLock;

use tokio::runtime::Runtime;
use tokio::task::AbortHandle;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Runtime::new().expect("the test bed's threads start"));

/// Work in the background, which stops when this is dropped.
#[must_use = "dropping a task stops it"]
pub struct Task(AbortHandle);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(RUNTIME.spawn(work).abort_handle())
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Calls `make` such that the sockets and tasks that it creates belong to the background runtime.
pub(crate) fn enter<T>(make: impl FnOnce() -> T) -> T {
    let _entered = RUNTIME.enter();
    make()
}

pub(crate) fn listen(listener: std::net::TcpListener) -> std::io::Result<tokio::net::TcpListener> {
    listener.set_nonblocking(true)?;
    enter(|| tokio::net::TcpListener::from_std(listener))
}
