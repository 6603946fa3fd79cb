//! The tables, and the chart of drift.

use std::{fmt::Write, time::Duration};

use crate::{live::Live, tally::Run, workload::Workload};

/// One contender's runs on one workload.
pub struct Row {
    pub name: &'static str,
    pub drift: Option<Duration>,
    pub runs: Vec<Run>,
}

/// The median, the least and the most.
fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [values.len() / 2, 0, values.len() - 1].map(|index| values[index])
}

fn cell([median, least, most]: [f64; 3], digits: usize) -> String {
    format!("{median:.digits$} ({least:.digits$}-{most:.digits$})")
}

impl Row {
    fn of(&self, measure: impl Fn(&Run) -> f64) -> [f64; 3] {
        spread(self.runs.iter().map(measure))
    }

    fn cpu_nanos(&self) -> [f64; 3] {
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
        let rate = cell(row.of(|run| run.records as f64 / run.seconds / 1e6), 2);
        let ratio = plain.map(|plain| plain.cpu_nanos()[0] / row.cpu_nanos()[0]);
        let ratio = ratio.map_or("-".into(), |ratio| format!("{ratio:.1}"));
        let peak = cell(row.of(|run| run.peak_bytes as f64 / f64::from(1 << 20)), 0);
        let lead = row.of(|run| *run.lead_millis.iter().max().unwrap() as f64 / 1000.0);
        let overshoot = match row.drift.map(|drift| drift.as_secs_f64()) {
            Some(drift) => cell(lead.map(|lead| (lead - drift).max(0.0)), 3),
            None => format!("unaligned, by {:.0}", lead[0]),
        };
        let (name, cpu) = (row.name, cell(row.cpu_nanos(), 0));
        println!("| {name} | {rate} | {cpu} | {ratio} | {peak} | {overshoot} |");
    }
}

/// Idle CPU is measured in the first run alone.
pub fn live_table(rows: &[(&str, Vec<Live>)]) {
    println!(
        "\nlive: 1,000 records a second, 64 partitions\n\n\
         | Reader | Median delay ms | 99th percentile ms | Idle CPU % |\n|---|---|---|---|"
    );
    for (name, runs) in rows {
        let median = cell(spread(runs.iter().map(|run| run.median_millis)), 2);
        let p99 = cell(spread(runs.iter().map(|run| run.p99_millis)), 2);
        let idle = runs[0].idle_cpu * 100.0;
        println!("| {name} | {median} | {p99} | {idle:.1} |");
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
