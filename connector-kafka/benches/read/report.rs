//! The tables, and the chart of drift.

use std::{fmt::Write, time::Duration};

use connector_testing::Spread;

use crate::{live::Live, tally::Run, workload::Workload};

/// One contender's runs on one workload.
pub struct Row {
    pub name: &'static str,
    pub drift: Option<Duration>,
    pub runs: Vec<Run>,
}

impl Row {
    fn of(&self, measure: impl Fn(&Run) -> f64) -> Spread {
        Spread::of(self.runs.iter().map(measure))
    }

    fn cpu_nanos(&self) -> Spread {
        self.of(|run| run.cpu_seconds * 1e9 / run.records as f64)
    }
}

pub fn table(workload: &Workload, rows: &[Row]) {
    let Workload {
        name,
        partitions,
        size,
        codec,
        batch,
        ..
    } = workload;
    let (total, batch) = (workload.total(), batch >> 10);
    println!(
        "\n{name}: {total} records of {size} bytes, {partitions} partitions, batches of {batch} \
         KiB, compression {codec}\n\n\
         | Reader | Million records a second | CPU ns a record | Records per CPU second, loop = 1 \
         | Peak MiB | Overshoot s |\n|---|---|---|---|---|---|"
    );
    let plain = rows.iter().find(|row| row.name == "loop");
    for row in rows {
        let rate = row.of(|run| run.records as f64 / run.seconds / 1e6);
        let ratio = plain.map(|plain| plain.cpu_nanos().median / row.cpu_nanos().median);
        let ratio = ratio.map_or("-".into(), |ratio| format!("{ratio:.1}"));
        let peak = row.of(|run| run.peak_bytes as f64 / f64::from(1 << 20));
        let lead = |run: &Run| *run.lead_millis.iter().max().unwrap() as f64 / 1000.0;
        let overshoot = match row.drift.map(|drift| drift.as_secs_f64()) {
            Some(drift) => format!("{:.3}", row.of(|run| (lead(run) - drift).max(0.0))),
            None => format!("unaligned, by {:.0}", row.of(lead).median),
        };
        let (name, cpu) = (row.name, row.cpu_nanos());
        println!("| {name} | {rate:.2} | {cpu} | {ratio} | {peak} | {overshoot} |");
    }
}

/// Idle CPU is measured in the first run alone.
pub fn live_table(rows: &[(&str, Vec<Live>)]) {
    println!(
        "\nlive: 1,000 records a second, 64 partitions\n\n\
         | Reader | Median delay ms | 99th percentile ms | Idle CPU % |\n|---|---|---|---|"
    );
    for (name, runs) in rows {
        let median = Spread::of(runs.iter().map(|run| run.median_millis));
        let p99 = Spread::of(runs.iter().map(|run| run.p99_millis));
        let idle = runs[0].idle_cpu * 100.0;
        println!("| {name} | {median:.2} | {p99:.2} | {idle:.1} |");
    }
}

/// An SVG of how far records ran ahead as each reader went through the topic, on a log scale.
pub fn chart(rows: &[Row]) -> String {
    const LINES: [(&str, &str, &str); 4] = [
        ("loop", "Unaligned consumer", "#777777"),
        ("flink", "Flink, defaults", "#d55e00"),
        ("flink-tuned", "Flink, tuned", "#e69f00"),
        ("direct", "This project", "#0072b2"),
    ];
    let x = |percent: usize| 60.0 + 4.6 * percent as f64;
    let y = |seconds: f64| 200.0 - 52.0 * seconds.clamp(0.1, 1000.0).log10();
    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 700 300' font-family='sans-serif' \
         font-size='13'>\n<rect width='700' height='300' fill='white'/>\n\
         <text x='60' y='22' font-weight='bold'>Lead over the slowest partition, with 1 s of drift \
         allowed</text>\n<text x='290' y='292' text-anchor='middle'>Part of the topic read</text>\n",
    );
    for seconds in [0.1, 1.0, 10.0, 100.0, 1000.0] {
        let y = y(seconds);
        let label = format!(
            "<text x='54' y='{}' text-anchor='end'>{seconds} s</text>",
            y + 4.0
        );
        writeln!(svg, "<path d='M60 {y}H520' stroke='#dddddd'/>{label}").unwrap();
    }
    for percent in [0, 25, 50, 75, 100] {
        let x = x(percent);
        writeln!(
            svg,
            "<text x='{x}' y='270' text-anchor='middle'>{percent}%</text>"
        )
        .unwrap();
    }
    for (index, (name, label, colour)) in LINES.into_iter().enumerate() {
        let Some(row) = rows.iter().find(|row| row.name == name) else {
            continue;
        };
        let leads = (1..).zip(&row.runs[0].lead_millis);
        let point = |(at, &lead)| format!("{:.0},{:.0}", x(at), y(lead as f64 / 1000.0));
        let points = leads.map(point).collect::<Vec<_>>().join(" ");
        let y = 60 + 22 * index;
        writeln!(
            svg,
            "<polyline points='{points}' fill='none' stroke='{colour}' stroke-width='2'/>\n\
             <path d='M535 {y}h20' stroke='{colour}' stroke-width='3'/>\
             <text x='562' y='{}'>{label}</text>",
            y + 4
        )
        .unwrap();
    }
    svg + "</svg>\n"
}
