//! A registry whose replies a test decides, for what the real one can't show.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use connector_schema::Registry;
use connector_testing::Certificates;
use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod, SslVerifyMode};
use serde_json::{Value, json};

#[derive(Debug, Clone)]
pub struct Request {
    /// The method and the path, as in `GET /schemas/ids/1`.
    pub line: String,
    pub authorization: Option<String>,
}

type Answer = dyn Fn(&Request) -> (u16, Value) + Send;

/// It serves until the tests end.
pub struct StandIn {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

pub fn no_schema() -> (u16, Value) {
    (
        404,
        json!({"error_code": 40403, "message": "Schema not found"}),
    )
}

impl StandIn {
    pub fn start(answer: impl Fn(&Request) -> (u16, Value) + Send + 'static) -> Self {
        Self::serve(None, Box::new(answer))
    }

    /// A registry that has these Avro schemas, with ids from 1.
    pub fn with_avro(schemas: &[Value]) -> Self {
        let schemas = schemas.to_vec();
        Self::start(move |request| {
            let id = request.line.strip_prefix("GET /schemas/ids/").unwrap();
            match schemas.get(id.parse::<usize>().unwrap().wrapping_sub(1)) {
                Some(schema) => (200, json!({"schema": schema.to_string()})),
                None => no_schema(),
            }
        })
    }

    /// It demands a client's certificate.
    pub fn start_with_tls(
        certificates: &Certificates,
        answer: impl Fn(&Request) -> (u16, Value) + Send + 'static,
    ) -> Self {
        let mut tls = SslAcceptor::mozilla_intermediate(SslMethod::tls()).unwrap();
        tls.set_certificate_chain_file(certificates.server_certificate())
            .unwrap();
        tls.set_private_key_file(certificates.server_key(), SslFiletype::PEM)
            .unwrap();
        tls.set_ca_file(certificates.ca()).unwrap();
        tls.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
        Self::serve(Some(tls.build()), Box::new(answer))
    }

    fn serve(tls: Option<SslAcceptor>, answer: Box<Answer>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let log = requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // A client that leaves, or that is refused, is no fault of the server's.
                let _ = match &tls {
                    None => exchange(stream, &*answer, &log),
                    Some(tls) => match tls.accept(stream) {
                        Ok(stream) => exchange(stream, &*answer, &log),
                        Err(_) => continue,
                    },
                };
            }
        });
        Self { url, requests }
    }

    pub fn registry(&self) -> Registry {
        Registry::new(&self.url).unwrap()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn lines(&self) -> Vec<String> {
        let requests = self.requests().into_iter();
        requests.map(|request| request.line).collect()
    }
}

fn exchange(
    stream: impl Read + Write,
    answer: &Answer,
    log: &Mutex<Vec<Request>>,
) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while stream.read_line(&mut head)? > "\r\n".len() {}
    let Some((line, _)) = head.split_once(" HTTP/") else {
        return Ok(());
    };
    let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name));
    let length = header("content-length: ").map_or(0, |length| length.parse().unwrap());
    stream.read_exact(&mut vec![0; length])?;
    let request = Request {
        line: line.to_owned(),
        authorization: header("authorization: ").map(str::to_owned),
    };
    log.lock().unwrap().push(request.clone());
    let (status, body) = answer(&request);
    let body = body.to_string();
    let length = body.len();
    let reply = format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
    );
    stream.get_mut().write_all(reply.as_bytes())
}
