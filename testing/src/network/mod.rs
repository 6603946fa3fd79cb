//! What stands between a client and a server: a link that breaks, a long one, and TLS.

mod certificates;
mod long_link;
mod proxy;
mod scraper;

pub use certificates::Certificates;
pub use long_link::LongLink;
pub use proxy::Proxy;
pub use scraper::Scraper;
