//! Each fault of the proxy, seen from both ends of a connection.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use connector_testing::{PATIENCE, Proxy, eventually_blocking};

struct Link {
    listener: TcpListener,
    proxy: Proxy,
}

impl Link {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy::start(&listener.local_addr().unwrap().to_string());
        Self { listener, proxy }
    }

    /// The client's end and the server's.
    fn connect(&self) -> [TcpStream; 2] {
        let client = TcpStream::connect(self.proxy.address()).unwrap();
        [client, self.listener.accept().unwrap().0].map(|end| {
            end.set_read_timeout(Some(PATIENCE)).unwrap();
            end
        })
    }
}

fn receive(end: &mut TcpStream, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    end.read_exact(&mut bytes).unwrap();
    bytes
}

#[test]
fn a_half_closed_connection_still_carries_the_reply() {
    let link = Link::new();
    let [mut client, mut server] = link.connect();
    client.write_all(b"ask").unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(std::io::read_to_string(&server).unwrap(), "ask");
    server.write_all(b"reply").unwrap();
    assert_eq!(receive(&mut client, 5), b"reply");
}

#[test]
fn a_stall_holds_bytes_until_it_is_healed() {
    let link = Link::new();
    let [mut client, mut server] = link.connect();
    link.proxy.stall();
    client.write_all(b"held").unwrap();
    eventually_blocking("the stall to strike", || link.proxy.stalls() > 0);
    assert_eq!(link.proxy.forwarded(), ByteSize(0));
    link.proxy.heal();
    assert_eq!(receive(&mut server, 4), b"held");
}

#[test]
fn a_reset_loses_a_stalled_reply_to_a_request_that_arrived() {
    let link = Link::new();
    let [mut client, mut server] = link.connect();
    link.proxy.stall_replies();
    client.write_all(b"ask").unwrap();
    assert_eq!(receive(&mut server, 3), b"ask");
    server.write_all(b"reply").unwrap();
    eventually_blocking("the stall to strike", || link.proxy.stalls() > 0);
    link.proxy.reset();
    assert_eq!(
        client.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
}

#[test]
fn a_silenced_connection_stays_open_and_dead_while_a_new_one_works() {
    let link = Link::new();
    let [mut client, mut server] = link.connect();
    link.proxy.silence();
    client.write_all(b"lost").unwrap();

    let [mut new_client, mut new_server] = link.connect();
    new_client.write_all(b"kept").unwrap();
    assert_eq!(receive(&mut new_server, 4), b"kept");
    server.set_nonblocking(true).unwrap();
    assert_eq!(
        server.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
}

#[test]
fn a_refusing_proxy_serves_again_on_the_same_port() {
    let link = Link::new();
    link.proxy.refuse();
    // A child that another test is spawning holds a copy of the listener for a moment.
    eventually_blocking("a refusal", || {
        TcpStream::connect(link.proxy.address())
            .is_err_and(|e| e.kind() == ErrorKind::ConnectionRefused)
    });
    link.proxy.heal();
    let [mut client, mut server] = link.connect();
    client.write_all(b"back").unwrap();
    assert_eq!(receive(&mut server, 4), b"back");
}

#[test]
fn a_slow_link_delivers_everything_no_faster_than_its_rate() {
    let link = Link::new();
    let [mut client, mut server] = link.connect();
    link.proxy.slow(ByteSize::kb(10));
    let sent: Vec<u8> = (0..=255).cycle().take(2000).collect();
    let start = Instant::now();
    client.write_all(&sent).unwrap();
    assert_eq!(receive(&mut server, sent.len()), sent);
    assert!(start.elapsed() >= Duration::from_millis(200));
}
