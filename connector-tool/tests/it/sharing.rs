//! `--group NAME --share` on real servers, with rdkafka and plain requests on the other side.

use std::time::Duration;

use connector_testing::{DynamoDb, eventually_blocking, unique_name};
use rdkafka::{Offset, consumer::Consumer};
use rustix::process::Signal;

use crate::{
    harness::{Folder, Running, events, sorted},
    kafka::{Topic, consumer},
    kinesis::Stream,
    operating::on_terminal,
};

/// The classic protocol lets a test shorten the wait for a dead member.
const SHORT_SESSION: &str =
    "--source-option group.protocol=classic --source-option session.timeout.ms=6000";

fn committed_offsets(topic: &Topic, group: &str) -> Vec<Offset> {
    let partitions = topic.at(Offset::Invalid);
    let committed = consumer(group).committed_offsets(partitions, Duration::from_secs(60));
    let committed = committed.unwrap();
    let rows = committed.elements();
    rows.iter().map(|row| row.offset()).collect()
}

fn await_splits(member: &Running) {
    eventually_blocking("the member's splits", || member.has_said("has assigned"));
}

fn stop(member: Running) {
    member.signal(Signal::TERM);
    member.wait().ends(0, &["the same command again resumes"]);
}

#[test]
fn two_members_divide_a_topic_and_the_next_goes_on_from_their_offsets() {
    let (topic, mut written) = Topic::skewed(2, 100);
    let folder = Folder::new();
    let group = unique_name("group");
    let copy = |output: &str| {
        let source = &topic.url;
        format!("copy {source} {output} --group {group} --share --checkpoint-interval 100ms")
    };
    let first = folder.start(&copy("first"));
    await_splits(&first);
    let second = folder.start(&copy("second"));
    await_splits(&second);

    for partition in 0..2 {
        let more = events(partition as u64, 100..200);
        topic.write(partition, &more);
        written += &more;
    }
    eventually_blocking("the group's offsets", || {
        committed_offsets(&topic, &group) == [Offset::Offset(200); 2]
    });
    stop(first);
    stop(second);
    assert!(folder.read("second").lines().count() >= 100);
    let copied = folder.read("first") + &folder.read("second");
    assert_eq!(sorted(&copied), sorted(&written));

    // The group's offsets count on what the file has, so a member that comes back can't replace it.
    let before = folder.read("second");
    folder.run(&copy("second")).ends(1, &["second"]);
    assert_eq!(folder.read("second"), before);

    topic.write(1, &events(1, 200..203));
    let rest = folder.run(&copy("- --until latest --from group"));
    assert_eq!(rest.success(), events(1, 200..203));
}

#[test]
fn a_group_writes_exactly_once_through_a_kill_with_no_checkpoint_location() {
    let (from, written) = Topic::skewed(2, 3000);
    let to = Topic::new(1);
    let folder = Folder::new();
    let group = unique_name("group");
    let copy = format!(
        "copy {} {} --until latest --group {group} --share --exactly-once {group} \
         --checkpoint-interval 500ms {SHORT_SESSION} --sink-option transaction.timeout.ms=10000",
        from.url, to.url
    );
    let doomed = folder.start(&format!("{copy} --rate 100"));
    eventually_blocking("a committed transaction", || {
        let offsets = committed_offsets(&from, &group);
        offsets.iter().any(|offset| offset.to_raw() > Some(0))
    });
    doomed.kill();

    folder.run(&copy).success();
    assert_eq!(committed_offsets(&from, &group), [Offset::Offset(3000); 2]);
    // The killed member's transaction hides the later ones until it times out.
    eventually_blocking("every record", || to.read().len() >= 6000);
    assert!(sorted(&to.text()) == written);
}

#[test]
fn the_status_names_the_split_and_the_member_that_hold_the_rest() {
    let topic = Topic::new(2);
    topic.write(0, &events(0, 0..300));
    topic.write(1, &events(99, 0..10));
    let group = unique_name("group");
    let arguments = format!(
        "copy {} out --until latest --max-drift 0s --rate 150 --group {group} --share --member pod-7",
        topic.url
    );
    let shown = on_terminal(&Folder::new(), &arguments);
    // With a watermark before it, this ends past the terminal's 80 columns.
    let holder = format!("Z, held by {}-0 of member pod-7", topic.name);
    assert!(shown.contains(&holder), "{shown:?}");
}

#[test]
fn a_kinesis_group_keeps_its_positions_in_a_table_of_leases() {
    let stream = Stream::new(2);
    stream.put(0, 0);
    stream.put(u128::MAX, 1);
    let folder = Folder::new();
    let table = unique_name("leases");
    let options = format!("- --until latest --group {table} --share");
    folder
        .run(&format!("copy {} {options}", stream.url))
        .ends(1, &["?lease_endpoint=... in the URL"]);

    let leases = DynamoDb::shared().endpoint();
    let copy = format!("copy {}&lease_endpoint={leases} {options}", stream.url);
    assert_eq!(sorted(&folder.run(&copy).success()), "000\n111\n");
    let rows = DynamoDb::shared().items(&table);
    for shard in 0..2 {
        let last = &stream.records(shard)[0]["SequenceNumber"];
        let is_stored = rows.iter().any(|row| row["checkpoint"]["S"] == *last);
        assert!(is_stored, "{last} isn't in {rows:?}");
    }

    stream.put(0, 2);
    assert_eq!(folder.run(&copy).success(), "222\n");
}

#[test]
fn a_call_that_cant_be_shared_is_refused_with_the_way_out() {
    let folder = Folder::new();
    let kafka = "kafka://127.0.0.1:1/t";
    let kinesis = "kinesis://s?region=r&endpoint=http://127.0.0.1:1";
    let leases = "lease_endpoint=http://127.0.0.1:1";
    let share = "--group g --share";
    for (arguments, why) in [
        (format!("{kafka} out --share"), "--share needs --group"),
        (format!("{kafka} out --member m"), "--share"),
        (
            format!("{kafka} out {share} --checkpoint-dir state"),
            "takes no --checkpoint-dir",
        ),
        (
            format!("{kafka} out {share} --standby 5s"),
            "cannot be used with",
        ),
        (format!("{kafka} {kafka}2 out {share}"), "one source"),
        (format!("in out {share}"), "--standby"),
        (format!("pulsar://127.0.0.1:1/t out {share}"), "--standby"),
        (format!("{kinesis} out --group g"), "and --share"),
        (format!("{kinesis}&{leases} out"), "lease_endpoint needs"),
        (
            format!("{kinesis}&{leases} {kafka} {share} --exactly-once id"),
            "needs a Kafka source",
        ),
    ] {
        folder.run(&format!("copy {arguments}")).ends(2, &[why]);
        assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 0);
    }
}
