//! Where a group's splits start.

use connector_base::Start;

use super::{Rig, Running, SPLIT_STEP, pass};

fn start_at_latest(rig: &Rig, member: &str) -> Running {
    let source = rig.input.source().start(Start::Latest);
    Running::start(rig.pipeline(member, source), rig.sink())
}

#[tokio::test(start_paused = true)]
async fn latest_is_fixed_once_for_the_group() {
    let rig = Rig::new(2, 10);
    let first = start_at_latest(&rig, "a");
    rig.until_all_is_stored().await;
    pass(100).await;
    first.kill().await;

    rig.append(1, 10..12);
    rig.input.add_split();
    rig.append(2, 0..1);
    let _second = start_at_latest(&rig, "b");
    rig.until_all_is_stored().await;
    let mut output = rig.output();
    output.sort_unstable();
    assert_eq!(output, [SPLIT_STEP + 10, SPLIT_STEP + 11, 2 * SPLIT_STEP]);
}

#[tokio::test(start_paused = true)]
async fn a_group_that_another_library_has_left_goes_on_from_its_positions() {
    let rig = Rig::new(2, 3);
    rig.group.set_position(0, 2);
    let _member = start_at_latest(&rig, "a");
    rig.until_all_is_stored().await;
    let mut output = rig.output();
    output.sort_unstable();
    assert_eq!(output, [2, SPLIT_STEP, SPLIT_STEP + 1, SPLIT_STEP + 2]);
}

#[tokio::test(start_paused = true)]
async fn a_split_that_is_added_later_is_read_from_its_beginning() {
    let rig = Rig::new(1, 10);
    let _members = [start_at_latest(&rig, "a"), start_at_latest(&rig, "b")];
    rig.until_all_is_stored().await;
    pass(100).await;
    rig.input.add_split();
    rig.append(1, 0..2);
    rig.until_all_is_stored().await;
    assert_eq!(rig.output(), [SPLIT_STEP, SPLIT_STEP + 1]);
}
