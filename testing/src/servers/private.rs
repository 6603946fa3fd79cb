//! A server that belongs to one test.

use std::ops::Deref;

use super::Node;

/// A server made of local processes, which a test may stop, kill and start again. It dereferences
/// to `S` for its addresses, which stay the same. Dropping it kills it and removes its data.
///
/// Its methods block. In a test whose other tasks must go on meanwhile, use a multi-threaded runtime.
#[derive(Debug)]
pub struct Private<S> {
    nodes: Vec<Node>,
    server: S,
}

impl<S> Private<S> {
    pub(super) fn launch(server: S, nodes: Vec<Node>) -> Self {
        let private = Self { nodes, server };
        private.start();
        private
    }

    /// Starts every process that is down, and waits until all serve.
    pub fn start(&self) {
        // All at once, since a cluster's node isn't ready until it has a quorum.
        self.nodes.iter().for_each(Node::spawn);
        self.nodes.iter().for_each(Node::wait_until_ready);
    }

    /// Ends every process with SIGTERM.
    pub fn stop(&self) {
        std::thread::scope(|scope| {
            for node in &self.nodes {
                scope.spawn(|| node.stop());
            }
        });
    }

    /// Ends every process with SIGKILL.
    pub fn kill(&self) {
        self.nodes.iter().for_each(Node::kill);
    }

    /// [`stop`](Self::stop), then [`start`](Self::start).
    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    /// One process, counted from 1. For Kafka, `id` is the broker's id.
    pub fn node(&self, id: usize) -> &Node {
        let node = id.checked_sub(1).and_then(|index| self.nodes.get(index));
        node.unwrap_or_else(|| panic!("no node {id}: they are 1 to {}", self.nodes.len()))
    }
}

impl<S> Deref for Private<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.server
    }
}
