//! Drives Kafka's own client, in `scripts/KafkaClient.java`, against the brokers of `scripts/servers`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use parking_lot::Mutex;

use super::mock::{Message, table};
use crate::binary::in_project;

pub const NULL: &str = r"\N";

pub fn port() -> u16 {
    std::env::var("KAFKA_PORT").map_or(9092, |port| port.parse().unwrap())
}

/// The client of the single broker.
pub fn broker() -> &'static Java {
    static CLIENT: LazyLock<Java> = LazyLock::new(|| Java::new(format!("127.0.0.1:{}", port())));
    &CLIENT
}

/// A new topic on that broker.
pub fn topic(partitions: i32) -> String {
    broker().topic(partitions, "")
}

/// The process ends when its input does.
pub struct Java {
    pub address: String,
    process: Mutex<Child>,
}

impl Java {
    pub fn new(address: String) -> Self {
        let folders = in_project("target/kafka").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let jars =
            folders.filter(|folder| folder.file_name().unwrap().to_str().unwrap().starts_with("lib-")).max();
        let mut java = Command::new("java");
        java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp"]).arg(jars.unwrap().join("*"));
        java.arg(in_project("scripts/KafkaClient.java")).arg(&address);
        let process =
            java.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let client = Self { address, process: Mutex::new(process) };
        client.ask("producer");
        client
    }

    /// The lines that answer a command, whose words have tabs between them, or else the error.
    pub fn try_words(&self, command: &str) -> Result<Vec<String>, String> {
        let process = &mut *self.process.lock();
        writeln!(process.stdin.as_mut().unwrap(), "{command}").unwrap();
        let mut lines = Vec::new();
        for line in BufReader::new(process.stdout.as_mut().unwrap()).lines().map(Result::unwrap) {
            match line.as_str() {
                "ok" => return Ok(lines),
                error if error.starts_with("error ") => return Err(line),
                _ => lines.push(line),
            }
        }
        panic!("Java's client has died");
    }

    /// The same for words with spaces between them.
    pub fn try_ask(&self, command: &str) -> Result<Vec<String>, String> {
        self.try_words(&Vec::from_iter(command.split_whitespace()).join("\t"))
    }

    #[track_caller]
    pub fn ask(&self, command: &str) -> Vec<String> {
        self.try_ask(command).unwrap()
    }

    /// A new topic, with `configs` such as `cleanup.policy=compact`.
    pub fn topic(&self, partitions: i32, configs: &str) -> String {
        let name = uuid::Uuid::new_v4().to_string();
        self.ask(&format!("create {name} {partitions} {configs}"));
        name
    }

    pub fn table(&self, head: &str, connector: &str, topic: &str, options: &str) -> String {
        table(&self.address, head, connector, topic, options)
    }

    pub fn produce(&self, topic: &str, messages: impl IntoIterator<Item = Message>) {
        for (partition, key, value) in messages {
            let [key, value] = [&key, &value].map(|text| text.as_deref().unwrap_or(NULL));
            self.try_words(&format!("send\t{topic}\t{partition}\t{key}\t{value}\t{NULL}")).unwrap();
        }
        self.ask("flush");
    }

    /// A topic's committed messages, partition by partition.
    pub fn consume(&self, topic: &str) -> Vec<Message> {
        let message = |line: String| {
            let mut words = line.split('\t').map(|word| (word != NULL).then(|| word.to_owned()));
            (words.next().flatten().unwrap().parse().unwrap(), words.next().unwrap(), words.next().unwrap())
        };
        self.ask(&format!("consume {topic}")).into_iter().map(message).collect()
    }
}

impl Drop for Java {
    fn drop(&mut self) {
        _ = self.process.get_mut().wait();
    }
}
