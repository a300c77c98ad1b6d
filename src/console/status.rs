//! The progress line that the command line draws on stderr.
//!
//! The line is removed while anything else is written to the terminal, and is then drawn again below that.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use indicatif::{ProgressBar, ProgressDrawTarget, TermLike};
use parking_lot::Mutex;

/// The state of the line. Every write to a terminal holds this lock.
static STATUS: Mutex<StatusLineState> = Mutex::new(StatusLineState::Off);

/// Whether stdout is a pipe. Its reader may write to the same terminal at any time, and garble the line.
static STDOUT_IS_PIPE: LazyLock<bool> = LazyLock::new(|| {
    !io::stdout().is_terminal() && std::fs::metadata("/dev/stdout").is_ok_and(|file| is_pipe(&file))
});

enum StatusLineState {
    Off,
    Allowed,
    Shown(ProgressBar),
}

/// Calls `write` while the line is removed from the terminal.
pub(super) fn suspend<T>(write: impl FnOnce() -> T) -> T {
    match &*STATUS.lock() {
        StatusLineState::Shown(bar) => bar.suspend(write),
        _ => write(),
    }
}

/// Ends the progress line if stdout is a pipe. Called before rows are written to a stdout that is not a
/// terminal.
pub(super) fn yield_to_pipe() {
    if *STDOUT_IS_PIPE {
        end_status();
    }
}

#[cfg(unix)]
fn is_pipe(file: &std::fs::Metadata) -> bool {
    use std::os::unix::fs::FileTypeExt;
    file.file_type().is_fifo() || file.file_type().is_socket()
}

#[cfg(not(unix))]
fn is_pipe(_: &std::fs::Metadata) -> bool {
    false
}

/// Lets [`draw_status`] draw on stderr, until [`end_status`] or until rows go into a pipe.
pub(crate) fn allow_status() {
    *STATUS.lock() = StatusLineState::Allowed;
}

/// Returns the columns that the line may use. It leaves room for the echoed `^C`, which would otherwise wrap
/// and leave a stale line behind.
pub(crate) fn status_width() -> usize {
    let columns = terminal_size::terminal_size_of(io::stderr()).map_or(80, |(width, _)| width.0);
    columns.saturating_sub(3).max(1).into()
}

/// Lets `draw` update the line, if the line is currently allowed.
pub(crate) fn draw_status(draw: impl FnOnce(&ProgressBar)) {
    let mut status = STATUS.lock();
    if let StatusLineState::Allowed = *status {
        let target = ProgressDrawTarget::term_like(Box::new(StatusLineWriter::default()));
        *status = StatusLineState::Shown(ProgressBar::with_draw_target(None, target));
    }
    if let StatusLineState::Shown(bar) = &*status {
        draw(bar);
    }
}

/// Clears the line, and draws no more until [`allow_status`] is called again.
pub(crate) fn end_status() {
    let mut status = STATUS.lock();
    if let StatusLineState::Shown(bar) = std::mem::replace(&mut *status, StatusLineState::Off) {
        bar.finish_and_clear();
    }
}

/// Buffers the output for stderr and writes each frame at once, so that nothing flickers.
#[derive(Debug, Default)]
struct StatusLineWriter(Mutex<String>);

impl StatusLineWriter {
    fn move_cursor(&self, steps: usize, direction: char) -> io::Result<()> {
        if steps == 0 { Ok(()) } else { self.write_str(&format!("\x1b[{steps}{direction}")) }
    }
}

impl TermLike for StatusLineWriter {
    fn width(&self) -> u16 {
        status_width() as u16
    }

    fn move_cursor_up(&self, lines: usize) -> io::Result<()> {
        self.move_cursor(lines, 'A')
    }

    fn move_cursor_down(&self, lines: usize) -> io::Result<()> {
        self.move_cursor(lines, 'B')
    }

    fn move_cursor_right(&self, columns: usize) -> io::Result<()> {
        self.move_cursor(columns, 'C')
    }

    fn move_cursor_left(&self, columns: usize) -> io::Result<()> {
        self.move_cursor(columns, 'D')
    }

    fn write_line(&self, line: &str) -> io::Result<()> {
        self.write_str(&format!("{line}\n"))
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        self.0.lock().push_str(text);
        Ok(())
    }

    fn clear_line(&self) -> io::Result<()> {
        self.write_str("\r\x1b[2K")
    }

    fn flush(&self) -> io::Result<()> {
        io::stderr().write_all(std::mem::take(&mut *self.0.lock()).as_bytes())
    }
}
