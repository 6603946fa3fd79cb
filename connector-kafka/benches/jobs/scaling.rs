//! What an element costs the engine alone, as other keys have more windows or waiting elements.

use std::time::{Duration, Instant};

use connector_kafka::base::{
    Record, Timestamp,
    state::{IntervalJoin, KeyGroups, KeyedEngine, KeyedLogic, KeyedOutput, Side, Windows},
};
use connector_testing::Spread;

const ELEMENTS: f64 = 2_000_000.0;
const OTHERS: [f64; 3] = [0.0, 10_000.0, 1_000_000.0];
const BUSY_KEYS: u64 = 1000;
/// The elements in each millisecond of event time.
const DENSITY: u64 = 10;
/// The event time of the other keys' state, which the watermark doesn't reach during the measurement.
const FAR_AHEAD: i64 = 1 << 40;

struct Count(u64);

impl<O> KeyedOutput<O> for Count {
    fn emit(&mut self, _: O, _: Option<Timestamp>) {
        self.0 += 1;
    }

    fn emit_to(&mut self, _: &str, _: Record) {
        unreachable!("no element is late");
    }
}

pub fn report(scale: f64, rounds: usize) {
    let elements = (ELEMENTS * scale) as u64;
    println!(
        "\nscaling: {elements} elements of {BUSY_KEYS} keys, whose windows close and waits end\n"
    );
    println!("| Other keys with state | Windows, ns an element | Outer join, ns an element |");
    println!("|---|---|---|");
    for others in OTHERS.map(|others| (others * scale) as u64) {
        let windows = Spread::of((0..rounds).map(|_| {
            let windows = Windows::tumbling(Duration::from_secs(1));
            let logic = windows.fold::<u64, _>(|sum: &mut u64, number: &u64| *sum += number);
            nanoseconds(logic, |number| number, others, elements)
        }));
        let join = Spread::of((0..rounds).map(|_| {
            let join = IntervalJoin::<u64, u64>::new(Duration::ZERO, Duration::from_millis(150));
            let side = |number: u64| match number / BUSY_KEYS % 2 {
                0 => Side::Left(number),
                _ => Side::Right(number),
            };
            nanoseconds(join.outer::<u64>(), side, others, elements)
        }));
        println!("| {others} | {windows:.0} | {join:.0} |");
    }
}

fn nanoseconds<T>(
    mut logic: impl KeyedLogic<u64, T>,
    element: impl Fn(u64) -> T,
    others: u64,
    elements: u64,
) -> f64 {
    let mut engine = KeyedEngine::new("scaling", KeyGroups::default());
    logic.start(&mut engine).unwrap();
    let mut results = Count(0);
    for other in 0..others {
        let time = Some(Timestamp::from_millis(FAR_AHEAD + other as i64));
        let key = BUSY_KEYS + other;
        logic
            .process(&mut engine, &key, element(other), time, &mut results)
            .unwrap();
    }

    let began = Instant::now();
    for number in 0..elements {
        let time = Timestamp::from_millis((number / DENSITY) as i64);
        if number.is_multiple_of(DENSITY) {
            engine.advance(time - Duration::from_millis(1));
        }
        while logic.fire(&mut engine, &mut results).unwrap() {}
        let key = number % BUSY_KEYS;
        logic
            .process(&mut engine, &key, element(number), Some(time), &mut results)
            .unwrap();
    }
    let elapsed = began.elapsed();
    assert!(results.0 >= elements / 20, "hardly any result was given");

    // Once the watermark has passed everything, no state is left.
    engine.advance(Timestamp::from_millis(2 * FAR_AHEAD));
    while logic.fire(&mut engine, &mut results).unwrap() {}
    let snapshot = engine.snapshot().unwrap();
    let mut stored = Vec::new();
    for group in 0..engine.groups().count() {
        snapshot.write_group(group, &mut stored).unwrap();
    }
    assert!(stored.is_empty(), "state is left");
    elapsed.as_nanos() as f64 / elements as f64
}
