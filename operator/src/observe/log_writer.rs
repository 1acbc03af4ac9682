//! Standard error, written by a thread of its own. When it is a full disk, a closed pipe or one that
//! nobody reads, lines are lost and the operator works on.

use std::io::{self, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

const MAX_LINES_WAITING: usize = 4096;
const FLUSH_DEADLINE: Duration = Duration::from_secs(1);

/// Takes one whole line a write.
#[derive(Clone)]
pub struct LogWriter(SyncSender<Entry>);

enum Entry {
    Line(Vec<u8>),
    /// Dropped once all before it are written.
    Flush(#[expect(dead_code)] SyncSender<()>),
}

impl LogWriter {
    pub fn start() -> Self {
        let (lines, waiting): (_, Receiver<Entry>) = sync_channel(MAX_LINES_WAITING);
        std::thread::spawn(move || {
            for entry in waiting {
                if let Entry::Line(line) = entry {
                    let _ = io::stderr().write_all(&line);
                }
            }
        });
        Self(lines)
    }

    /// For the end of the process, whose last line says why.
    pub fn finish(self) {
        let (marker, written) = sync_channel(0);
        let _ = self.0.try_send(Entry::Flush(marker));
        let _ = written.recv_timeout(FLUSH_DEADLINE);
    }
}

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.try_send(Entry::Line(line.to_vec()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
