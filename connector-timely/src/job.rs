//! A job's settings, and the loop that runs it on one worker.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    task::Context as TaskContext,
    time::Duration,
};

use connector_base::{
    ByteSize, Error, ErrorKind, Record, Result, blocking, checkpoint::Checkpoints,
    source::ReaderBuilder,
};
use futures::FutureExt;
use timely::worker::Worker;
use tokio::runtime::Handle;

use crate::{
    Context, Stream, Summary,
    link::{End, Link, NO_OPERATOR, Up},
    member::PATIENCE,
    runtime::{Signal, has_come, waker},
    start::Start,
};

/// Sources, a dataflow and checkpoints, as one worker runs them. Make the same one on every worker.
#[must_use = "a job does nothing until it is run"]
pub struct Job {
    sources: ReaderBuilder,
    checkpoints: Option<Checkpoints>,
    in_flight: ByteSize,
    runtime: Option<Handle>,
    shutdown: Signal,
}

impl Job {
    /// A job that spreads the splits of `sources` over the workers. The reader's settings apply to
    /// each worker, except that the job sets the runtime, the group and what is restored.
    pub fn new(sources: ReaderBuilder) -> Self {
        Self {
            sources,
            checkpoints: None,
            in_flight: ByteSize::mib(16),
            runtime: None,
            shutdown: None,
        }
    }

    /// Takes checkpoints, and goes on from the last. Only worker 0 needs to reach the location.
    ///
    /// Their `allow_dropped_state` covers sources, operators and sinks.
    ///
    /// An `s3://` location needs the cargo feature `s3`. Each worker's sinks get the checks of a
    /// changed destination, and of a job that reads its own output.
    ///
    /// A second copy with a mistake usually fails before it stops the running one. But an operator
    /// with a [hook](crate::Context::hook) can take its restored state only once. So if the last
    /// checkpoint shows such an operator, only the sources are checked first. The same holds if
    /// that checkpoint is damaged or has keyed state of version 1, or if there is none. If two
    /// copies that add a job's first such operator start at once, both may stop. Nothing is lost,
    /// and the next start succeeds.
    ///
    /// A standby also checks only its sources before it waits. While it waits for a file's lock, it
    /// doesn't act on [`shutdown_on`](Self::shutdown_on). It takes over from a job that has failed
    /// only after its whole silence.
    ///
    /// # Sinks
    ///
    /// A sink that publishes is told once worker 0 has stored the checkpoint, and is refused with
    /// properties that discard the last one.
    ///
    /// When a job resumes with fewer workers, an absent worker's state goes to worker
    /// `number % workers`, which cuts that file back and keeps the state for its return. The lines that are
    /// cut off stay in a hidden file beside it, which you may remove. If the file can't be reached
    /// from there, the resume is refused, unless the job had stopped cleanly. So resume with the
    /// old number of workers, shut down, and then change it. For a file that is gone for good, use
    /// `allow_dropped_state`. A sink of your own that has state is refused alike, unless it
    /// implements `SinkClient::take_back`.
    pub fn checkpoints(mut self, checkpoints: impl Into<Option<Checkpoints>>) -> Self {
        self.checkpoints = checkpoints.into();
        self
    }

    /// A worker stops reading while this much of what it read is still in the dataflow. The last
    /// batch may run over. Default: 16 MiB.
    pub fn in_flight(mut self, limit: ByteSize) -> Self {
        self.in_flight = limit;
        self
    }

    /// The runtime for I/O, with I/O and time enabled. Default: a thread for each worker.
    pub fn runtime(mut self, runtime: Handle) -> Self {
        self.runtime = Some(runtime);
        self
    }

    /// When `signal` is ready on any worker, all flush, take a checkpoint and return, with no end
    /// of input. It is polled within the job's runtime, so it may use Tokio.
    pub fn shutdown_on(mut self, signal: impl Future + 'static) -> Self {
        self.shutdown = Some(signal.map(drop).boxed_local());
        self
    }

    /// Has `build` make a dataflow on this worker's records, and steps the worker until the job
    /// ends. The worker's other dataflows run meanwhile.
    ///
    /// An error or a panic on one worker is an error on all the others. To go on after one, start
    /// every process again.
    pub fn run(
        self,
        worker: &mut Worker,
        build: impl FnOnce(Stream<'_, Record>, &mut Context) -> Result<()>,
    ) -> Result<Summary> {
        let mut link = Link::new(worker);
        let dataflow = worker.next_dataflow_index();
        let outcome = catch_unwind(AssertUnwindSafe(|| self.host(worker, &mut link, build)));
        // If timely itself has lost a peer, this panics too, and the first panic says more.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            match &outcome {
                Ok(Ok(_)) => {}
                Ok(Err(error)) => link.fail(error),
                Err(_) => link.fail(&Error::new(ErrorKind::Other, "it panicked")),
            }
            worker.drop_dataflow(dataflow);
        }));
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    fn host(
        self,
        worker: &mut Worker,
        link: &mut Link,
        build: impl FnOnce(Stream<'_, Record>, &mut Context) -> Result<()>,
    ) -> Result<Summary> {
        let limit = usize::try_from(self.in_flight.as_u64()).unwrap_or(usize::MAX);
        if limit == 0 {
            let message = "the in-flight limit can't be zero; the default is 16 MiB";
            return Err(Error::new(ErrorKind::Config, message));
        }
        let (runtime, _own_runtime) = match self.runtime {
            Some(runtime) => (runtime, None),
            None => blocking::Runtime::start().map(|own| (own.handle(), Some(own)))?,
        };
        let dataflow = worker.next_dataflow_index();
        let start = Start::new(worker, self.sources, self.checkpoints, runtime.clone());
        let mut shutdown = self.shutdown;
        let started = start.run(worker, link, limit, &mut shutdown, build)?;
        let Some((mut member, mut leader)) = started else {
            return Ok(Summary::of_no_run());
        };
        // A probe shows an empty frontier until it has run.
        worker.step();

        let waker = waker(worker, &NO_OPERATOR);
        let cx = &mut TaskContext::from_waker(&waker);
        loop {
            link.receive()?;
            if has_come(&mut shutdown, cx, &runtime) {
                link.tell_leader(Up::ShutDown);
            }
            if let Some(leader) = &mut leader {
                leader.step(cx, link)?;
            }
            let is_busy = member.step(cx, link)? || link.has_unread();
            match member.end() {
                // The operators have yet to see the end of their input.
                Some(End::Finished) if worker.installed_dataflows().contains(&dataflow) => {}
                Some(_) => break,
                None => {}
            }
            worker.step_or_park(Some(if is_busy { Duration::ZERO } else { PATIENCE }));
        }
        member.close(&runtime)
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("sources", &self.sources)
            .field("checkpoints", &self.checkpoints)
            .field("in_flight", &self.in_flight)
            .finish_non_exhaustive()
    }
}
