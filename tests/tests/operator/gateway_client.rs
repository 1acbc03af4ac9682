//! A caller of the gateway that shows an answer's bytes, and can leave before it comes.

use std::net::SocketAddr;
use std::time::Duration;

use muster_testbed::{Cloud, Operator, OperatorCommand, eventually};
use quick_xml::Reader;
use quick_xml::events::Event;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const ON: &str = "--ec2-gateway-address=127.0.0.1:0";
pub const SERVING: &str = "serving the EC2 gateway";
pub const OPEN_REQUESTS: &str = "muster_gateway_open_requests";
const PATIENCE: Duration = Duration::from_secs(120);

pub fn instance_query(id: &str) -> String {
    format!("Action=DescribeInstances&Version=2016-11-15&InstanceId.1={id}")
}

pub fn interface_query(id: &str) -> String {
    let filter = format!("Filter.1.Name=attachment.instance-id&Filter.1.Value.1={id}");
    format!("Action=DescribeNetworkInterfaces&Version=2016-11-15&{filter}")
}

/// For this process, and the operators that it starts from now on.
pub fn allow_open_files(count: u64) {
    let mut limit = getrlimit(Resource::Nofile);
    let enough = limit.maximum.is_none_or(|maximum| maximum >= count);
    assert!(enough, "raise `ulimit -Hn` to {count}");
    limit.current = limit.current.map(|current| current.max(count));
    setrlimit(Resource::Nofile, limit).unwrap();
}

pub struct Gateway {
    pub operator: Operator,
    pub address: SocketAddr,
}

impl Gateway {
    pub async fn start(command: OperatorCommand) -> Self {
        let operator = command.arg(ON).start().await.unwrap();
        let mut address = None;
        eventually("the log has the gateway's address", async || {
            let log = operator.stderr();
            let line = log.lines().find(|line| line.contains(SERVING));
            let mut words = line.into_iter().flat_map(str::split_whitespace);
            address = words.find_map(|word| word.strip_prefix("address=")?.parse().ok());
            address.is_some()
        })
        .await;
        let address = address.unwrap();
        Self { operator, address }
    }

    /// A replica that never reaches an API server, which the gateway does not need.
    pub async fn without_cluster(cloud: &Cloud) -> Self {
        Self::start(OperatorCommand::without_cluster(cloud)).await
    }

    /// Returns once the request is sent.
    pub async fn send(&self, form: &str) -> Request {
        let head = format!(
            "POST / HTTP/1.0\r\nContent-Type: application/x-www-form-urlencoded\r\n\
             Content-Length: {}\r\n\r\n",
            form.len()
        );
        self.send_bytes((head + form).as_bytes()).await
    }

    pub async fn send_bytes(&self, bytes: &[u8]) -> Request {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(bytes).await.unwrap();
        Request(stream)
    }

    pub async fn ask(&self, form: &str) -> Reply {
        self.send(form).await.reply().await
    }

    /// Panics unless the answer is the record that the cloud has for that instance now.
    pub async fn expect_record(&self, cloud: &Cloud, id: &str) {
        let reply = self.ask(&instance_query(id)).await;
        assert_eq!(reply.instance(), cloud.record(id));
    }

    pub async fn holds(&self, requests: usize) {
        (self
            .operator
            .wait_for_metric(OPEN_REQUESTS, requests as f64))
        .await;
    }

    pub async fn has_counted(&self, action: &str, outcome: &str, requests: usize) {
        let labels = format!(r#"action="{action}",outcome="{outcome}""#);
        let selector = format!("muster_gateway_requests_total{{{labels}}}");
        (self.operator.wait_for_metric(&selector, requests as f64)).await;
    }
}

/// Dropping it closes its connection.
pub struct Request(TcpStream);

impl Request {
    /// Whether that time passes with no byte of an answer, and the connection still open.
    pub async fn is_held_for(&self, period: Duration) -> bool {
        (tokio::time::timeout(period, self.0.peek(&mut [0])).await).is_err()
    }

    pub async fn reply(mut self) -> Reply {
        let mut bytes = Vec::new();
        // A server that leaves a body unread resets the connection after its answer.
        let read = tokio::time::timeout(PATIENCE, self.0.read_to_end(&mut bytes)).await;
        let ending = read.expect("the gateway answers");
        let text = String::from_utf8(bytes).unwrap();
        let Some((head, body)) = text.split_once("\r\n\r\n") else {
            panic!("no HTTP answer: {text:?}, {ending:?}");
        };
        Reply {
            status: head.split(' ').nth(1).unwrap().parse().unwrap(),
            body: body.into(),
        }
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

impl Reply {
    /// The one instance of the one reservation. Panics on any other answer.
    pub fn instance(&self) -> &str {
        assert_eq!(self.status, 200, "{}", self.body);
        let reservation = "DescribeInstancesResponse/reservationSet/item";
        self.only(reservation);
        self.only(&format!("{reservation}/instancesSet/item"))
    }

    /// Sorted, since EC2 promises no order.
    pub fn interfaces(&self) -> Vec<&str> {
        assert_eq!(self.status, 200, "{}", self.body);
        let list = "DescribeNetworkInterfacesResponse/networkInterfaceSet";
        self.only(list);
        let mut records = self.contents(&format!("{list}/item"));
        records.sort();
        records
    }

    /// The status and EC2's code. Panics unless the body is an error in EC2's form.
    pub fn error(&self) -> (u16, &str) {
        assert_ne!(self.only("Response/Errors/Error/Message"), "");
        (self.status, self.only("Response/Errors/Error/Code"))
    }

    fn only(&self, path: &str) -> &str {
        let [content] = self.contents(path)[..] else {
            panic!("there is not one {path} in {self:?}");
        };
        content
    }

    /// The bytes inside each element at that path. Panics unless the body is whole.
    fn contents(&self, path: &str) -> Vec<&str> {
        let mut reader = Reader::from_str(&self.body);
        reader.config_mut().expand_empty_elements = true;
        let wanted: Vec<_> = path.split('/').collect();
        let (mut depth, mut found) = (0, Vec::new());
        loop {
            match reader.read_event().unwrap() {
                Event::Start(tag) => {
                    let is_on_path = tag.name() == quick_xml::name::QName(wanted[depth]);
                    if is_on_path && depth + 1 < wanted.len() {
                        depth += 1;
                        continue;
                    }
                    let span = reader.read_to_end(tag.name()).unwrap();
                    if is_on_path {
                        found.push(&self.body[span.start as usize..span.end as usize]);
                    }
                }
                Event::End(_) => depth -= 1,
                Event::Eof => break,
                _ => {}
            }
        }
        assert_eq!(depth, 0, "{self:?} ends early");
        found
    }
}
