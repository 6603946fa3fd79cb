//! Creating a topic, with no Kafka client.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use bytes::{Buf, BufMut, Bytes};

use super::Kafka;
use crate::{PATIENCE, eventually_blocking};

const LIST_OFFSETS: i16 = 2;
const CREATE_TOPICS: i16 = 19;
const UNKNOWN_TOPIC_OR_PARTITION: i16 = 3;

impl Kafka {
    /// Creates a topic with the cluster's default settings, and waits until a broker knows of it.
    pub fn create_topic(&self, topic: &str, partitions: u16) {
        let mut request = Vec::new();
        put_one_topic(&mut request, topic);
        request.put_i32(partitions.into());
        request.put_i16(-1); // The default number of replicas.
        request.put_i32(0); // No assignments.
        request.put_i32(0); // No settings.
        request.put_i32(60_000); // The timeout in milliseconds.
        request.put_u8(0); // This is no dry run.

        let mut reply = self.ask(CREATE_TOPICS, 4, &request);
        let _throttle_time = reply.get_i32();
        skip_one_topic(&mut reply);
        if reply.get_i16() != 0 {
            let _length = reply.get_i16();
            let cause = String::from_utf8_lossy(&reply);
            panic!("can't create the topic {topic}: {cause}");
        }
        // The controller answers before the brokers have heard.
        eventually_blocking(&format!("the topic {topic}"), || self.knows(topic));
    }

    fn knows(&self, topic: &str) -> bool {
        let mut request = Vec::new();
        request.put_i32(-1); // This is a client, and no replica.
        put_one_topic(&mut request, topic);
        request.put_i32(1); // One partition follows.
        request.put_i32(0); // Its number.
        request.put_i64(-1); // Its latest offset.

        let mut reply = self.ask(LIST_OFFSETS, 1, &request);
        skip_one_topic(&mut reply);
        let _partitions = reply.get_i32();
        let _number = reply.get_i32();
        reply.get_i16() != UNKNOWN_TOPIC_OR_PARTITION
    }

    /// Sends a request to the first broker, and gives the body of its reply.
    fn ask(&self, api: i16, version: i16, body: &[u8]) -> Bytes {
        let mut request = Vec::new();
        request.put_i16(api);
        request.put_i16(version);
        request.put_i32(0); // The correlation id.
        request.put_i16(-1); // No client id.
        request.put_slice(body);

        let broker = self.address.split(',').next().unwrap_or_default();
        let mut reply = exchange(broker, &request)
            .unwrap_or_else(|error| panic!("no answer from Kafka at {broker}: {error}"));
        let _correlation_id = reply.get_i32();
        reply
    }
}

fn exchange(broker: &str, request: &[u8]) -> io::Result<Bytes> {
    let mut stream = TcpStream::connect(broker)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(&(request.len() as u32).to_be_bytes())?;
    stream.write_all(request)?;
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut reply = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut reply)?;
    Ok(reply.into())
}

/// Starts a list of one topic, up to its name.
fn put_one_topic(request: &mut Vec<u8>, topic: &str) {
    request.put_i32(1);
    request.put_u16(topic.len() as u16);
    request.put_slice(topic.as_bytes());
}

fn skip_one_topic(reply: &mut Bytes) {
    let _topics = reply.get_i32();
    let length = reply.get_u16();
    reply.advance(length.into());
}
