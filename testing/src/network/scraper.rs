//! The other side of a job's metrics and probes.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use crate::machine::Port;
use crate::wait::{PATIENCE, eventually_blocking};

/// A free address for a job to serve at, and a client of it.
#[derive(Debug)]
pub struct Scraper {
    port: Port,
}

impl Scraper {
    /// Takes a port that no other test uses.
    pub fn reserve() -> Self {
        let port = Port::reserve();
        Self { port }
    }

    /// `HOST:PORT`.
    pub fn address(&self) -> String {
        self.port.address()
    }

    /// Sends `request` as it is, and gives the status and the body of the answer.
    pub fn send(&self, request: &str) -> io::Result<(u16, String)> {
        let mut server = TcpStream::connect(self.address())?;
        server.set_read_timeout(Some(PATIENCE))?;
        server.write_all(request.as_bytes())?;
        let mut answer = String::new();
        server.read_to_string(&mut answer)?;
        let status = answer.split(' ').nth(1).and_then(|code| code.parse().ok());
        match (status, answer.split_once("\r\n\r\n")) {
            (Some(status), Some((_, body))) => Ok((status, body.to_owned())),
            _ => Err(io::Error::other(format!("{answer:?} is no answer"))),
        }
    }

    /// The status and the body of the page at `path`.
    pub fn get(&self, path: &str) -> io::Result<(u16, String)> {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: job\r\n\r\n"))
    }

    /// The metrics, or none if nothing listens.
    pub fn page(&self) -> String {
        let answer = self.get("/metrics");
        answer.map(|(_, page)| page).unwrap_or_default()
    }

    /// The sum of the series called `name` whose labels have the text `labels`, if there is any.
    pub fn value(&self, name: &str, labels: &str) -> Option<f64> {
        let mut sum = None;
        for line in self.page().lines() {
            if line.split(['{', ' ']).next() == Some(name) && line.contains(labels) {
                let value: f64 = line.rsplit(' ').next()?.parse().ok()?;
                *sum.get_or_insert(0.0) += value;
            }
        }
        sum
    }

    /// Waits until that [value](Self::value) is one that `holds`.
    #[track_caller]
    pub fn wait_for(&self, name: &str, labels: &str, holds: impl Fn(f64) -> bool) {
        let mut last = None;
        eventually_blocking(&format!("{name} {labels}"), || {
            let value = self.value(name, labels);
            if value != last {
                eprintln!("{name} {labels} is {value:?}");
                last = value;
            }
            value.is_some_and(&holds)
        });
    }

    /// Waits until the job is in `state`, and gives the statuses of `/healthz` and `/readyz` then.
    #[track_caller]
    pub fn probes_when(&self, state: &str) -> [u16; 2] {
        let status_at = |path| match self.get(path) {
            Ok((status, body)) if body.trim_end() == state => Some(status),
            _ => None,
        };
        let mut statuses = [0; 2];
        eventually_blocking(&format!("the state {state}"), || {
            let (Some(alive), Some(ready)) = (status_at("/healthz"), status_at("/readyz")) else {
                return false;
            };
            statuses = [alive, ready];
            true
        });
        statuses
    }
}
