//! Reading a pipe, on a thread of its own, so that a quiet one holds up no file.

use std::{
    fs::File,
    io::{self, Cursor, Read},
    path::Path,
    sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    thread,
    time::{Duration, Instant},
};

use connector_base::source::{Intake, SourceContext};

use super::decode::{Supply, decode};
use crate::filesystem::STANDARD;

const CHUNK: usize = 64 << 10;
const CHUNKS: usize = 4;
/// How soon the thread notices a stop while the pipe is quiet.
const STOP_CHECK: Duration = Duration::from_millis(50);
/// How long a stop waits for the rest of a line that has begun.
const LINE_GRACE: Duration = Duration::from_secs(2);

enum Message {
    Text(Vec<u8>),
    /// The intake closes when this is received, which is after all of the text.
    Last(Ending, Option<Intake>),
}

enum Ending {
    Closed,
    Stopped,
    Failed(io::Error),
}

/// What a read brought.
pub(crate) enum Arrival {
    Bytes(usize),
    NothingYet,
    /// The job is stopping, so no more is taken from the pipe.
    Stopped,
    End,
}

pub(crate) struct Pipe {
    messages: Receiver<Message>,
    current: Cursor<Vec<u8>>,
    is_stopped: bool,
    max_wait: Duration,
}

impl Pipe {
    pub(crate) fn open(path: &Path, context: &SourceContext) -> io::Result<Self> {
        let (sender, messages) = mpsc::sync_channel(CHUNKS);
        let max_wait = context.max_wait();
        let path = path.to_owned();
        let context = context.clone();
        let work = move || {
            // Opening a named pipe waits for a writer, and a stop must not wait for that.
            let last = match open(&path) {
                Ok(file) => {
                    let intake = context.intake();
                    Message::Last(pump(file, &intake, &sender), Some(intake))
                }
                Err(cause) => Message::Last(Ending::Failed(cause), None),
            };
            _ = sender.send(last);
        };
        let thread = thread::Builder::new().name("connector-pipe".into());
        thread.spawn(work)?;
        Ok(Self {
            messages,
            current: Cursor::default(),
            is_stopped: false,
            max_wait,
        })
    }

    /// Takes what has arrived. It waits for a moment if there is nothing and `wait` is set.
    pub(crate) fn read(&mut self, buffer: &mut [u8], wait: bool) -> io::Result<Arrival> {
        if self.is_stopped {
            return Ok(Arrival::NothingYet);
        }
        if self.current.position() == self.current.get_ref().len() as u64 {
            let timeout = if wait { self.max_wait } else { Duration::ZERO };
            match self.messages.recv_timeout(timeout) {
                Ok(Message::Text(text)) => self.current = Cursor::new(text),
                Ok(Message::Last(ending, _intake)) => return self.end(ending),
                Err(RecvTimeoutError::Timeout) => return Ok(Arrival::NothingYet),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(io::Error::other("the thread that read it has died"));
                }
            }
        }
        self.current.read(buffer).map(Arrival::Bytes)
    }

    fn end(&mut self, ending: Ending) -> io::Result<Arrival> {
        match ending {
            Ending::Closed => Ok(Arrival::End),
            Ending::Failed(cause) => Err(cause),
            Ending::Stopped => {
                self.is_stopped = true;
                Ok(Arrival::Stopped)
            }
        }
    }
}

fn pump(file: File, intake: &Intake, messages: &SyncSender<Message>) -> Ending {
    let intake = intake.clone();
    let tap = Tap {
        file,
        is_stopping: move || intake.is_stopping(),
        is_within_line: false,
        grace: LINE_GRACE,
    };
    let copy = || -> io::Result<()> {
        let mut text = decode(Box::new(tap), Supply::Pipe)?;
        let mut chunk = vec![0; CHUNK];
        loop {
            let count = text.read(&mut chunk)?;
            let message = Message::Text(chunk[..count].to_vec());
            if count == 0 || messages.send(message).is_err() {
                return Ok(());
            }
        }
    };
    match copy() {
        Ok(()) => Ending::Closed,
        Err(cause) if cause.kind() == STOPPED => Ending::Stopped,
        Err(cause) => Ending::Failed(cause),
    }
}

/// How a [`Tap`] tells of a stop through a decoder, which would take an end for a cut-off stream.
const STOPPED: io::ErrorKind = io::ErrorKind::ConnectionAborted;

/// The bytes of a pipe, blocking or not. At a stop it takes the rest of its line, and no more.
struct Tap<F> {
    file: File,
    is_stopping: F,
    is_within_line: bool,
    /// How much longer a stop waits for the pipe. The time between reads doesn't count, since it is
    /// spent waiting for the job to take the earlier text.
    grace: Duration,
}

impl<F: Fn() -> bool> Read for Tap<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let mut size = buffer.len();
            let is_stopping = (self.is_stopping)();
            if is_stopping {
                if !self.is_within_line || self.grace.is_zero() {
                    return Err(STOPPED.into());
                }
                size = size.min(1);
            }
            let started = Instant::now();
            let read = read_if_ready(&mut self.file, &mut buffer[..size]);
            if is_stopping {
                self.grace = self.grace.saturating_sub(started.elapsed());
            }
            match read {
                Ok(count) => {
                    self.is_within_line = buffer[..count].last() != Some(&b'\n');
                    return Ok(count);
                }
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
    }
}

/// Reads, or gives `WouldBlock` if nothing comes within [`STOP_CHECK`].
fn read_if_ready(file: &mut File, buffer: &mut [u8]) -> io::Result<usize> {
    #[cfg(unix)]
    {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};

        let timeout = Timespec::try_from(STOP_CHECK).map_err(io::Error::other)?;
        if poll(&mut [PollFd::new(file, PollFlags::IN)], Some(&timeout))? == 0 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
    }
    file.read(buffer)
}

/// Standard input is read without the standard library's buffer, which would take more than is asked.
fn open(path: &Path) -> io::Result<File> {
    if path != Path::new(STANDARD) {
        return File::open(path);
    }
    #[cfg(unix)]
    let input = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned();
    #[cfg(windows)]
    let input = std::os::windows::io::AsHandle::as_handle(&io::stdin()).try_clone_to_owned();
    input.map(File::from)
}

#[cfg(all(test, unix))]
mod tests {
    use std::{
        io::{PipeWriter, Write},
        os::fd::OwnedFd,
    };

    use super::*;

    /// A tap that is stopped within a line, of a pipe that holds `text`.
    fn stopped(text: &str, grace: Duration) -> (Tap<fn() -> bool>, PipeWriter) {
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(text.as_bytes()).unwrap();
        let tap: Tap<fn() -> bool> = Tap {
            file: File::from(OwnedFd::from(reader)),
            is_stopping: || true,
            is_within_line: true,
            grace,
        };
        (tap, writer)
    }

    fn rest(tap: &mut impl Read) -> Vec<u8> {
        let mut text = Vec::new();
        assert_eq!(tap.read_to_end(&mut text).unwrap_err().kind(), STOPPED);
        text
    }

    #[test]
    fn a_stop_takes_the_rest_of_the_line_however_slow_the_job_is() {
        let (mut tap, _writer) = stopped("abc\nnext\n", LINE_GRACE);
        tap.read_exact(&mut [0]).unwrap();
        thread::sleep(LINE_GRACE + STOP_CHECK);
        assert_eq!(rest(&mut tap), b"bc\n");
    }

    #[test]
    fn a_stop_gives_up_on_a_line_that_the_pipe_does_not_finish() {
        let (mut tap, _writer) = stopped("a", 2 * STOP_CHECK);
        assert_eq!(rest(&mut tap), b"a");
    }
}
