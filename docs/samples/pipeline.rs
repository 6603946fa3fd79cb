mod large_orders {
    use std::fs;

    use crate::support::in_own_process;

    use std::time::Duration;

    use connector_base::{Pipeline, Record, Result, Watermarks};
    use connector_file::{FileSink, FileSource};

    #[derive(serde::Deserialize)]
    struct Order {
        customer: String,
        cents: u64,
    }

    #[tokio::main]
    async fn main() -> Result<()> {
        let summary = Pipeline::new(FileSource::new("orders"))
            .watermarks(Watermarks::monotonic().time_field("time"))
            .try_map(|record| record.json::<Order>())
            .filter(|order| order.cents >= 10_000)
            .map(|order| Record::new(order.customer))
            .checkpoint("checkpoints", Duration::from_secs(10))
            .shutdown_on(tokio::signal::ctrl_c())
            .run(FileSink::new("large-orders.txt"))
            .await?;
        eprintln!("read {} orders", summary.records_in());
        Ok(())
    }

    #[test]
    fn only_the_customers_of_large_orders_are_written() {
        in_own_process(&[], async {
            let orders = [
                r#"{"time": "2025-01-01T09:00:00Z", "customer": "ada", "cents": 10000}"#,
                r#"{"time": "2025-01-01T09:01:00Z", "customer": "bob", "cents": 9999}"#,
            ];
            fs::write("orders", orders.join("\n") + "\n").unwrap();
            tokio::task::spawn_blocking(main).await.unwrap().unwrap();
            assert_eq!(fs::read_to_string("large-orders.txt").unwrap(), "ada\n");
        });
    }
}

mod named_outputs {
    use std::fs;

    use connector_base::{Pipeline, Record, Result};

    use crate::support::in_own_process;

    async fn split() -> Result<()> {
        use connector_file::{FileSink, FileSource, Format};

        Pipeline::new(FileSource::new("numbers"))
            .output("dead", FileSink::new("dead.jsonl").format(Format::Records))
            .output("large", FileSink::new("large.txt"))
            .divert("large", |record| record.size() > 100)
            .try_map_or("dead", |record| record.json::<u64>())
            .map(|number| Record::new(format!("{number:x}")))
            .run(FileSink::new("hex.txt"))
            .await?;
        Ok(())
    }

    #[test]
    fn each_line_goes_to_one_of_three_outputs() {
        in_own_process(&[], async {
            let large = "9".repeat(101) + "\n";
            fs::write("numbers", format!("255\nten\n{large}16\n")).unwrap();
            split().await.unwrap();
            assert_eq!(fs::read_to_string("hex.txt").unwrap(), "ff\n10\n");
            assert_eq!(fs::read_to_string("large.txt").unwrap(), large);
            let dead = fs::read_to_string("dead.jsonl").unwrap();
            let dead: serde_json::Value = serde_json::from_str(&dead).unwrap();
            assert_eq!(dead["value"], "ten");
        });
    }
}
