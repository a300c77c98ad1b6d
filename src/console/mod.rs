//! Stdout and stderr.
//!
//! Everything that the process prints goes through [`Console`], so that it never runs into the line of
//! progress that the command line keeps at the bottom of a terminal.

#[cfg(feature = "cli")]
mod status;

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicUsize, Ordering};

#[cfg(feature = "cli")]
pub(crate) use status::{allow_status, draw_status, end_status, status_width};

/// Without the command line there is no line of progress.
#[cfg(not(feature = "cli"))]
mod status {
    pub(super) fn suspend<T>(write: impl FnOnce() -> T) -> T {
        write()
    }

    pub(super) fn yield_to_pipe() {}
}

/// How many lines above the status make way for whatever is written to the terminal next.
static SKETCHED: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
pub(crate) enum Console {
    Out,
    Err,
}

impl Console {
    pub fn is_terminal(self) -> bool {
        match self {
            Self::Out => io::stdout().is_terminal(),
            Self::Err => io::stderr().is_terminal(),
        }
    }

    /// Writes whole lines.
    pub fn print(self, lines: &[u8]) -> io::Result<()> {
        self.print_transient(lines, 0)
    }

    /// Writes whole lines, of which a terminal keeps the last `height` only until the next write.
    pub fn print_transient(self, lines: &[u8], height: usize) -> io::Result<()> {
        let write = |lines: &[u8]| match self {
            Self::Out => io::stdout().write_all(lines).and_then(|()| io::stdout().flush()),
            Self::Err => io::stderr().write_all(lines),
        };
        if self.is_terminal() {
            return status::suspend(|| match SKETCHED.swap(height, Ordering::Relaxed) {
                0 => write(lines),
                up => write(&[format!("\r\x1b[{up}A\x1b[J").as_bytes(), lines].concat()),
            });
        }
        if matches!(self, Self::Out) && !lines.is_empty() {
            status::yield_to_pipe();
        }
        write(lines)
    }
}

impl Write for Console {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        self.print(lines).map(|()| lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
