//! Downloads the test servers ahead of time.

fn main() {
    connector_testing::fetch_servers();
}
