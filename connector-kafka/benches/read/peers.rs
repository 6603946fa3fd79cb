//! The readers written in Java, from Maven Central. One JVM warms up and then runs every round.

use std::time::Duration;

use crate::{
    java,
    tally::Run,
    workload::{Server, Workload},
};

const SOURCE: &str = include_str!("../java/Peers.java");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Consumer,
    Flink,
    TunedFlink,
}

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Consumer => "java",
            Self::Flink => "flink",
            Self::TunedFlink => "flink-tuned",
        }
    }

    pub fn drift(self) -> Option<Duration> {
        (self != Self::Consumer).then_some(Duration::from_secs(1))
    }

    pub fn measure(self, server: &Server, workload: &Workload, rounds: usize) -> Vec<Run> {
        let mut java = java::command("Peers", SOURCE);
        if self != Self::Flink {
            java.args(["-Xmx256m", "-XX:+UseParallelGC"]);
        }
        // Flink's defaults are too slow to repeat.
        let rounds = if self == Self::Flink { 1 } else { rounds };
        java.args(["Peers", self.name(), &server.address, &workload.topic()]);
        let (size, total) = (workload.size as u64, workload.total());
        java.args([workload.partitions, size, total, rounds as u64].map(|it| it.to_string()));
        let lines = java::run(&mut java);
        let runs = lines.lines().filter(|line| line.starts_with('{'));
        runs.map(|run| serde_json::from_str(run).unwrap()).collect()
    }
}
