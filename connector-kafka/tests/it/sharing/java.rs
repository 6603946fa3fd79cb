//! Kafka's Java client on the other side: as an admin, as a predecessor and as a fellow member.

use std::{
    collections::BTreeSet,
    fs,
    io::Write,
    process::{Child, Stdio},
};

use connector_kafka::base::{Pipeline, Start};
use connector_testing::{Program, eventually};
use tempfile::NamedTempFile;
use tokio::task::block_in_place;

use super::{
    alignment::aligned,
    rig::{Feed, Group, PARTITIONS, Version, append, append_to, balanced},
};

on_both_versions!(
    the_admin_api_shows_members_with_their_partitions_and_lag,
    a_group_that_java_has_left_is_taken_over_at_its_offsets,
    partitions_move_to_and_from_a_java_member_whoever_leads,
);

fn program() -> Program {
    block_in_place(|| Program::java_with_kafka("Group", include_str!("../programs/Group.java")))
}

/// A run of that program that waits for a line of input.
pub(super) struct Java {
    process: Child,
    printed: NamedTempFile,
}

impl Java {
    /// Starts a consumer with the cooperative-sticky assignor.
    fn join(group: &Group) -> Self {
        Self::start("consume", group)
    }

    /// Starts an admin that expels every member when it is told to [finish](Self::finish). A JVM can
    /// take longer than a session to start.
    pub(super) async fn ready_to_expel(group: &Group) -> Self {
        let java = Self::start("expel", group);
        let is_ready = async || fs::read_to_string(&java.printed).unwrap().contains("ready");
        eventually("Java's admin", is_ready).await;
        java
    }

    fn start(role: &str, group: &Group) -> Self {
        let printed = NamedTempFile::new().unwrap();
        let mut command = program().command();
        command.args([role, &group.input.address, &group.name, &group.input.name]);
        command
            .stdin(Stdio::piped())
            .stdout(printed.reopen().unwrap());
        Self {
            process: command.spawn().unwrap(),
            printed,
        }
    }

    fn consumed(&self) -> Vec<i64> {
        let printed = fs::read_to_string(&self.printed).unwrap();
        printed
            .lines()
            .filter_map(|line| line.parse().ok())
            .collect()
    }

    /// Has it do its last work, and gives the values that it has consumed.
    pub(super) async fn finish(mut self) -> Vec<i64> {
        self.process
            .stdin
            .as_mut()
            .unwrap()
            .write_all(b"\n")
            .unwrap();
        eventually("Java to end", async || {
            self.process.try_wait().unwrap().is_some()
        })
        .await;
        assert!(self.process.wait().unwrap().success());
        self.consumed()
    }
}

impl Drop for Java {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

async fn the_admin_api_shows_members_with_their_partitions_and_lag(version: Version) {
    let group = Group::on(version).await;
    let pipeline = || Pipeline::new(group.source()).watermarks(aligned(0));
    let mut a = group.start("pod-a", pipeline(), group.output.sink());
    let mut b = group.start("pod-b", pipeline(), group.output.sink());
    balanced([&mut a, &mut b]).await;
    group.caught_up(0).await;
    // Partition 0 is empty and holds the others, so their records stay unread.
    append_to(&group.input, 1..PARTITIONS, 0..42).await;

    let shown = block_in_place(|| program().run(["describe", version.address(), &group.name]));
    let expected = match version.is_classic() {
        true => "group Classic cooperative-sticky",
        false => "group Consumer uniform",
    };
    assert!(shown.lines().any(|line| line == expected), "{shown}");
    for (name, member) in [("pod-a", &a), ("pod-b", &b)] {
        let mut ids = BTreeSet::new();
        for partition in member.owned() {
            let lag = if partition == 0 { 0 } else { 7 };
            let start = format!("{}-{partition} {lag} ", group.input.name);
            let id = shown.lines().find_map(|line| line.strip_prefix(&start));
            ids.insert(id.unwrap_or_else(|| panic!("no {start:?} in {shown}")));
        }
        assert_eq!(ids.len(), 1, "{shown}");
        // Under the classic protocol the coordinator makes the id, from the client's.
        let prefix = if version.is_classic() {
            "connector-"
        } else {
            name
        };
        assert!(ids.first().unwrap().starts_with(prefix), "{shown}");
    }
    a.leave().await;
    b.leave().await;
}

async fn a_group_that_java_has_left_is_taken_over_at_its_offsets(version: Version) {
    let group = Group::on(version).await;
    // Java commits nothing for partition 0, which is then read from its beginning.
    append_to(&group.input, 1..PARTITIONS, 0..60).await;
    let java = Java::join(&group);
    group.committed(1..PARTITIONS, 10).await;
    assert_eq!(java.finish().await.len(), 50);
    append_to(&group.input, [0], 0..60).await;
    append(&group.input, 60..120).await;

    let source = group.source().start(Start::Latest);
    let pipeline = Pipeline::new(source).watermarks(aligned(20));
    let member = group.start("a", pipeline, group.output.sink());
    group.caught_up(120).await;
    member.leave().await;
    let expected = (0..120).filter(|number| *number >= 60 || number % PARTITIONS == 0);
    assert_eq!(group.written().await, Vec::from_iter(expected));
}

async fn partitions_move_to_and_from_a_java_member_whoever_leads(version: Version) {
    let group = Group::on(version).await;
    let feed = Feed::start(&group.input);
    // A classic group is led by its first member, and then by one that remains.
    let mut first = group.join("first");
    balanced([&mut first]).await;
    let java = Java::join(&group);
    first.owns(3).await;
    eventually("Java's records", async || !java.consumed().is_empty()).await;
    first.leave().await;
    group.caught_up(feed.count() + PARTITIONS).await;

    let mut second = group.join("second");
    second.owns(3).await;
    group.caught_up(feed.count() + PARTITIONS).await;
    let count = feed.stop().await;
    group.caught_up(count).await;
    let mut all = java.finish().await;
    balanced([&mut second]).await;
    assert!(second.leave().await.records_in() > 0);

    all.extend(group.written().await);
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..count));
}
