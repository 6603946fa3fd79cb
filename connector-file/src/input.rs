//! Turning a file or a pipe into text.

use std::{
    fs::{self, File},
    io::{self, BufReader, Cursor, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    thread,
    time::Duration,
};

use connector_base::Result;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use crate::{folder::Identity, io_error};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// About what a gzip decoder takes. A file with less text than this is decoded in one go.
const DECODER_SIZE: u64 = 64 << 10;
const PIPE_CHUNK: usize = 64 << 10;
const PIPE_CHUNKS: usize = 4;

type Text = Box<dyn Read + Send>;

/// The decoded text of one split.
pub(crate) struct Input {
    path: PathBuf,
    kind: Kind,
}

enum Kind {
    File(Text),
    /// A read from a pipe can't be interrupted, so it has a thread that nothing waits for.
    Pipe {
        chunks: Receiver<io::Result<Vec<u8>>>,
        current: Cursor<Vec<u8>>,
        max_wait: Duration,
    },
}

impl Input {
    pub(crate) fn open(path: &Path, max_wait: Duration) -> Result<Self> {
        let kind = Kind::open(path, max_wait).map_err(|cause| io_error("read", path, cause))?;
        let path = path.to_owned();
        Ok(Self { path, kind })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Like [`Read::read`]. A pipe that stays empty, for a moment if `wait`, gives `WouldBlock`.
    pub(crate) fn read(&mut self, buffer: &mut [u8], wait: bool) -> io::Result<usize> {
        match &mut self.kind {
            // A decoder gives a little at a time.
            Kind::File(text) => {
                let mut filled = 0;
                while filled < buffer.len() {
                    match text.read(&mut buffer[filled..])? {
                        0 => break,
                        count => filled += count,
                    }
                }
                Ok(filled)
            }
            Kind::Pipe {
                chunks,
                current,
                max_wait,
            } => {
                if current.position() == current.get_ref().len() as u64 {
                    match chunks.recv_timeout(if wait { *max_wait } else { Duration::ZERO }) {
                        Ok(chunk) => *current = Cursor::new(chunk?),
                        Err(RecvTimeoutError::Timeout) => Err(io::ErrorKind::WouldBlock)?,
                        Err(RecvTimeoutError::Disconnected) => {}
                    }
                }
                current.read(buffer)
            }
        }
    }
}

impl Kind {
    fn open(path: &Path, max_wait: Duration) -> io::Result<Self> {
        let path = path.to_owned();
        if path != Path::new(crate::STANDARD) {
            let metadata = fs::metadata(&path)?;
            if metadata.is_file() {
                let file = Reopened {
                    path,
                    identity: Identity::of(&metadata),
                    offset: 0,
                };
                return decode(file, DECODER_SIZE).map(Self::File);
            }
        }
        let (sender, chunks) = mpsc::sync_channel(PIPE_CHUNKS);
        let thread = thread::Builder::new().name("connector-pipe".into());
        thread.spawn(move || pump(&path, &sender).or_else(|cause| sender.send(Err(cause))))?;
        Ok(Self::Pipe {
            chunks,
            current: Cursor::default(),
            max_wait,
        })
    }
}

fn pump(path: &Path, chunks: &SyncSender<io::Result<Vec<u8>>>) -> io::Result<()> {
    let mut text = match path == Path::new(crate::STANDARD) {
        true => decode(io::stdin(), 0)?,
        false => decode(File::open(path)?, 0)?,
    };
    let mut chunk = vec![0; PIPE_CHUNK];
    loop {
        let count = match text.read(&mut chunk) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            read => read?,
        };
        if count == 0 || chunks.send(Ok(chunk[..count].to_vec())).is_err() {
            return Ok(());
        }
    }
}

/// Undoes gzip and UTF-16, and drops a byte-order mark. Any other bytes pass as they are.
fn decode(raw: impl Read + Send + 'static, read_ahead: u64) -> io::Result<Text> {
    let (start, mut bytes) = peek(Box::new(raw), GZIP_MAGIC.len() as u64)?;
    let is_gzip = start == GZIP_MAGIC;
    bytes = Box::new(Cursor::new(start).chain(bytes));
    if is_gzip {
        let (start, rest) = peek(
            Box::new(MultiGzDecoder::new(BufReader::new(bytes))),
            read_ahead,
        )?;
        bytes = Box::new(Cursor::new(start).chain(rest));
    }
    let mut decoder = DecodeReaderBytesBuilder::new();
    let decoder = decoder.utf8_passthru(true).strip_bom(true);
    Ok(Box::new(decoder.build_with_buffer(bytes, vec![0; 2048])?))
}

/// Splits off the first `count` bytes, and lets go of `text` if that was all of it.
fn peek(mut text: Text, count: u64) -> io::Result<(Vec<u8>, Text)> {
    let mut start = Vec::new();
    if (text.by_ref().take(count).read_to_end(&mut start)? as u64) < count {
        text = Box::new(io::empty());
    }
    start.shrink_to_fit();
    Ok((start, text))
}

/// A file that is open only during a read, so that any number can be read side by side.
struct Reopened {
    path: PathBuf,
    identity: Identity,
    offset: u64,
}

impl Read for Reopened {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = File::open(&self.path)?;
        let metadata = file.metadata()?;
        if metadata.len() < self.offset || self.identity != Identity::of(&metadata) {
            return Err(io::Error::other(
                "it shrank or was replaced during the read",
            ));
        }
        file.seek(SeekFrom::Start(self.offset))?;
        let count = file.read(buffer)?;
        self.offset += count as u64;
        Ok(count)
    }
}
